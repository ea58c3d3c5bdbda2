"""Leading principal components, by a randomised range finder that never copies the data."""

import numpy as np

_BASIS_ROWS = 6000


def principal_scores(points: np.ndarray, n_components: int, rng: np.random.Generator) -> np.ndarray:
    """Centred points on their leading components, as float32.

    Written here because importing scikit-learn's takes longer than running it.
    """
    mean = points.mean(axis=0, dtype=np.float64).astype(np.float32)
    if points.shape[1] <= n_components:
        return np.ascontiguousarray(points - mean, np.float32)
    rows = points
    if len(points) > _BASIS_ROWS:
        rows = points[np.sort(rng.choice(len(points), _BASIS_ROWS, replace=False))]
    left = rng.standard_normal((len(rows), min(n_components + 10, *rows.shape)), np.float32)
    for _ in range(3):
        right = rows.T @ left - np.outer(mean, left.sum(axis=0))
        left = np.linalg.qr(rows @ right - mean @ right)[0]
    right = rows.T @ left - np.outer(mean, left.sum(axis=0))
    squares, rotation = np.linalg.eigh((right.T @ right).astype(np.float64))
    leading = np.flatnonzero(squares >= 1e-6 * squares[-1])[::-1][:n_components]
    basis = right @ (rotation[:, leading] / np.sqrt(np.maximum(squares[leading], 1e-30))).astype(np.float32)
    return points @ basis - mean @ basis
