"""Sentences on the cohort as a whole: how much of its connectivity changes in time, and its networks."""

from collections.abc import Iterator

import pandas as pd

from dfnc_nipype.core.words import count
from dfnc_nipype.regions.networks import MIN_REGIONS, N_STARTS, OTHER, n_neighbours
from dfnc_nipype.results import Results

REFERENCES = {
    "Blondel et al. 2008": (
        "Fast unfolding of communities in large networks. Journal of Statistical Mechanics: Theory and Experiment,"
        " P10008."
    ),
}
_MOSTLY_STATIC = 0.5


def dynamics_findings(results: Results) -> Iterator[str]:
    if results.dynamics is None or results.dynamics["n_people"][0] < 2:
        return
    row = next(results.dynamics.itertuples())
    sentences = []
    if results.connectivity.remove_run_mean:
        sentences.append("With each run's mean removed, all of the windows' variance lies within runs.")
    elif pd.notna(row.variance_within_runs):
        windows = "harmonised windows" if results.model.harmonisation else "windows"
        runs = f", {row.variance_between_runs:.0%} between a person's runs" if row.n_runs > row.n_people else ""
        sentences.append(
            f"Of the {windows}' variance, {row.variance_between_people:.0%} lies between people{runs} and"
            f" {row.variance_within_runs:.0%} within runs."
        )
    still = f"People who never change state: {row.n_people_in_one_state:,} of {row.n_people:,}"
    runs = (
        f"; runs without a change: {row.n_runs_in_one_state:,} of {row.n_runs:,}" if row.n_runs > row.n_people else ""
    )
    yield " ".join([*sentences, f"{still}{runs}.", *_static(results.dynamics.filter(like="static_r2_").iloc[0])])


def _static(explained: pd.Series) -> Iterator[str]:
    if (known := explained.dropna().clip(lower=0)).empty:
        return
    span = " to ".join(dict.fromkeys(f"{value:.0%}" for value in (known.min(), known.max())))
    yield f"Static connectivity alone predicts {span} of the variance in people's occupancy, each left out of the fit."
    if known.min() >= _MOSTLY_STATIC:
        yield "So a difference in occupancy is no evidence in itself of a difference in dynamics."


def network_methods(results: Results) -> Iterator[str]:
    if not (networks := results.model.networks):
        return
    n_regions = len(networks.names)

    def some(number: int) -> str:
        return "The regions" if number == n_regions else f"The {count(number, 'region')} without a network"

    if networks.n_from_model:
        yield f"{some(networks.n_from_model)} kept the networks of the earlier analysis."
    if networks.n_grouped:
        yield (
            f"{some(networks.n_grouped)} were grouped into {count(networks.n_communities, 'network')}: communities of"
            " the cohort's mean static connectivity, in the graph of each region's"
            f" {n_neighbours(networks.n_grouped)} strongest positive edges (the best of {N_STARTS} runs of the Louvain"
            " method; Blondel et al. 2008)."
        )
    if networks.n_other:
        yield f'{some(networks.n_other)}, being under {MIN_REGIONS}, counted as the network "{OTHER}".'


def network_findings(results: Results) -> Iterator[str]:
    if (networks := results.model.networks) and networks.n_grouped:
        yield (
            f"{networks.n_grouped} regions came without a network, and were grouped into"
            f" {count(networks.n_communities, 'network')} by this cohort's static connectivity. These are no"
            " atlas's networks: group/nodes.tsv lists them, and --nodes gives your own."
        )
