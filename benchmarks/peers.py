"""Other routes to states. They start from the same cleaned signals, and use both cores."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
from sklearn.cluster import KMeans, MiniBatchKMeans
from threadpoolctl import threadpool_limits

from benchmarks.inputs import HCP_TR, cleaned
from dfnc_nipype import TwoStepKMeans, sliding_window_connectivity

WIDTH = round(44 / HCP_TR)


def loop_windows(signals, tr=HCP_TR):
    """The usual NumPy loop, over only the volumes that a window weighs."""
    width, radius = round(44 / tr), int(np.ceil(18 / tr))
    taper = np.convolve(np.ones(width), np.exp(-0.5 * (np.arange(-radius, radius + 1) * tr / 6) ** 2))
    edges = np.triu_indices(signals.shape[1], 1)
    result = np.empty((len(signals) - width + 1, len(edges[0])), np.float32)
    for window in range(len(result)):
        first, last = max(window - radius, 0), min(window + width + radius, len(signals))
        weights = taper[first - window + radius : last - window + radius]
        centred = signals[first:last] - weights @ signals[first:last] / weights.sum()
        covariance = centred.T * weights @ centred
        deviations = np.sqrt(covariance.diagonal())
        result[window] = np.arctanh((covariance / np.outer(deviations, deviations))[edges])
    return result


def all_windows(files):
    """The windows of all runs, by our own fast route, and where each run's start."""
    starts = np.cumsum([0] + [len(np.load(path, mmap_mode="r")) - WIDTH + 1 for path in files])
    result = np.empty((starts[-1], 1378), np.float32)
    for path, first, last in zip(files, starts, starts[1:], strict=False):
        result[first:last] = sliding_window_connectivity(cleaned(path), HCP_TR)
    return result, starts


def _centres(library, points, k):
    if library == "scikit-learn":
        return KMeans(k, n_init=5, random_state=0).fit(points).cluster_centers_
    import faiss

    model = faiss.Kmeans(points.shape[1], k, nredo=5, min_points_per_centroid=1)
    model.train(points)
    return model.centroids


def _step_one(library, path):
    windows = loop_windows(cleaned(path))
    return np.vstack([_centres(library, windows, k) for k in range(2, 7)])


def _assign(centres, path):
    return ((centres**2).sum(axis=1) - 2 * loop_windows(cleaned(path)) @ centres.T).argmin(axis=1)


def _one_thread():
    import faiss  # noqa: F401  (loaded first, so that its threads are limited too)

    threadpool_limits(1)


def plain_two_step(library, files):
    """The paper's four steps, with the sweep k = 2…10 and the final k-means at 2."""
    with ProcessPoolExecutor(2, get_context("spawn"), _one_thread) as workers:
        pool = np.vstack(list(workers.map(partial(_step_one, library), files)))
        sweep = [_centres(library, pool, k) for k in range(2, 11)]
        return np.concatenate(list(workers.map(partial(_assign, sweep[0]), files)))


def our_estimator(files, k):
    """Like for like with the routes below: from Python, with no report."""
    runs = [sliding_window_connectivity(cleaned(path), HCP_TR) for path in files]
    return TwoStepKMeans(k, step=44 / 16, n_jobs=2, random_state=0).fit(runs, tr=HCP_TR).labels_, 1


def minibatch(files, k):
    with ProcessPoolExecutor(2, get_context("spawn"), _one_thread) as workers:
        windows = np.vstack(list(workers.map(loop_windows, map(cleaned, files))))
    return MiniBatchKMeans(k, n_init=5, random_state=0).fit(windows).labels_, 1


def dfc_kit(files, k, algorithm):
    from dfckit.connectivity import SlidingWindowFC
    from dfckit.data import TimeSeriesRun
    from dfckit.states import fit_kmeans_states, window_fc_sequences

    def run(path):
        signals = cleaned(path)
        return TimeSeriesRun(signals, np.arange(len(signals)), tuple(map(str, range(53))), path.stem, tr=HCP_TR)

    dataset = window_fc_sequences([SlidingWindowFC(WIDTH, 1).transform(run(path)) for path in files])
    fit = fit_kmeans_states(dataset, n_states=k, seed=0, n_init=5, algorithm=algorithm, standardize_features=False)
    return np.concatenate([sequence.labels for sequence in fit.assignments.sequences]), 1


def comet(files, k, step):
    """Labels of every ``step``-th window of each run."""
    from comet.connectivity import SlidingWindowClustering

    runs = [cleaned(path) for path in files]
    model = SlidingWindowClustering(
        runs, k, windowsize=WIDTH, std=WIDTH / 3, stepsize=step, random_state=0, n_init=5, progress_bar=False
    )
    return model.estimate()[0].ravel(), step
