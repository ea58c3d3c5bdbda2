"""Two-step clustering as a scikit-learn estimator."""

from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, has_fit_parameter
from threadpoolctl import threadpool_limits

from dfnc_nipype.connectivity.frames import ReadyFrames
from dfnc_nipype.core.sampling import evenly_spaced
from dfnc_nipype.errors import InputError
from dfnc_nipype.states.assignment import assign_frames, most_visited_first, renumber, state_seconds
from dfnc_nipype.states.base import CohortFrames
from dfnc_nipype.states.centroids import Centroids
from dfnc_nipype.states.elbow import find_elbow
from dfnc_nipype.states.fitting import find_states
from dfnc_nipype.states.two_step import TwoStep

_PROBED_RUNS = 8
_TR_RANGE = (1e-6, 1e6)


class TwoStepKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Recurring states of connectivity, by the two-step clustering of Sendi et al. (2022).

    Parameters
    ----------
    n_states : int or "auto", default="auto"
        "auto" takes the elbow, from 2 to ``max_states``.
    max_states : int, default=10
        The most states that "auto" may choose.
    max_order : int, default=6
        The paper's L: step 1 clusters each batch for k = 2…L.
    batch_size : int, default=1
        The paper's m: the people in each batch.
    refine : bool, default=True
        Refine the two-step states on the windows themselves. False is the paper's method.
    clusterer : estimator, optional
        Replaces k-means in steps 1 and 3. It needs ``n_clusters`` and ``cluster_centers_``.
        The elbow and the refinement remain k-means; pass ``refine=False`` to keep its states.
    step : float, default=0.0
        A refined fit of a large cohort may look at windows this far apart, in the units of ``tr``.
        The command uses a sixteenth of the window. The default skips none.
    n_jobs : int, default=1
        Threads for step 2; -1 is one for each CPU. They do not change the result.
    random_state : int, RandomState or None, default=None
        Seeds the batches and the starts.

    Attributes
    ----------
    cluster_centers_ : array, states × edges
        The most visited state first.
    n_states_ : int
    inertia_ : float
        Summed squared distance of all windows to their states.
    labels_ : array
        Each window's state from 0, run after run; -1 for a dropped window.
    inertia_curve_ : array
        Mean squared distance for k = 1, 2, …, from which ``clear_elbow_`` is judged.
    checks_ : dict
        ``order``: agreement with the states of each smaller L. ``split_half``: between halves of the people.

    Examples
    --------
    >>> import numpy as np
    >>> from dfnc_nipype import TwoStepKMeans
    >>> rng = np.random.default_rng(0)
    >>> runs = [np.repeat([[0.0], [1.0]], [30, 20], axis=0) + rng.normal(0, 0.1, (50, 6)) for _ in range(4)]
    >>> model = TwoStepKMeans(random_state=0).fit(runs)
    >>> model.n_states_, np.bincount(model.predict(runs[0])).tolist()
    (2, [30, 20])
    """

    def __init__(
        self,
        n_states: int | str = "auto",
        *,
        max_states: int = 10,
        max_order: int = 6,
        batch_size: int = 1,
        refine: bool = True,
        clusterer: Any = None,
        step: float = 0.0,
        n_jobs: int = 1,
        random_state: Any = None,
    ) -> None:
        self.n_states = n_states
        self.max_states = max_states
        self.max_order = max_order
        self.batch_size = batch_size
        self.refine = refine
        self.clusterer = clusterer
        self.step = step
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, runs: Any, y: None = None, groups: ArrayLike | None = None, tr: ArrayLike = 1.0) -> "TwoStepKMeans":
        """Find the states.

        Parameters
        ----------
        runs : sequence of arrays of shape (n_windows, n_edges)
            Only ``len`` and indexing are used, a few times for each run, so the sequence may load them on
            demand. A row of NaN is a dropped window. One array is one run.
        y : None
            Ignored.
        groups : array-like of shape (n_runs,), optional
            Each run's person. By default each run is one.
        tr : float or array-like of shape (n_runs,), default=1.0
            Seconds between windows, by which runs are weighted.

        Returns
        -------
        self : TwoStepKMeans
        """
        model, cohort = self._model(), _Cohort(runs, groups, tr)
        if len(cohort.trs) == 1 and cohort.run(0).n_frames == 1:
            raise InputError("States cannot be found in one sample: give all of a run's windows.")
        n_people, (n_frames, duration) = len(cohort.people), cohort.size()
        budget = model.step_one.budget(n_people, n_frames, duration, cohort.n_edges)
        frames = CohortFrames(cohort.of_person, n_people, n_frames, self.step, budget)
        with threadpool_limits(1):
            states, diagnostics = find_states(model, frames, effective_n_jobs(self.n_jobs))

        labels, seconds, self.inertia_ = [], np.zeros(len(states.centres)), 0.0
        for run in cohort:
            found = assign_frames(run, states)
            labels.append(found.labels)
            seconds += state_seconds(found.labels, run.tr, len(seconds))
            self.inertia_ += found.inertia
        order = most_visited_first(seconds)
        self.cluster_centers_, self.n_states_, self.n_features_in_ = states.centres[order], len(order), cohort.n_edges
        self._n_features_out = self.n_states_
        self.labels_ = renumber(np.concatenate(labels), order).astype(np.int32)
        self.inertia_curve_ = np.array(diagnostics.inertia_curve)
        self.clear_elbow_ = find_elbow(self.inertia_curve_).clear
        halves = {name: np.array(values)[order] for name, values in diagnostics.split_half.items()}
        self.checks_ = {"order": diagnostics.order, "split_half": halves}
        return self

    def transform(self, windows: Any) -> np.ndarray:
        """Each window's distance to each state.

        Parameters
        ----------
        windows : array of shape (n_windows, n_edges), or a sequence of them
            Several runs are taken one after another.

        Returns
        -------
        distances : ndarray of shape (n_windows, n_states)
            Euclidean; NaN for a dropped window.
        """
        return self._distances(windows)

    def predict(self, windows: Any) -> np.ndarray:
        """Each window's nearest state.

        Parameters
        ----------
        windows : array of shape (n_windows, n_edges), or a sequence of them
            Several runs are taken one after another.

        Returns
        -------
        labels : ndarray of shape (n_windows,)
            From 0; -1 for a dropped window.
        """
        distances = self._distances(windows)
        return np.where(np.isnan(distances[:, 0]), -1, distances.argmin(axis=1))

    def _distances(self, windows: Any) -> np.ndarray:
        check_is_fitted(self)
        cohort, pieces = _Cohort(windows, None, 1.0), []
        if cohort.n_edges != self.n_features_in_:
            raise InputError(
                f"X has {cohort.n_edges} features, but TwoStepKMeans is expecting {self.n_features_in_} features as"
                " input: one for each edge of the states."
            )
        for run in cohort:
            pieces.append(np.full((run.n_frames, self.n_states_), np.nan))
            pieces[-1][run.kept] = assign_frames(run, Centroids(self.cluster_centers_)).distances
        return np.concatenate(pieces)

    def _model(self) -> TwoStep:
        lowest = {"max_states": 2, "max_order": 2, "batch_size": 1} | (
            {} if self.n_states == "auto" else {"n_states": 2}
        )
        for name, low in lowest.items():
            if not isinstance(value := getattr(self, name), Integral) or int(value) < low:
                raise InputError(f"{name} must be a whole number of {low} or more, not {value!r}.")
        if not (isinstance(self.step, Real) and 0 <= float(self.step) < np.inf):
            raise InputError(f"step must be a number of 0 or more, not {self.step!r}.")
        if self.clusterer is not None and "n_clusters" not in self.clusterer.get_params():
            raise InputError(f"{self.clusterer!r} has no n_clusters, so it cannot cluster at each order.")
        seed = (
            self.random_state
            if isinstance(self.random_state, Integral)
            else check_random_state(self.random_state).randint(2**31)
        )
        if int(seed) < 0:
            raise InputError(f"random_state must not be negative, as {seed} is.")
        n_states = None if self.n_states == "auto" else int(self.n_states)
        clusterer = None if self.clusterer is None else self._cluster
        return TwoStep(
            n_states=n_states,
            max_states=self.max_states,
            max_order=self.max_order,
            batch_size=self.batch_size,
            refine=self.refine,
            random_seed=int(seed),
            clusterer=clusterer,
        )

    def _cluster(self, points: np.ndarray, weights: np.ndarray, k: int, seed: int) -> np.ndarray:
        model = clone(self.clusterer).set_params(n_clusters=k)
        if model.get_params().get("random_state", 0) is None:
            model.set_params(random_state=seed)
        weighted = np.ptp(weights) > 0 and has_fit_parameter(model, "sample_weight")
        if not hasattr(model.fit(points, **({"sample_weight": weights} if weighted else {})), "cluster_centers_"):
            raise InputError(f"{self.clusterer!r} gives no cluster_centers_, so it has no centroids to pool.")
        return np.asarray(model.cluster_centers_, np.float32)


class _Cohort:
    """Runs that are read one at a time, and whose they are."""

    def __init__(self, runs: Any, groups: ArrayLike | None, tr: ArrayLike) -> None:
        if hasattr(runs, "shape") or hasattr(runs, "__array__"):
            runs = runs if getattr(runs, "ndim", 2) == 3 else [runs]
        elif isinstance(runs, dict) and 0 not in runs:
            raise InputError("runs is a dict. Give list(runs.values()).")
        elif not (hasattr(runs, "__len__") and hasattr(runs, "__getitem__")) or not len(runs):
            raise InputError(
                "runs must be a sequence of arrays that is not empty. It is read more than once, so a generator will"
                " not do."
            )
        elif np.ndim(runs[0]) < 2:  # the rows of one run
            runs = [runs]
        self._runs, trs = runs, np.asarray(tr, float)
        if trs.shape not in ((), (len(runs),)) or not ((_TR_RANGE[0] < trs) & (trs < _TR_RANGE[1])).all():
            raise InputError(f"tr must be a positive, finite number, or one for each of the {len(runs)} runs.")
        self.trs = np.broadcast_to(trs, len(runs))
        owners = np.arange(len(runs)) if groups is None else np.asarray(groups)
        if owners.shape != self.trs.shape:
            raise InputError(f"groups must name the person of each of the {len(runs)} runs.")
        by_person: dict[Any, list[int]] = {}
        for index, owner in enumerate(owners.tolist()):
            by_person.setdefault(owner, []).append(index)
        self.people = list(by_person.values())
        self.n_edges = ReadyFrames(self._runs[0]).n_features

    def run(self, index: int) -> ReadyFrames:
        run = ReadyFrames(self._runs[index], float(self.trs[index]))
        if run.n_features != self.n_edges:
            raise InputError(f"Run {index} has {run.n_features} edges, and the first has {self.n_edges}.")
        return run

    def __iter__(self) -> Iterator[ReadyFrames]:
        return map(self.run, range(len(self.trs)))

    def of_person(self, person: int) -> Iterator[ReadyFrames]:
        return map(self.run, self.people[person])

    def size(self) -> tuple[int, float]:
        """Kept windows and their seconds, judged from a few runs, as counting would load them all."""
        probes = evenly_spaced(len(self.trs), _PROBED_RUNS)
        n_windows = np.mean([len(self.run(int(index)).kept) for index in probes])
        return round(n_windows * len(self.trs)), float(n_windows * self.trs.sum())
