"""Tests of several terms on a matrix of measures with missing values, corrected together."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd

from dfnc_nipype.statistics.effects import Effects, effects
from dfnc_nipype.statistics.linear_model import Design, RobustModel
from dfnc_nipype.statistics.options import SCORES_FROM_DOF
from dfnc_nipype.statistics.resampling import Draws, Resampler, Scheme, affordable
from dfnc_nipype.statistics.scores import ScoreResampler, is_balanced

RESULTS = [*Effects._fields, "n", "statistic", "dof_numerator", "dof", "p", "p_corrected"]
# Where a term rests on a few of the clusters and none can be exchanged, resampling rejects too often. The t or F
# distribution, with Šidák's correction, is then the least that p can be.
_FEW_DOF = 15
_MOST_VALUES = 2.5e8  # that a further family resamples: a few seconds
_SCORE_COST = 0.02  # beside that of a value that is fitted again


class Tested(NamedTuple):
    table: pd.DataFrame  # ``RESULTS``, by the numbers of the model's test and of the measure
    schemes: list[Scheme]  # those that it was resampled by


class Subset(NamedTuple):
    """Measures that the same rows have."""

    columns: np.ndarray
    model: RobustModel
    responses: np.ndarray  # columns × the model's rows


# Another nominal p for each of a subset's columns × tests. The larger of the two counts.
Doubt = Callable[[Subset], np.ndarray]


def subsets(measures: np.ndarray, design: Design) -> Iterator[Subset]:
    """Those of rows × measures that can be tested: enough rows have them, and the other terms do not explain them."""
    known, alike = np.isfinite(measures), dict[bytes, list[int]]()
    for column, own in enumerate(known.T):
        alike.setdefault(own.tobytes(), []).append(column)
    for columns in map(np.array, alike.values()):
        model = RobustModel(design, design.usable(known[:, columns[0]]))
        if model.estimable:
            responses = np.ascontiguousarray(measures[np.ix_(design.rows[model.places], columns)].T, float)
            left = np.linalg.norm(model.nuisance.residuals(responses), axis=1)
            if (varies := left > 1e-9 * np.linalg.norm(responses, axis=1)).any():
                yield Subset(columns[varies], model, responses[varies])


def untested(measures: np.ndarray, design: Design) -> Tested:
    """A row for each test and measure, with only the number of people who have it."""
    n_tests = 1 if design.comparisons is None else 1 + len(design.comparisons)
    counts = [design.n_people(design.usable(known)) for known in np.isfinite(measures).T]
    index = pd.MultiIndex.from_product([range(n_tests), range(len(counts))])
    return Tested(pd.DataFrame({"n": counts * n_tests}, index).reindex(columns=RESULTS), [])


def affordable_resamples(measures: np.ndarray, designs: Sequence[Design], n_wanted: int, by_scores: bool) -> int:
    """For a family beside that of the measures, which must not hold up a large study."""
    parts = [one for design in designs for one in subsets(measures, design)]
    n_values = sum(one.responses.size * (_SCORE_COST if by_scores and _suits_scores(one) else 1) for one in parts)
    return affordable(n_wanted, n_values / _MOST_VALUES)


def _suits_scores(subset: Subset) -> bool:
    return subset.model.dof.min() >= SCORES_FROM_DOF and is_balanced(subset.model)


def max_t_tests(
    measures: np.ndarray,
    designs: Sequence[Design],
    n_resamples: int,
    seed: int,
    doubt: Doubt | None = None,
    by_scores: bool = False,
) -> list[Tested]:
    """Test each design on each column of rows × measures. A row that lacks a measure is left out of that one alone.

    ``p_corrected`` is by max-T over all designs, tests and measures. The largest p of the resampling schemes counts.
    ``by_scores`` suits many measures: where a design is large and balanced, only scores are flipped.
    """
    results = [untested(measures, design) for design in designs]
    parts = [(own, one) for own, design in zip(results, designs, strict=True) for one in subsets(measures, design)]
    if not parts:
        return results
    resamplers = [
        (ScoreResampler if by_scores and _suits_scores(one) else Resampler)(one.model, one.responses)
        for _, one in parts
    ]
    estimates = [_estimates(one) for _, one in parts]
    if doubt:
        for table, (_, one) in zip(estimates, parts, strict=True):
            table["p"] = np.maximum(table["p"], doubt(one).T.ravel())
    nominal = np.concatenate([table["p"] for table in estimates])
    n_clusters = max(int(design.clusters.max()) for design in designs) + 1
    draws = [Draws(scheme, n_clusters, n_resamples, seed) for scheme in {s for one in resamplers for s in one.schemes}]
    p = np.max([_resampled_p(resamplers, nominal, one) for one in draws], axis=0)
    stretches = np.split(p, np.cumsum(list(map(len, estimates)))[:-1], axis=1)
    for (result, _), resampler, table, own in zip(parts, resamplers, estimates, stretches, strict=True):
        if "exchange" not in resampler.schemes:
            few = table["dof"].to_numpy() < min(_FEW_DOF, resampler.model.n_clusters / 2)
            own = np.maximum(own, few * np.array([table["p"], 1 - (1 - table["p"]) ** len(nominal)]))
        table["p"], table["p_corrected"] = own
        result.table.loc[table.index, list(table)] = table.to_numpy()
        result.schemes[:] = [scheme for scheme in get_args(Scheme) if scheme in (*result.schemes, *resampler.schemes)]
    return results


def _estimates(subset: Subset) -> pd.DataFrame:
    """By test and measure. ``p`` is the nominal one."""
    model, fit = subset.model, subset.model.fit(subset.responses)
    statistics = model.statistics(fit)
    found = effects(model, fit)._asdict() | {"statistic": statistics, "p": model.p_values(statistics)}
    found |= {"dof_numerator": model.numerator_dof, "dof": model.dof}
    index = pd.MultiIndex.from_product([range(len(model.dof)), subset.columns])
    return pd.DataFrame({name: np.broadcast_to(own, statistics.shape).T.ravel() for name, own in found.items()}, index)


def _resampled_p(resamplers: Sequence[Resampler | ScoreResampler], observed: np.ndarray, draws: Draws) -> np.ndarray:
    """Uncorrected and corrected. Statistics are compared by their nominal p, as their degrees of freedom differ."""
    counts, n_drawn, limits = np.zeros((2, len(observed))), 0, observed * (1 + 1e-7)
    for batch in draws.batches(len(observed)):
        nominal = [one.model.p_values(one.statistics(batch, draws.scheme)) for one in resamplers]
        null = np.hstack([p.swapaxes(1, 2).reshape(len(batch), -1) for p in nominal])
        counts[0] += (null <= limits).sum(axis=0)
        counts[1] += np.searchsorted(np.sort(null.min(axis=1)), limits, "right")
        n_drawn += len(batch)
    return draws.p_values(counts, n_drawn)
