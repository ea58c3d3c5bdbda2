"""Parts of the results' tables that the report shows and counts."""

import pandas as pd

from dfnc_nipype.results import Results


def excluded_runs(results: Results) -> pd.DataFrame:
    return results.excluded.dropna(subset="participant_id").dropna(axis=1, how="all")


def excluded_regions(results: Results) -> pd.DataFrame:
    return results.excluded.dropna(subset="region")[["region", "reason"]]


def site_word(results: Results) -> str:
    """What sites.tsv has a row for: ``site``, or the column of the blocks."""
    return results.sidecar("sites")["GroupedBy"]
