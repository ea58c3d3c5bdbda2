"""Attach dfnc-nipype to the BOLD workflows of fMRIPrep 23.2 to 25.2, run at ``--level full``.

The node names were checked against fMRIPrep 25.2.7, ``fmriprep/workflows/bold/base.py`` and
``outputs.py``. fMRIPrep repeats ``bold_std_wf`` for each standard space, so give it only one.
"""

from nipype.interfaces.utility import Merge
from nipype.pipeline import engine as pe

from dfnc_nipype.workflows import init_dfnc_wf

# Our inputs, and the ports of one run's init_bold_wf. The mask of bold_fit_wf is in another space.
PORTS = {
    "bold_files": "bold_std_wf.outputnode.bold_file",
    "mask_files": "ds_bold_std_wf.resample_mask.output_image",
    "confounds_files": "bold_confounds_wf.outputnode.confounds_file",
    "skip_vols": "bold_fit_wf.outputnode.dummy_scans",
}


def attach_dfnc(host, bold_wfs, source_files, repetition_times, settings):
    """Add one analysis of all of ``bold_wfs``, which are sub-workflows of ``host``, and return it.

    ``source_files`` are the runs' raw BIDS files, after which the outputs are named.
    """
    dfnc_wf = init_dfnc_wf(settings=settings)
    dfnc_wf.inputs.inputnode.source_files = source_files
    dfnc_wf.inputs.inputnode.repetition_times = repetition_times
    for field, port in PORTS.items():
        gather = pe.Node(Merge(len(bold_wfs)), name=f"dfnc_{field}", run_without_submitting=True)
        for number, bold_wf in enumerate(bold_wfs, 1):
            host.connect(bold_wf, port, gather, f"in{number}")
        host.connect(gather, "out", dfnc_wf, f"inputnode.{field}")
    return dfnc_wf
