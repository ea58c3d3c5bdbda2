"""The tables of the sample, of the measures and of the runs, laid out for the page."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from dfnc_nipype.io.model import Contrast
from dfnc_nipype.io.names import RUN_ENTITIES
from dfnc_nipype.io.output_tables import as_text
from dfnc_nipype.report.descriptives import QUALITY
from dfnc_nipype.report.groups import rows_of
from dfnc_nipype.report.style import LEVEL
from dfnc_nipype.report.wording import cell, heading, measure_names
from dfnc_nipype.results import Results

_MAX_LEVELS = 12
_MAX_GROUPS = 12
_OF_RUNS = ["n_volumes", "n_censored", "mean_fd", "n_windows", "n_dropped", "degrees_of_freedom", "inertia"]

_FAMILIES = {
    "network_statistics": "Network means within states",
    "component_statistics": "Connected sets of edges within states",
    "transition_statistics": "Transition probabilities",
    "static_network_statistics": "Network means of static connectivity",
    "static_component_statistics": "Connected sets of edges of static connectivity",
}
_GIVEN_STATIC = ["measure", "contrast", "effect", "p_corrected", "effect_given_static", "p_corrected_given_static"]


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    marked: list[bool]  # the rows that are significant
    is_cut: bool = False


def sample_table(results: Results, contrast: Contrast | None) -> Table | None:
    if (table := results.optional("sample")) is None:  # before version 0.5
        return None
    groups = [own for _, own in (rows_of(contrast, table) if contrast else table).groupby("group", sort=False)]
    shown = groups[:_MAX_GROUPS]
    rows: list[list[str]] = []
    places = shown[0].groupby("characteristic", sort=False).cumcount()
    for place, row in zip(places, zip(*(own.itertuples() for own in shown), strict=True), strict=True):
        name, sizes = str(row[0].characteristic), [own["n"].iloc[0] for own in shown]
        if len(rows) < 2:
            rows.append([heading(name), *(f"{one.n:,}" for one in row)])
        elif pd.isna(row[0].level):
            rows.append([heading(name) if name in QUALITY else name, *map(_mean_and_sd, row, sizes)])
        elif place < _MAX_LEVELS:
            shares = (f"{one.n:,} ({one.n / size:.0%})" for one, size in zip(row, sizes, strict=True))
            rows.append([f"{name}: {row[0].level}", *shares])
    header, is_cut = ["", *(own["group"].iloc[0] for own in shown)], len(rows) < len(places) or len(shown) < len(groups)
    return Table("", header, rows, [False] * len(rows), is_cut)


def summary_tables(results: Results, contrast: Contrast | None) -> Iterator[Table]:
    """One for the whole term, and one for each of its pairwise comparisons."""
    if (summary := results.optional("summary")) is None:
        return
    names = measure_names(results.n_states)
    for label in contrast.labels if contrast else [""]:
        table = summary[summary["contrast"] == as_text(label)] if contrast else summary
        groups, rows, marked = table["group"].unique().tolist(), [], []
        for measure, own in table.groupby("measure", sort=False):
            described = list(own.itertuples())
            tested = _test_cells(described[0]) if contrast else []
            rows.append([names[str(measure)], *map(_mean_and_sd, described[:_MAX_GROUPS]), *tested])
            marked.append(bool(contrast and described[0].p_corrected <= LEVEL))
        header = ["Measure", *groups[:_MAX_GROUPS], *(_test_header(table, contrast) if contrast else [])]
        yield Table(label, header, rows, marked, len(groups) > _MAX_GROUPS)


def worst_runs(results: Results) -> pd.DataFrame:
    """Rows of ``metrics.tsv``: the most censored first, then by motion, and then the least like any state."""
    runs = results.metrics
    keys = runs[["mean_fd", "inertia"]].assign(censored=100 * runs["n_censored"] // runs["n_volumes"])
    order = keys.sort_values(["censored", "mean_fd", "inertia"], ascending=False).index
    return runs.loc[order, [name for name in ("participant_id", *RUN_ENTITIES.values(), *_OF_RUNS) if name in runs]]


def further_tests(results: Results) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """Each family's title, file and rows, from the smallest corrected p."""
    for name, title in _FAMILIES.items():
        if (table := results.optional(name)) is not None and table["p_corrected"].notna().any():
            table = table.sort_values([key for key in ("p_corrected", "p") if key in table], kind="stable")
            yield title, name, _trimmed(table, results)


def given_static(results: Results) -> pd.DataFrame | None:
    table = results.table("statistics").reindex(columns=_GIVEN_STATIC)
    return _trimmed(table, results) if table["effect_given_static"].notna().any() else None


def _trimmed(table: pd.DataFrame, results: Results) -> pd.DataFrame:
    """Without the columns that the page can spare."""
    spare = ["effect_size", "effect_size_name"]
    if results.table("statistics")["contrast"].nunique() == 1:
        spare += ["contrast", "dof_numerator"]
    return table.drop(columns=spare, errors="ignore")


def _mean_and_sd(row: Any, size: int | None = None) -> str:
    """With n, unless that is the group's ``size``."""
    if not row.n:
        return "n/a"
    return f"{cell(float(row.mean))} ({cell(float(row.sd))})" + ("" if row.n == size else f"\nn = {row.n:,}")


def _test_header(table: pd.DataFrame, contrast: Contrast) -> list[str]:
    effect, statistic = "Effect", "t (df)"
    if table["effect_unit"].iloc[0] == "partial eta squared":
        effect, statistic = "Partial η²", "F (df)"
    elif scores := [one.name for one in contrast.variables if not one.levels]:
        effect = " per unit of ".join([effect, *scores])
    return [f"{effect} [95% CI]", statistic, "p", "Corrected p"]


def _test_cells(row: Any) -> list[str]:
    if pd.isna(row.effect):
        return ["not tested", "", "", ""]
    effect, low, high, statistic, dof, p, corrected = (
        cell(float(one))
        for one in (row.effect, row.ci_low, row.ci_high, row.statistic, row.dof, row.p, row.p_corrected)
    )
    dof = f"{row.dof_numerator:g}, {dof}" if row.dof_numerator > 1 else dof
    return [f"{effect}\n[{low}, {high}]", f"{statistic} ({dof})", p, corrected]
