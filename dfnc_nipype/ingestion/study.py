"""The runs under INPUT."""

import os

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.fmriprep import find_bold_runs
from dfnc_nipype.ingestion.options import FindOptions
from dfnc_nipype.ingestion.ready import Recall, find_ready_runs
from dfnc_nipype.ingestion.runs import Study


def find_runs(options: FindOptions, recall: Recall = lambda _: None) -> Study:
    if not os.path.isdir(options.input_dir or ""):
        raise InputError(
            f"{options.input_dir}: INPUT is not a folder. Give the folder of fMRIPrep's output, or of the signals."
        )
    return find_ready_runs(options, recall) if options.timeseries else find_bold_runs(options)
