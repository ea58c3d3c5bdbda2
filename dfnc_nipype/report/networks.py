"""Sentences on the tests of networks, components and transitions, and on what static connectivity already shows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd

from dfnc_nipype.core.words import count, listing
from dfnc_nipype.io.model import Contrast
from dfnc_nipype.io.output_tables import as_text
from dfnc_nipype.measures.kinds import Tested, in_words, tested_columns
from dfnc_nipype.report.contrasts import _effect
from dfnc_nipype.report.groups import level_name
from dfnc_nipype.results import Results
from dfnc_nipype.statistics.options import SCORES_FROM_DOF

REFERENCES = {
    "Zalesky et al. 2010": (
        "Network-based statistic: identifying differences in brain networks. NeuroImage 53, 1197–1207."
    ),
}
_LEVEL = 0.05
_MAX_TOLD = 4
_CONNECTIVITY = Tested("connectivity", "", "Fisher z", "Fisher z")
_TRANSITION = Tested("transitions", "", "probability", "percentage points", 100)

Tell = Callable[[Any, Contrast], str]  # a row of a table, in words


def findings(results: Results) -> Iterator[str]:
    if results.transition_statistics is None:  # no contrast, or an earlier version
        return
    for contrast in (one for one in results.contrasts if not one.inseparable):
        verdict = partial(_verdict, results, contrast)
        yield " ".join([
            f"Further tests of {contrast.label}, each corrected by itself.",
            *verdict("network_statistics", "Network means within states", _network),
            *verdict("component_statistics", "Connected sets of edges within states", _component),
            *verdict("transition_statistics", "Transition probabilities", _transition),
        ])  # fmt: skip
        edges = _own(results.table("static_edge_statistics"), contrast)["q"].dropna()
        yield " ".join([
            f"Static connectivity, in the same test of {contrast.label}.",
            *verdict("static_network_statistics", "Network means", _network),
            *verdict("static_component_statistics", "Connected sets of edges", _component),
            *([f"Edges at a false discovery rate of 5%: {(edges < _LEVEL).sum():,}."] if len(edges) else []),
            *_given_static(_own(results.table("statistics"), contrast), contrast, results.n_states),
        ])  # fmt: skip


def methods(results: Results) -> Iterator[str]:
    if results.transition_statistics is None or all(one.inseparable for one in results.contrasts):
        return
    resamples = partial(_resamples, results)
    if results.transition_statistics["p"].notna().any():
        yield (
            "Transition probabilities were tested as the measures were, as a family of their own"
            f" ({resamples('transition_statistics')})."
        )
    if (networks := results.network_statistics) is not None and networks["p"].notna().any():
        scores = ""
        if (networks["dof"] >= SCORES_FROM_DOF).any():
            scores = f"; from {SCORES_FROM_DOF} degrees of freedom, if balanced, sign flips of the scores alone"
        yield (
            "The mean connectivity within and between networks in each state was tested with the edges' allowance for"
            f" other states, and max-T correction over all states ({resamples('network_statistics')}{scores})."
        )
    about = {} if results.component_statistics is None else results.sidecar("component_statistics")
    if about.get("TooLarge"):
        yield "The network-based statistic was not computed within states, as people and edges were too many."
    elif about.get("Permutations"):
        joint = " (for F, at the same p)" if any(one.kind == "levels" for one in results.contrasts) else ""
        yield (
            f"For the network-based statistic (Zalesky et al. 2010), an edge had to pass t = {about['Threshold']:g}"
            f"{joint} in its own test and in a robust score test. Components of one sign were ranked by their number of"
            " edges among the largest, over all states and contrasts, under standardised sign flips of the scores and,"
            " where small or unequal groups were compared, permutations"
            f" ({resamples('component_statistics')})."
        )
    parts = ["its edges"]
    if results.static_network_statistics is not None:
        parts.append(f"its network means ({resamples('static_network_statistics')})")
    if results.sidecar("static_component_statistics")["Permutations"]:
        parts.append(f"its components ({resamples('static_component_statistics')})")
    yield f"Static connectivity was tested in the same model, with a correction for each of {listing(parts)}."
    if results.table("statistics")["p_given_static"].notna().any():
        yield (
            "The measures were tested again with further covariates: the places of static connectivity along the"
            f" directions between the states ({resamples('statistics', 'PermutationsGivenStatic')})."
        )


def _resamples(results: Results, name: str, key: str = "Permutations") -> str:
    number = results.sidecar(name)[key]
    return f"up to {number:,} resamples" + (", to save time" if number < results.settings.permutations else "")


def _own(table: pd.DataFrame, contrast: Contrast) -> pd.DataFrame:
    return table[table["contrast"].isin(list(map(as_text, contrast.labels)))]


def _verdict(results: Results, contrast: Contrast, name: str, title: str, tell: Tell) -> Iterator[str]:
    if (table := results.optional(name)) is None:
        return
    own = _own(table, contrast).dropna(subset="p_corrected").sort_values("p_corrected", kind="stable")
    if found := [tell(row, contrast) for row in own[own["p_corrected"] <= _LEVEL].itertuples()]:
        yield f"{title}: {_some(found)}."
    elif len(own):
        yield f"{title}: no effect (smallest corrected p = {own['p_corrected'].min():.2g})."
    elif results.sidecar(name).get("TooLarge"):
        yield f"{title}: not tested, as people and edges are too many."
    elif "component" in own and _own(results.table(name.replace("component", "edge")), contrast)["p"].notna().any():
        yield f"{title}: no edge passes the threshold."
    else:
        yield f"{title}: not testable."


def _some(found: list[str]) -> str:
    more = [f"and {len(found) - _MAX_TOLD:,} more"] if len(found) > _MAX_TOLD else []
    return "; ".join(found[:_MAX_TOLD] + more)


def _told(label: str, effect: float, p: float, measure: Tested, contrast: Contrast) -> str:
    if comparison := next((one for one in contrast.comparisons if as_text(one.label) == label), None):
        return f", {_effect(effect, measure, contrast, comparison)} (corrected p = {p:.2g})"
    return f" (partial η² = {effect:.2f}, corrected p = {p:.2g})"


def _in_state(row: Any) -> str:
    return f" in state {row.state}" if hasattr(row, "state") else ""


def _network(row: Any, contrast: Contrast) -> str:
    where = f"between {row.network_a} and" if row.network_a != row.network_b else "within"
    told = _told(row.contrast, row.effect, row.p_corrected, _CONNECTIVITY, contrast)
    return f"connectivity {where} {row.network_b}{_in_state(row)}{told}"


def _transition(row: Any, contrast: Contrast) -> str:
    step = "staying in" if row.from_state == row.to_state else f"going from state {row.from_state} to"
    told = _told(row.contrast, row.effect, row.p_corrected, _TRANSITION, contrast)
    return f"the chance of {step} state {row.to_state} at each window{told}"


def _component(row: Any, contrast: Contrast) -> str:
    direction = "" if pd.isna(row.sign) else f", where the effect is {'positive' if row.sign > 0 else 'negative'}"
    if contrast.kind in ("difference", "paired"):
        lower, higher = contrast.levels[:: int(row.sign)]
        variable = contrast.variables[0]
        direction = f", higher in {level_name(variable, higher)} than in {level_name(variable, lower)}"
    size = f"{count(row.n_edges, 'edge')} among {row.n_regions} regions"
    return f"{size}{_in_state(row)}{direction} (corrected p = {row.p_corrected:.2g})"


def _given_static(table: pd.DataFrame, contrast: Contrast, n_states: int) -> Iterator[str]:
    """``table`` has the contrast's rows of ``statistics.tsv``."""
    tested_as, p = tested_columns(n_states), table["p_corrected_given_static"]

    def told(rows: pd.DataFrame) -> str:
        columns = ["measure", "contrast", "effect_given_static", "p_corrected_given_static"]
        return _some([
            in_words(name, tested_as[name]) + _told(label, effect, own, tested_as[name], contrast)
            for name, label, effect, own in rows[columns].to_numpy()
        ])  # fmt: skip

    start, lost = "With static connectivity allowed for,", table[(table["p_corrected"] <= _LEVEL) & (p > _LEVEL)]
    if p.isna().all():
        yield "The measures could not be tested with static connectivity allowed for."
        return
    if (p <= _LEVEL).any():
        yield (
            f"{start} there is an effect on {told(table[p <= _LEVEL])}. So the states show more than a linear model of"
            " static connectivity does."
        )
    else:
        yield (
            f"{start} no measure shows an effect (smallest corrected p = {p.min():.2g}). So these data do not show that"
            " the dynamics add to it."
        )
    if len(lost):
        yield (
            f"What is left of effects that are no longer significant: {told(lost)}. A real difference in the time spent"
            " in states changes static connectivity too, so this does not show which is the cause."
        )
