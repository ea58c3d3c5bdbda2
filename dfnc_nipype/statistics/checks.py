"""Tables that show how far the states can be trusted: who is in them, motion, sites and repeats."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy

from dfnc_nipype.errors import InputError
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import Place
from dfnc_nipype.io.output_tables import write_table
from dfnc_nipype.measures.kinds import descriptions, tested_columns
from dfnc_nipype.results import Results
from dfnc_nipype.statistics.columns import COLUMNS, noted
from dfnc_nipype.statistics.options import CheckOptions
from dfnc_nipype.statistics.participants import read_participants
from dfnc_nipype.statistics.sites import read_sites
from dfnc_nipype.statistics.terms import contrasted_entities

_MIN_PEOPLE = 8  # below this, the approximate p of a rank correlation is far too small


def write_checks(place: Place, results: Results, by_state: Mapping[str, Any], options: CheckOptions) -> None:
    """``by_state`` holds the columns that only the fit and the assignment know."""
    runs = results.metrics
    occupancy = runs.filter(regex=r"^occupancy_\d+$")
    seconds = occupancy.mul(runs["n_windows"] * runs["repetition_time"], axis=0).groupby(runs["participant_id"]).sum()
    shares = seconds.div(seconds.sum(axis=1), axis=0)
    states = pd.DataFrame({
        "state": range(1, len(seconds.columns) + 1),
        "occupancy": seconds.sum() / seconds.sum().sum(),
        "n_people": (seconds > 0).sum(),
        "top_participant": seconds.idxmax().where(seconds.sum() > 0),
        "top_share": seconds.max() / seconds.sum(),
    }).assign(**by_state)  # fmt: skip
    motion = runs.groupby("participant_id")["mean_fd"].mean().dropna()
    if len(motion) >= _MIN_PEOPLE and motion.nunique() > 1:
        states = states.join(_motion_effects(shares.loc[motion.index], motion))
    sites, notes = _sites(options, runs)
    if sites is not None:
        table = shares.groupby(sites).mean()
        table.insert(0, "n_people", sites.value_counts())
        write_table(
            place,
            paths.in_group("sites"),
            table.rename_axis("site").reset_index(),
            COLUMNS | descriptions(),
            {"GroupedBy": sites.name},
        )
        if 1 < len(table) < len(sites) - 1:
            states = states.join(_site_effects(shares.loc[sites.index], sites))
    write_table(place, paths.in_group("state_checks"), states, COLUMNS, noted(notes))
    if len(table := _reliability(runs, results.n_states, contrasted_entities(options.contrast, runs))):
        write_table(place, paths.in_group("reliability"), table, COLUMNS)


def _sites(options: CheckOptions, runs: pd.DataFrame) -> tuple[pd.Series | None, list[str]]:
    """Each person's sites, or else their block, under a name that says which; and notes on how they were read."""
    notes = []
    try:
        if sites := read_sites(options, runs):
            by_person = sites.by_run.dropna().groupby(runs["participant_id"])
            return by_person.agg(lambda own: " + ".join(sorted(set(own)))).rename("site"), sites.notes
    except InputError as error:  # a test that needs them has refused already
        cause = error.message.removeprefix(f"{options.participants_file}: ")
        notes.append(f"The states were not checked against sites. In the participants table: {cause}")
    if not options.blocks:
        return None, notes
    blocks = read_participants(options, runs).column(options.blocks, categorical=True)
    return blocks.by_person().rename(options.blocks), notes + blocks.notes


def _motion_effects(shares: pd.DataFrame, motion: pd.Series) -> pd.DataFrame:
    tests = {name: scipy.stats.spearmanr(own, motion) for name, own in shares.items() if own.nunique() > 1}
    return pd.DataFrame(
        [(test.statistic, test.pvalue) for test in tests.values()], list(tests), ["motion_rho", "motion_p"], float
    )


def _site_effects(shares: pd.DataFrame, sites: pd.Series) -> pd.DataFrame:
    """A one-way analysis of variance of each state's occupancy."""
    by_site = shares.groupby(sites)
    explained = by_site.transform("mean").var() / shares.var().where(shares.var() > 0)
    p = scipy.stats.f_oneway(*(own for _, own in by_site)).pvalue
    top = by_site.mean().idxmax().where(explained.notna())
    return pd.DataFrame({"top_site": top, "site_variance": explained, "site_p": p})


def _reliability(runs: pd.DataFrame, n_states: int, contrasted: list[str]) -> pd.DataFrame:
    """Runs of different tasks, or at different levels of the contrast, are no repeats of one another."""
    conditions = [name for name in dict.fromkeys([*contrasted, "task"]) if name in runs and runs[name].nunique() > 1]
    rows = []
    for levels, own in runs.groupby(conditions) if conditions else [((), runs)]:
        if (own["participant_id"].value_counts() > 1).sum() < 2:
            continue
        for measure in tested_columns(n_states):
            people = own["participant_id"][own[measure].notna()]
            icc = intraclass_correlation(own[measure].dropna().to_numpy(), people.to_numpy())
            found = {"measure": measure, "icc": icc, "n_people": (people.value_counts() > 1).sum()}
            rows.append(found | dict(zip(conditions, levels, strict=True)))
    return pd.DataFrame(rows)


def intraclass_correlation(values: np.ndarray, people: np.ndarray) -> float:
    """One-way ICC(1), for people with unequal numbers of runs. NaN without repeats in two people."""
    _, person, counts = np.unique(people, return_inverse=True, return_counts=True)
    n, n_people = len(values), len(counts)
    if (counts > 1).sum() < 2 or np.ptp(values) == 0:
        return np.nan
    means = np.bincount(person, values) / counts
    between = counts @ (means - values.mean()) ** 2 / (n_people - 1)
    within = ((values - means[person]) ** 2).sum() / (n - n_people)
    typical_count = (n - counts @ counts / n) / (n_people - 1)
    return float((between - within) / (between + (typical_count - 1) * within))
