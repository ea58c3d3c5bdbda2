"""The figures of one contrast, from OUTPUT's tables."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dfnc_nipype.core.edges import edges_to_matrix
from dfnc_nipype.io.model import Contrast
from dfnc_nipype.io.output_tables import as_text
from dfnc_nipype.report import figures, people
from dfnc_nipype.report.descriptives import QUALITY
from dfnc_nipype.report.groups import factors, groups_by, rows_of, variables
from dfnc_nipype.report.matrices import PROBABILITY, Axis, Effect, plot_group_matrices
from dfnc_nipype.report.style import LEVEL, MAX_STATES, largest_groups, plain
from dfnc_nipype.report.wording import cell, heading, measure_names
from dfnc_nipype.results import Results
from dfnc_nipype.statistics.network_tests import network_pairs


def contrast_figures(results: Results, contrast: Contrast) -> Iterator[tuple[str, Figure]]:
    values = rows_of(contrast, results.table("statistics_values"))
    yield "measures", figures.plot_measures(values, groups_by(contrast, values, variables(contrast)))
    yield from _of_people(results, contrast, values)
    if (sample := results.optional("sample_people")) is None:  # before version 0.5
        return
    own = rows_of(contrast, sample)
    groups = own["group"].astype(pd.CategoricalDtype(own["group"].unique()))
    if own["mean_fd"].notna().any():
        yield "motion", people.plot_by_group(own[QUALITY].rename(columns=heading), groups)
    sizes = largest_groups(groups)
    yield "transitions", _transitions(results, contrast, sizes)
    if results.connectivity.features.are_edges:
        every = pd.MultiIndex.from_frame(sample[["contrast", "group"]]).unique()
        places = [every.get_loc((as_text(contrast.label), name)) for name in sizes.index]
        yield from _of_connectivity(results, contrast, sizes, results.array("sample_connectivity", "r")[places])


def _of_people(results: Results, contrast: Contrast, values: pd.DataFrame) -> Iterator[tuple[str, Figure]]:
    names, columns = measure_names(min(results.n_states, MAX_STATES), "\n"), variables(contrast)
    measures, who = values[list(names)].rename(columns=names), values["participant_id"]
    p = rows_of(contrast, results.table("statistics")).set_index("measure")["p_corrected"]
    notes = {
        name: "not tested" if pd.isna(p[key]) else f"corrected p = {cell(p[key])}{' *' if p[key] <= LEVEL else ''}"
        for key, name in names.items()
    }

    def groups_besides(column: str) -> pd.Series:
        return groups_by(contrast, values, [other for other in columns if other != column])

    if scores := [column for column in columns if not columns[column].levels]:
        score, name = values[scores[0]].astype(float), columns[scores[0]].name
        if contrast.scope == "within" and (score.groupby(who).nunique() > 1).any():
            name += ", less the person's mean"
        elif contrast.scope == "between":
            name += ", the person's mean"
        yield "scatter", people.plot_scatter(measures, score.rename(name), groups_besides(scores[0]), notes)
    changing = [column for column in factors(contrast) if (values[column].groupby(who).nunique() > 1).any()]
    if contrast.within and changing:
        along = max(changing, key=lambda column: columns[column].is_entity)
        yield (
            "changes",
            people.plot_changes(measures, who, groups_by(contrast, values, [along]), groups_besides(along), notes),
        )


def _of_connectivity(
    results: Results, contrast: Contrast, sizes: pd.Series, means: np.ndarray
) -> Iterator[tuple[str, Figure]]:
    """``means`` is groups × (states + 1) × edges."""
    drawn = [*range(min(results.n_states, MAX_STATES)), results.n_states]
    means, rows = means[:, drawn], [*(f"State {state + 1}" for state in drawn[:-1]), "Static"]
    order, names, bounds = figures.arrange(results.nodes)

    def plot(kind: str, values: np.ndarray, axis: Axis, matrix: Callable[[np.ndarray], np.ndarray]) -> Figure:
        def drawn_of(column: pd.Series) -> np.ndarray:
            return np.array(list(map(matrix, column.to_numpy(float).reshape(results.n_states + 1, -1)[drawn])))

        tests = _with_static(results, contrast, kind)
        found = tests["q"] < LEVEL if kind == "edge" else tests["p_corrected"] <= LEVEL
        effect = Effect(contrast.label, tests["effect_unit"].iloc[0], drawn_of(tests["effect"]), drawn_of(found) == 1)
        if kind == "edge" and len(
            sets := _with_static(results, contrast, "component").query(f"p_corrected <= {LEVEL}")
        ):
            keys = [pd.MultiIndex.from_frame(one[["state", "component"]].astype(float)) for one in (tests, sets)]
            files = ["component_statistics"] * (len(rows) - 1) + ["static_component_statistics"]
            unsought = [row for row, name in enumerate(files) if results.sidecar(name).get("TooLarge")]
            effect = effect._replace(connected=drawn_of(pd.Series(keys[0].isin(keys[1]))) == 1, unsought=unsought)
        matrices = np.array([list(map(matrix, own)) for own in values])
        return plot_group_matrices(matrices, _titles(sizes), rows, axis, results.connectivity.features.unit, effect)

    def of_edges(edges: np.ndarray) -> np.ndarray:
        return edges_to_matrix(edges)[np.ix_(order, order)].astype(np.float32)

    yield "group-states", plot("edge", means, Axis(names, bounds), of_edges)
    if results.network_statistics is None:
        return
    networks = results.nodes["network"].iloc[order].unique().tolist()
    pairs, weights = network_pairs(results.nodes["network"].tolist())
    first, second = (pd.Index(networks).get_indexer(pairs[end]) for end in ("network_a", "network_b"))

    def of_pairs(values: np.ndarray) -> np.ndarray:
        matrix = np.full((len(networks),) * 2, np.nan)
        matrix[first, second] = matrix[second, first] = values
        return matrix

    axis = Axis([plain(name, figures.MAX_NAME) for name in networks], np.arange(len(networks) + 1))
    yield "networks", plot("network", np.array([own @ weights for own in means]), axis, of_pairs)


def _with_static(results: Results, contrast: Contrast, kind: str) -> pd.DataFrame:
    """The tests within the states, and after them the static ones, as state 0."""
    within, static = (rows_of(contrast, getattr(results, f"{start}{kind}_statistics")) for start in ("", "static_"))
    return pd.concat([within, static.assign(state=0)])


def _transitions(results: Results, contrast: Contrast, sizes: pd.Series) -> Figure:
    k, table = results.n_states, rows_of(contrast, results.table("transitions"))
    means = np.array([table["mean"][table["group"] == name].to_numpy().reshape(1, k, k) for name in sizes.index])
    tests = rows_of(contrast, results.table("transition_statistics"))
    values, p = (tests[column].to_numpy(float).reshape(1, k, k) for column in ("effect", "p_corrected"))
    effect = Effect(contrast.label, tests["effect_unit"].iloc[0], values, p <= LEVEL)
    axis = Axis([f"state {state + 1}" for state in range(k)], np.arange(k + 1))
    return plot_group_matrices(means, _titles(sizes), ["From"], axis, PROBABILITY, effect)


def _titles(sizes: pd.Series) -> list[str]:
    return list(map(str, sizes.index))
