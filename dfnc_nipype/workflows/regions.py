"""The regions."""

from nipype.pipeline import engine as pe

from dfnc_nipype.interfaces.regions import LearnPersonRegions, LearnRegions, PlanPeople, PlanRegions, SketchVoxels
from dfnc_nipype.settings import Settings
from dfnc_nipype.workflows.nodes import port, stage


def init_regions_wf(*, settings: Settings, name: str = "regions_wf") -> pe.Workflow:
    """One parcellation for the study.

    Inputs: ``study_file``. Outputs: ``regions_file``, the label image.
    """
    workflow = pe.Workflow(name=name)
    inputnode, outputnode = port("inputnode", ["study_file"]), port("outputnode", ["regions_file"])
    place_atlas = stage(PlanRegions, settings, "place_atlas", mem_gb=2)
    learn_regions = stage(LearnRegions, settings, "learn_regions", mem_gb=2, n_procs=settings.job_threads)

    workflow.connect([
        (inputnode, place_atlas, [("study_file", "study_file")]),
        (place_atlas, learn_regions, [("job_file", "job_file")]),
        (learn_regions, outputnode, [("regions_file", "regions_file")]),
    ])  # fmt: skip
    if settings.regions == "hdbscan" and not settings.model:
        sketch_voxels = stage(SketchVoxels, settings, "sketch_voxels", mem_gb=2, fan_out=True)
        workflow.connect([
            (place_atlas, sketch_voxels, [("job_files", "job_file")]),
            (sketch_voxels, learn_regions, [("result_file", "result_files")]),
        ])  # fmt: skip
    return workflow


def init_person_regions_wf(*, settings: Settings, name: str = "person_regions_wf") -> pe.Workflow:
    """A parcellation for each person.

    Inputs: ``study_file``. Outputs: ``result_files``, which give each person's image, or why there is none.
    """
    workflow = pe.Workflow(name=name)
    inputnode, outputnode = port("inputnode", ["study_file"]), port("outputnode", ["result_files"])
    batch_people = stage(PlanPeople, settings, "batch_people", light=True)
    learn_regions = stage(LearnPersonRegions, settings, "learn_regions", mem_gb=3, fan_out=True)

    workflow.connect([
        (inputnode, batch_people, [("study_file", "study_file")]),
        (batch_people, learn_regions, [("job_files", "job_file")]),
        (learn_regions, outputnode, [("result_file", "result_files")]),
    ])  # fmt: skip
    return workflow
