"""What the report opens with: warnings and findings, in plain words."""

from collections.abc import Iterable, Iterator

import pandas as pd

from dfnc_nipype.report.outputs import Outputs

_STABLE_R = 0.8
_LEVEL = 0.05
_FEW_VOXELS_KEPT = 0.5
_FEW_DEGREES_OF_FREEDOM = 15


def warnings(outputs: Outputs) -> Iterator[str]:
    settings, states, runs = outputs.settings, outputs.states, outputs.runs
    elbow = outputs.model.get("elbow")
    if settings.n_states is None and elbow and not elbow["clear"]:
        yield (
            f"There is no clear elbow. {outputs.n_states} states is the best candidate, but the data do not single out "
            "that number; check that your conclusions hold with another --n-states."
        )
    elif settings.n_states is None and elbow and outputs.n_states == settings.max_states > 2:
        yield "The elbow lies at --max-states. Raise it to see whether more states fit better."
    if n_excluded := len(outputs.excluded_runs):
        yield f"{_count(n_excluded, 'run')} of {n_excluded + len(runs)} left out; group/excluded.tsv gives the reasons."
    if n_lost := len(outputs.excluded_regions):
        yield (
            f"{_count(n_lost, 'region or label', 'regions or labels')} left out; group/excluded.tsv gives the reasons."
        )
    if outputs.regions and (kept := outputs.regions.kept_share) < _FEW_VOXELS_KEPT:
        yield f"Only {kept:.0%} of the labelled voxels belong to a region. --regions atlas keeps them all."
    if n_unknown := runs["mean_fd"].isna().sum():
        which = "" if n_unknown == len(runs) else f" for {_count(n_unknown, 'run')} of {len(runs)}"
        yield f"Head motion is not known{which}, so it could not be censored, and states may reflect it."
    elif not settings.fd_thresh:
        yield "Censoring for motion was turned off."
    if unvisited := _states(states, states["n_people"] == 0):
        yield f"Nobody visits {unvisited}."
    if len(outputs.people) > 3:
        for row in states[states["top_share"] > 0.5].itertuples():
            yield f"One person dominates state {row.state}: {row.top_participant} has {row.top_share:.0%} of its time."
    if "split_half_r_distinctive" in states and (
        unstable := _states(states, states["split_half_r_distinctive"] < _STABLE_R)
    ):
        yield f"Two halves of the people do not agree on what sets apart {unstable} (r under {_STABLE_R})."
    if "motion_p" in states and (moving := _states(states, states["motion_p"] < _LEVEL / len(states))):
        yield f"Time in {moving} goes with head motion across people."
    if n_poor := (runs["degrees_of_freedom"] < _FEW_DEGREES_OF_FREEDOM).sum():
        yield (
            f"Cleaning leaves under {_FEW_DEGREES_OF_FREEDOM} independent values in {_count(n_poor, 'run')}. Consider a"
            " smaller --denoise."
        )
    if settings.high_pass_hz < 0.99 / settings.window:
        yield "The high-pass is below 1 / window, so slow drifts can look like changes of connectivity."
    if outputs.contrast:
        yield from outputs.contrast["warnings"]
        if left_out := list(outputs.contrast["left_out"]):
            yield (
                f"The tests leave out {_count(len(left_out), 'person', 'people')} with missing values:"
                f" {_some(left_out)}."
            )
    yield from outputs.model["warnings"]


def findings(outputs: Outputs) -> Iterator[str]:
    settings, states, people = outputs.settings, outputs.states, outputs.people
    how = "taken from a model" if settings.model else "as asked" if settings.n_states else "chosen at the elbow"
    yield (
        f"{outputs.n_states} states ({how}) among {len(outputs.nodes)} regions, in {_count(len(outputs.runs), 'run')}"
        f" of {_count(len(people), 'person', 'people')}. They take"
        f" {_some((f'{share:.0%}' for share in states['occupancy']), 12)} of the time."
    )
    if outputs.contrast:
        yield _contrast(outputs)
    if len(outputs.null):
        primary = outputs.null.iloc[0]
        verdict = "more than" if primary["p"] <= _LEVEL else "not reliably more than"
        few = " With under 19 surrogates, p cannot reach 0.05." if primary["n_surrogates"] < 19 else ""
        yield (
            f"Clustered into {settings.null_states} states, the cohort has {primary['observed']:.2%} of its windows'"
            f" variance explained, {verdict} stationary surrogates have ({primary['surrogate_min']:.2%} to"
            f" {primary['surrogate_max']:.2%}; p = {primary['p']:.3g}).{few}"
        )
    elif not settings.model:
        yield "Clustering finds states in stationary noise too. This analysis did not test against that; --null does."


def order_verdict(outputs: Outputs) -> str:
    """Whether a smaller L would have given the same two-step states."""
    orders, largest = outputs.orders, outputs.settings.max_order
    changed = orders.loc[orders["r_distinctive"] < 0.95, "max_order"]
    if not len(changed):
        return f"The two-step states would not change with any smaller L, down to {orders['max_order'].min()}."
    if changed.max() < orders["max_order"].max():
        return (
            f"The two-step states would not change with L from {changed.max() + 1} to {largest}, but would with a"
            " smaller one."
        )
    return f"The two-step states still change between L = {changed.max()} and L = {largest}." + (
        " The refinement does not depend on them." if outputs.settings.refine else " Try a larger --max-order."
    )


def _contrast(outputs: Outputs) -> str:
    contrast, table = outputs.contrast or {}, outputs.statistics
    start = f"Test of {contrast['label']}, in {contrast['n_people']} people:"
    edges = f" {_count(sum(contrast['edges_found'].values()), 'edge')} within states at a false discovery rate of 5%."
    found = table[table["p_corrected"] <= _LEVEL]
    if table["p_corrected"].isna().all():
        return f"{start} no measure could be tested.{edges}"
    if found.empty:
        return (
            f"{start} no measure shows an effect after correction (smallest corrected p ="
            f" {table['p_corrected'].min():.2g}).{edges}"
        )
    effects = (f"{row.measure} ({row.effect:+.3g}, corrected p = {row.p_corrected:.2g})" for row in found.itertuples())
    return f"{start} an effect on {_some(effects)}.{edges}"


def _count(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def _states(states: pd.DataFrame, chosen: pd.Series) -> str:
    numbers = [str(state) for state in states.loc[chosen, "state"]]
    return f"state{'s' * (len(numbers) > 1)} {_some(numbers, 12)}" if numbers else ""


def _some(items: Iterable[str], most: int = 8) -> str:
    items = list(items)
    if len(items) > most:
        items = [*items[:most], f"{len(items) - most} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
