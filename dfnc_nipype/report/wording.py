"""Columns and numbers as a reader would say them."""

import re
from typing import Any

import pandas as pd

from dfnc_nipype.measures.kinds import in_words, tested_columns

# A # stands for a state's number. Any other column is read with spaces for its underscores.
_HEADINGS = {
    "participant_id": "Participant",
    "n": "n",
    "p": "p",
    "r": "r",
    "icc": "ICC",
    "p_corrected": "Corrected p",
    "ci_low": "95% CI from",
    "ci_high": "to",
    "effect_unit": "Unit",
    "dof": "df",
    "dof_numerator": "Numerator df",
    "network_a": "Network",
    "network_b": "Other network",
    "effect_given_static": "Effect, given static",
    "p_corrected_given_static": "Corrected p, given static",
    "mean_fd": "Head motion (mean FD, mm)",
    "censored_percent": "Volumes censored (%)",
    "scan_minutes": "Scan length (minutes)",
    "n_censored": "Volumes censored",
    "n_windows": "Windows kept",
    "n_dropped": "Windows dropped",
    "repetition_time": "TR (s)",
    "inertia": "Squared distance to the state",
    "max_order": "L",
    "r_distinctive": "Distinctive r",
    "split_half_r": "Split-half r",
    "split_half_r_distinctive": "Distinctive split-half r",
    "motion_rho": "Correlation with motion",
    "static_r#_#": "R² of state {1} from static connectivity",
    "occupancy_#": "Occupancy of state {0}",
}


def heading(column: str) -> str:
    known = _HEADINGS.get(re.sub(r"\d+", "#", column))
    return known.format(*re.findall(r"\d+", column)) if known else _capital(column.removeprefix("n_").replace("_", " "))


def measure_names(n_states: int, before_unit: str = " ") -> dict[str, str]:
    """Such as "Dwell time in state 1 (s)", by column."""
    return {
        column: f"{_capital(in_words(column, tested).removeprefix('the '))}{before_unit}({tested.unit})"
        for column, tested in tested_columns(n_states).items()
    }


def cell(value: Any) -> str:
    if pd.isna(value):
        return "n/a"
    return (f"{value:.3g}" if abs(value) < 999.5 else f"{value:,.0f}") if isinstance(value, float) else str(value)


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
