"""Evidence on which axis of a study's arrays is time, and which is people."""

from collections.abc import Sequence

import numpy as np

_MIN_SLICES, _MAX_SLICES = 8, 150


def time_axis(matrices: Sequence[np.ndarray], hints: Sequence[int], min_volumes: int) -> int | None:
    """0 if rows are volumes, 1 if columns are, and None if the evidence does not settle it.

    ``hints`` are the axes that a known count of regions, or of volumes, points to.
    """
    shapes = np.array([matrix.shape for matrix in matrices])
    varies = [len(set(lengths)) > 1 for lengths in shapes.T]
    smoothness = np.median([[_smoothness(matrix), _smoothness(matrix.T)] for matrix in matrices], axis=0)
    smooth = [smoothness[axis] > max(0.2, 1.5 * smoothness[1 - axis]) for axis in (0, 1)]
    # Regions correlate in a pattern that recurs from run to run. Volumes do so only under a shared task.
    recurrence = [_recurrence([matrix if axis == 0 else matrix.T for matrix in matrices]) for axis in (0, 1)]
    recurs = [recurrence[axis] > max(0.2, 3 * recurrence[1 - axis]) for axis in (0, 1)]

    if hints:  # a count can match the wrong axis by chance, so the data must not plainly contradict it
        axis, other = hints[0], 1 - hints[0]
        return None if other in hints or (recurs[other] and smooth[other]) else axis
    if shapes[:, 1].max() < min_volumes <= shapes[:, 0].max():  # too few columns for a run
        return None if recurs[1] and smooth[1] and shapes[:, 1].min() >= _MIN_SLICES else 0
    if recurs[0]:
        return 0
    if recurs[1]:
        return None if smooth[0] else 1
    if varies[1] and not varies[0]:
        return 1 if smooth[1] else None
    tall = np.median(shapes[:, 0] / shapes[:, 1]) >= 2
    return 0 if not smooth[1] and (smooth[0] or tall or (varies[0] and not varies[1])) else None


def person_axis(array: np.ndarray, min_volumes: int) -> int | None:
    """The one of three axes whose slices are unrelated, as regions and smooth volumes are not. None if in doubt."""
    if min(array.shape) < 3:
        return None
    corner = np.array(array[:_MAX_SLICES, :_MAX_SLICES, :_MAX_SLICES], float)
    corner[~np.isfinite(corner)] = 0
    likeness = [_relatedness(np.moveaxis(corner, axis, 0)) for axis in range(3)]
    # People are a little related too, by what the start of a scan does to all.
    unrelated = [axis for axis in range(3) if likeness[axis] <= sorted(likeness)[1] / 2]
    long_enough = [axis for axis in range(3) if array.shape[axis] >= min_volumes]
    if len(long_enough) == 1:  # that one is time, even if its volumes are unrelated
        unrelated = [axis for axis in unrelated if axis not in long_enough]
    return unrelated[0] if len(unrelated) == 1 else None


def _relatedness(slices: np.ndarray) -> float:
    """How alike the slices' correlations are in two halves of each other axis; 0 if no more than by chance."""
    slices = slices - slices.mean(axis=1, keepdims=True)
    slices = slices - slices.mean(axis=2, keepdims=True)
    pairs, scores = np.triu_indices(len(slices), 1), []
    for axis in (1, 2):
        halves = (_standard_columns(half.reshape(len(half), -1).T, (0,)) for half in np.array_split(slices, 2, axis))
        first, second = (_standard_columns((half.T @ half)[pairs][:, None], (0,)).ravel() for half in halves)
        scores.append(float(first @ second))
    return min(scores) if min(scores) > 4 / np.sqrt(len(pairs[0])) else 0.0


def _standard_columns(matrix: np.ndarray, centred: Sequence[int] = (0, 1)) -> np.ndarray:
    """Columns of unit length, with the means along the ``centred`` axes removed, and 0 for what is missing."""
    known = np.isfinite(matrix)
    values = np.where(known, matrix, 0.0)
    for axis in centred:
        values -= known * values.sum(axis, keepdims=True) / np.maximum(known.sum(axis, keepdims=True), 1)
    return values / np.maximum(np.linalg.norm(values, axis=0), 1e-30)


def _smoothness(matrix: np.ndarray) -> float:
    """The mean correlation between one row and the next."""
    columns = _standard_columns(matrix)
    return float((columns[1:] * columns[:-1]).sum(axis=0).mean())


def _recurrence(matrices: Sequence[np.ndarray]) -> float:
    """How alike the columns' correlations are in two halves of the runs, beyond their decay with lag."""
    n = min(_MAX_SLICES, *(matrix.shape[1] for matrix in matrices))
    if len(matrices) < 2 or n < _MIN_SLICES:
        return 0.0
    first, second = np.triu_indices(n, 1)
    lags = second - first - 1
    patterns = []
    for matrix in matrices:
        columns = _standard_columns(matrix)[:, :n]
        edges = (columns.T @ columns)[first, second]
        patterns.append(edges - (np.bincount(lags, edges) / np.bincount(lags))[lags])
    a, b = np.mean(patterns[::2], axis=0), np.mean(patterns[1::2], axis=0)
    # Among few columns a likeness can arise by chance.
    return float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-30) - 3 / np.sqrt(len(a)))
