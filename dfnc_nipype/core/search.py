"""Many k-means starts on the leading principal components, the best finished in full dimension."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dfnc_nipype.core.components import principal_scores
from dfnc_nipype.core.kmeans import Partition, cluster_means, cluster_sums, kmeans, lloyd
from dfnc_nipype.core.sampling import evenly_spaced

N_COMPONENTS = 64


class Search:
    """K-means on one set of points. Each start has its own seed, so threads change no result.

    ``scores`` are the components, if they are known. With the points themselves, this is plain k-means.
    """

    def __init__(
        self, points: np.ndarray, weights: np.ndarray, seed: int, n_threads: int = 1, scores: np.ndarray | None = None
    ) -> None:
        self.points, self.weights, self.seed, self.n_threads = points, weights, seed, n_threads
        rng = np.random.default_rng(seed)
        self.scores = principal_scores(points, N_COMPONENTS, rng, n_threads) if scores is None else scores

    def subset(self, most: int) -> "Search":
        """The same search among at most so many points, evenly spaced."""
        if len(self.points) <= most:
            return self
        rows = evenly_spaced(len(self.points), most)
        return Search(self.points[rows], self.weights[rows], self.seed, self.n_threads, self.scores[rows])

    def starts(self, k: int, n_starts: int, rows: np.ndarray | None = None) -> list[Partition]:
        """Distinct solutions among the components, best first, for all points or for ``rows``."""
        scores, weights = (self.scores, self.weights) if rows is None else (self.scores[rows], self.weights[rows])
        with ThreadPoolExecutor(self.n_threads) as threads:
            found = threads.map(
                lambda start: kmeans(scores, weights, k, np.random.default_rng([self.seed, k, start])),
                range(n_starts),
            )
            ranked = sorted(found, key=lambda partition: partition.inertia)
        return [new for old, new in zip([None, *ranked], ranked, strict=False) if not (old and _same(old, new))]

    def centres(self, k: int, n_starts: int, rows: np.ndarray) -> np.ndarray:
        """Full-dimensional means of the best solution for ``rows``."""
        labels, weights = np.zeros(len(self.points), int), np.zeros(len(self.points))
        labels[rows], weights[rows] = self.starts(k, n_starts, rows)[0].labels, self.weights[rows]
        return self._means(labels, weights, k)

    def best(self, k: int, n_starts: int, n_finalists: int = 1, rival: np.ndarray | None = None) -> Partition:
        """The lowest inertia in full dimension, among the finalists and the ``rival`` centres."""
        finalists = [self._means(start.labels, self.weights, k) for start in self.starts(k, n_starts)[:n_finalists]]
        if rival is not None:
            finalists.append(rival)
        with ThreadPoolExecutor(self.n_threads) as threads:
            finished = threads.map(lambda centres: lloyd(self.points, self.weights, centres), finalists)
            return min(finished, key=lambda partition: partition.inertia)

    def _means(self, labels: np.ndarray, weights: np.ndarray, k: int) -> np.ndarray:
        return cluster_means(*cluster_sums(self.points, weights, labels, k), self.points[0])


def _same(a: Partition, b: Partition) -> bool:
    """Whether two solutions differ by little more than their numbering."""
    k = len(a.centres)
    shared = np.bincount(a.labels * k + b.labels, minlength=k * k).reshape(k, k)
    return bool(shared.max(axis=1).sum() > 0.97 * len(a.labels))
