"""A cluster job: ``python -m dfnc_nipype.plugins.job NODE OUTCOME`` runs a pickled node, and says how that went.

Nipype's own script has paths pasted into its code and matched as patterns, which quotes and brackets break.
"""

import sys
import traceback

from nipype.utils.filemanip import loadpkl

from dfnc_nipype.io.files import write_json


def run_job(node_file: str, outcome_file: str) -> None:
    failure = None
    try:
        job = loadpkl(node_file)
        job["node"].run(updatehash=job["updatehash"])
    except Exception:
        failure = [traceback.format_exc()]
    write_json(outcome_file, {"result": None, "traceback": failure})


if __name__ == "__main__":
    run_job(*sys.argv[1:])
