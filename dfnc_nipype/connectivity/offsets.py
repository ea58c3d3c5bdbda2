"""What ``--harmonise`` subtracts from a run's frames, and the files that tell of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dfnc_nipype.io import paths
from dfnc_nipype.io.files import Place, array_writer, write_array
from dfnc_nipype.io.model import Harmonisation
from dfnc_nipype.io.output_tables import write_table
from dfnc_nipype.signals.records import StoredMatrix

_COLUMNS = {
    "site": "A level of the column of --harmonise. The rows are those of site_offsets.npy.",
    "n_people": "People with a run there.",
    "effective_people": "The offset is as certain as a plain mean of so many people; n/a if it is the model's.",
    "offset_rms": "Root mean square of what was subtracted from each of the site's windows.",
}


@dataclass(frozen=True, kw_only=True)
class SiteOffset:
    site: int  # from 0
    root: str
    plain: StoredMatrix  # for the fit, which must know nothing of the contrasts
    kept: StoredMatrix  # for all else: it leaves their effects in

    def read(self, fitting: bool = False) -> np.ndarray:
        return (self.plain if fitting else self.kept).read(self.root)[0]


def write_offsets(place: Place, about: Harmonisation, of_runs: Sequence[SiteOffset]) -> None:
    by_site, sizes = {offset.site: offset for offset in of_runs}, []
    with array_writer(place(paths.in_group("site_offsets.npy")), (len(by_site), len(of_runs[0].read()))) as append:
        for site in range(len(by_site)):
            append(values := by_site[site].read())
            sizes.append(np.sqrt(np.mean(values**2, dtype=float)))
    write_array(place(paths.in_group("run_sites.npy")), np.array([offset.site for offset in of_runs], np.int32))
    table = {
        "site": [site.name for site in about.sites],
        "n_people": [site.n_people for site in about.sites],
        "effective_people": [site.effective_people if site.in_model is None else np.nan for site in about.sites],
        "offset_rms": sizes,
    }
    write_table(place, paths.in_group("site_offsets"), pd.DataFrame(table), _COLUMNS)
