"""States that are k-means centres, under squared Euclidean distance."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dfnc_nipype.connectivity.frames import Frames, thinned
from dfnc_nipype.core.kmeans import cluster_means, cluster_sums, squared_distances
from dfnc_nipype.errors import InputError
from dfnc_nipype.io.files import Place, reading, write_array
from dfnc_nipype.states.base import Labelled

Sums = tuple[np.ndarray, np.ndarray]  # each state's weighted sum of frames, and its weight


@dataclass(frozen=True)
class Centroids:
    centres: np.ndarray

    @classmethod
    def load(cls, centroids_file: str) -> "Centroids":
        with reading(centroids_file, "an array of numbers"):
            centres = np.load(centroids_file).astype(np.float32)
        if centres.ndim != 2 or not centres.size or not np.isfinite(centres).all():
            raise InputError(f"{centroids_file}: expected finite values, states × features, not shape {centres.shape}.")
        return cls(centres)

    def save(self, place: Place) -> str:
        return write_array(place("centroids.npy"), self.centres)

    def predict(self, run: Frames) -> Iterator[Labelled]:
        for block in run.blocks(run.kept):
            squares = squared_distances(block, self.centres)
            yield Labelled(block, squares.argmin(axis=1), np.sqrt(squares), squares.min(axis=1))

    def renumbered(self, order: np.ndarray) -> "Centroids":
        return Centroids(self.centres[order])

    def pass_over(self, runs: Iterable[Frames], step: float) -> Sums:
        """Some runs' share of one pass of Lloyd's algorithm, over frames ``step`` seconds apart."""

        def blocks() -> Iterator[tuple[np.ndarray, float]]:
            for run in runs:
                frames, weight = thinned(run, step)
                yield from ((block, weight) for block in run.blocks(frames))

        return self.sums(blocks())

    def sums(self, blocks: Iterable[tuple[np.ndarray, float]]) -> Sums:
        """Of blocks of points, each with the weight of one point."""
        sums, sizes = np.zeros(self.centres.shape), np.zeros(len(self.centres))
        for block, weight in blocks:
            labels = squared_distances(block, self.centres).argmin(axis=1)
            block_sums, block_sizes = cluster_sums(block, np.full(len(block), weight), labels, len(sizes))
            sums += block_sums
            sizes += block_sizes
        return sums, sizes

    def settled(self, shares: Iterable[Sums]) -> "Centroids":
        """Each centre at the mean of its frames, given the shares of a pass."""
        sums, sizes = np.zeros(self.centres.shape), np.zeros(len(self.centres))
        for own_sums, own_sizes in shares:
            sums += own_sums
            sizes += own_sizes
        return Centroids(cluster_means(sums, sizes, self.centres))
