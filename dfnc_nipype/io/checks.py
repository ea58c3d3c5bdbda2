"""Tables that show how far the states can be trusted: who is in them, motion, sites and repeats."""

import os
from typing import Any

import numpy as np
import pandas as pd
import scipy

from dfnc_nipype.core.measures import SUMMARY_MEASURES, intraclass_correlation
from dfnc_nipype.errors import InputError
from dfnc_nipype.io.design import person_column, read_participants
from dfnc_nipype.io.output_tables import read_table, write_table
from dfnc_nipype.io.receipts import Receipt
from dfnc_nipype.settings import Settings

_MIN_PEOPLE = 8  # below this, the approximate p of a rank correlation is far too small


def write_checks(receipt: Receipt, settings: Settings, by_state: dict[str, Any]) -> None:
    """``by_state`` holds the columns that only the fit and the assignment know."""
    runs = read_table(os.path.join(settings.output_dir, "group", "metrics.tsv"))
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
        with np.errstate(invalid="ignore", divide="ignore"):
            rho = shares.loc[motion.index].rank().corrwith(motion.rank())
        states["motion_rho"] = rho
        states["motion_p"] = scipy.special.betainc((len(motion) - 2) / 2, 0.5, (1 - rho**2).clip(0, 1))
    write_table(receipt, "group/state_checks", states)

    if (sites := _sites(settings, list(shares.index))) is not None:
        table = shares.groupby(sites).mean()
        table.insert(0, "n_people", sites.value_counts())
        write_table(receipt, "group/sites", table.rename_axis("site").reset_index())
    if (runs["participant_id"].value_counts() > 1).sum() > 1:
        rows = []
        for measure in runs.filter(regex=SUMMARY_MEASURES):
            known = runs.dropna(subset=measure)
            icc = intraclass_correlation(known[measure].to_numpy(), known["participant_id"].to_numpy())
            rows.append(
                {"measure": measure, "icc": icc, "n_people": (known["participant_id"].value_counts() > 1).sum()}
            )
        write_table(receipt, "group/reliability", pd.DataFrame(rows))


def _sites(settings: Settings, people: list[str]) -> pd.Series | None:
    """Each person's block, or else their ``site``, if the participants table happens to give one."""
    path = settings.participants_file or ""
    try:
        return person_column(read_participants(path, people), settings.blocks or "site", path, categorical=True)
    except InputError:
        if settings.blocks:
            raise
        return None
