"""What the report opens with: warnings and findings, in plain words."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dfnc_nipype.core import words
from dfnc_nipype.core.words import count, listing
from dfnc_nipype.report import cohort, contrasts, harmonisation, networks
from dfnc_nipype.report.tables import excluded_regions, excluded_runs, site_word
from dfnc_nipype.results import Results
from dfnc_nipype.signals.options import CleaningOptions
from dfnc_nipype.signals.spikes import SUSPECT_SCORE
from dfnc_nipype.statistics.options import NullOptions

_STABLE_R = 0.8
_LEVEL = 0.05
_FEW_VOXELS_KEPT = 0.5
_FEW_DEGREES_OF_FREEDOM = 15
_MOSTLY_SITE = 0.5  # of the variance in occupancy
_SITES_APART = 0.3  # in occupancy


def warnings(results: Results) -> Iterator[str]:
    settings, states, runs = results.settings, results.table("state_checks"), results.metrics
    yield from _recurrence(states)
    yield from _sites(results)
    yield from _spikes(states)
    elbow = results.model.elbow
    if settings.n_states is None and elbow and not elbow.clear:
        yield (
            f"There is no clear elbow. {results.n_states} states is the best candidate, but the data do not single out "
            "that number; check that your conclusions hold with another --n-states."
        )
    elif settings.n_states is None and elbow and results.n_states == settings.max_states > 2:
        yield "The elbow lies at --max-states. Raise it to see whether more states fit better."
    if n_excluded := len(excluded_runs(results)):
        yield f"{count(n_excluded, 'run')} of {n_excluded + len(runs)} left out; group/excluded.tsv gives the reasons."
    if n_lost := len(excluded_regions(results)):
        yield f"{count(n_lost, 'region or label', 'regions or labels')} left out; group/excluded.tsv gives the reasons."
    if results.regions and (kept := results.regions.kept_share) < _FEW_VOXELS_KEPT:
        yield f"Only {kept:.0%} of the labelled voxels belong to a region. --regions atlas keeps them all."
    if n_unknown := runs["mean_fd"].isna().sum():
        which = "" if n_unknown == len(runs) else f" for {count(n_unknown, 'run')} of {len(runs)}"
        yield f"Head motion is not known{which}, so it could not be censored, and states may reflect it."
    if n_unknown < len(runs) and not settings.fd_thresh:
        yield "Censoring for motion was turned off."
    if unvisited := _states(states, states["n_people"] == 0):
        yield f"Nobody visits {unvisited}."
    if len(results.participant_metrics) > 3:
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
            f"Cleaning leaves under {_FEW_DEGREES_OF_FREEDOM} independent values in {count(n_poor, 'run')}. Consider a"
            f" wider band{'' if settings.timeseries else ', or a smaller --denoise'}."
        )
    if (
        results.connectivity.seconds
        and settings.options(CleaningOptions).high_pass < 0.99 / results.connectivity.seconds
    ):
        yield "The high-pass is below 1 / window, so slow drifts can look like changes of connectivity."
    if results.contrast and not settings.adjust:
        yield "With --no-adjust, an effect may come from motion, censoring, site, scan length or TR."
    if results.contrast:
        yield from contrasts.left_out(results)
    tables = ["statistics", "state_checks"] if results.contrast else ["state_checks"]
    yield from dict.fromkeys(note for name in tables for note in results.sidecar(name).get("Notes", []))
    yield from harmonisation.warnings(results)
    yield from results.model.warnings


def findings(results: Results) -> Iterator[str]:
    settings, states, people = results.settings, results.table("state_checks"), results.participant_metrics
    how = "taken from a model" if settings.model else "as asked" if settings.n_states else "chosen at the elbow"
    yield (
        f"{results.n_states} states ({how}) among {len(results.nodes)} regions, in {count(len(results.metrics), 'run')}"
        f" of {count(len(people), 'person', 'people')}. They take"
        f" {listing((f'{share:.0%}' for share in states['occupancy']), 12)} of the time."
    )
    for contrast in results.contrasts:
        yield contrasts.finding(contrast, results.table("statistics"), results.n_states)
    yield from networks.findings(results)
    if results.null is not None:
        yield _null(results.null.iloc[0], settings.options(NullOptions).k)
    elif not settings.model:
        yield "Clustering finds states in stationary noise too. This analysis did not test against that; --null does."
    for part in (harmonisation.findings, cohort.dynamics_findings, cohort.network_findings):
        yield from part(results)


def order_verdict(results: Results) -> str:
    """Whether a smaller L would have given the same two-step states."""
    orders, largest = results.table("max_order"), results.settings.max_order
    changed = orders.loc[~(orders["r_distinctive"] >= 0.95), "max_order"]
    if not len(changed):
        return f"The two-step states would not change with any smaller L, down to {orders['max_order'].min()}."
    if changed.max() < orders["max_order"].max():
        return (
            f"The two-step states would not change with L from {changed.max() + 1} to {largest}, but would with"
            f" {changed.max()}."
        )
    return f"The two-step states still change between L = {changed.max()} and L = {largest}." + (
        " They give the refinement only one of its starts." if results.settings.refine else " Try a larger --max-order."
    )


def _recurrence(states: pd.DataFrame) -> Iterator[str]:
    if (states["n_visits"] <= 1).all():
        yield (
            "No state recurs: each is one unbroken stretch of time. These are periods of the scan, not recurring"
            " states. More runs, or longer ones, are needed."
        )
        return
    if not states["n_returns"].any():
        yield "No state recurs within a run: nobody returns to a state after leaving it."
    if once := _states(states, states["n_visits"] == 1):
        yield f"There is only one visit to {once}: an unbroken stretch of time that never recurs."


def _sites(results: Results) -> Iterator[str]:
    states = results.table("state_checks")
    if "site_p" not in states:
        return
    differing = states["site_p"] < _LEVEL / len(states)
    means, site = results.table("sites").set_index("site"), site_word(results)
    spans = np.ptp(means.filter(like="occupancy_").to_numpy(), axis=0)
    is_site = differing & (states["site_variance"] >= _MOSTLY_SITE) & (spans >= _SITES_APART)
    for row in states[is_site].itertuples():
        own = means[f"occupancy_{row.state}"]
        yield (
            f"State {row.state} is mostly a mark of the {site}, which explains {row.site_variance:.0%} of the variance"
            f" in its occupancy: it takes {own.max():.0%} of the time at {site} {own.idxmax()}, and {own.min():.0%} at"
            f" {site} {own.idxmin()}."
        )
    if others := _states(states, differing & ~is_site):
        yield f"Time in {others} differs by {site}."


def _spikes(states: pd.DataFrame) -> Iterator[str]:
    seconds, spiking = states["occupancy"], states["occupancy"] * states["spike_share"]
    elsewhere = (spiking.sum() - spiking) / (seconds.sum() - seconds)
    for row in states[(states["spike_share"] > 0.5) & (states["spike_share"] > 2 * elsewhere)].itertuples():
        yield (
            f"State {row.state} may be made of spikes: {row.spike_share:.0%} of its windows hold a volume that stands"
            f" out by over {SUSPECT_SCORE:g} robust standard deviations. --spike-thresh {SUSPECT_SCORE:g} censors them."
        )


def _null(test: pd.Series, n_states: int) -> str:
    if pd.isna(test["p"]):
        return "The test against surrogates could not be made, as the runs are too short for their windows to vary."
    verdict = "more than" if test["p"] <= _LEVEL else "not reliably more than"
    if test["observed"] < test["surrogate_min"]:
        verdict = "less than"
    few = " With under 19 surrogates, p cannot reach 0.05." if test["n_surrogates"] < 19 else ""
    return (
        f"{n_states} states explain {test['observed']:.2%} of the windows' variance within runs, {verdict} in"
        f" stationary surrogates ({test['surrogate_min']:.2%} to {test['surrogate_max']:.2%}; p ="
        f" {test['p']:.3g}).{few}"
    )


def _states(states: pd.DataFrame, chosen: pd.Series) -> str:
    return words.states(states.loc[chosen, "state"])
