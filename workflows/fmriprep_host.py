"""Attach dfnc-nipype to the BOLD workflows of fMRIPrep 23.2 to 25.2, run at ``--level full``.

The node names were checked against fMRIPrep 25.2.7, ``fmriprep/workflows/bold/base.py`` and
``outputs.py``. fMRIPrep repeats ``bold_std_wf`` for each standard space, so give it only one.
Nipype then nests the work folders one level for each person, so attach some tens of people at most.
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
    """Add one analysis of all of ``bold_wfs``, which lie in ``host`` at any depth, and return it.

    ``source_files`` are the runs' raw BIDS files, after which the outputs are named.
    """
    dfnc_wf = init_dfnc_wf(settings=settings)
    dfnc_wf.inputs.inputnode.source_files = source_files
    dfnc_wf.inputs.inputnode.repetition_times = repetition_times
    places = [_place(host, bold_wf) for bold_wf in bold_wfs]
    if None in places:
        raise ValueError(f"{bold_wfs[places.index(None)].name} is no part of {host.name}.")
    for field, port in PORTS.items():
        gather = pe.Node(Merge(len(bold_wfs)), name=f"dfnc_{field}", run_without_submitting=True)
        for number, (child, *below) in enumerate(places, 1):
            # A workflow connects only its own children. What lies below them is named by a dotted path.
            host.connect(child, ".".join([*(inner.name for inner in below), port]), gather, f"in{number}")
        host.connect(gather, "out", dfnc_wf, f"inputnode.{field}")
    return dfnc_wf


def _place(workflow, wanted):
    """The workflows that lead down from ``workflow`` to ``wanted``, such as a subject's and then a run's; or None."""
    if workflow is wanted:
        return []
    for child in workflow._graph:
        if isinstance(child, pe.Workflow) and (below := _place(child, wanted)) is not None:
            return [child, *below]
    return None
