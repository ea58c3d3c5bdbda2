"""The regions."""

from nipype.pipeline import engine as pe

from dfnc_nipype.interfaces.regions import (
    AdoptRegions,
    BatchPeople,
    PlaceAtlas,
    SketchVoxels,
    SplitAtlas,
    SplitAtlasPerPerson,
    WriteRegions,
)
from dfnc_nipype.settings import Settings
from dfnc_nipype.workflows.nodes import port, same, stage


def init_regions_wf(*, settings: Settings, name: str = "regions_wf") -> pe.Workflow:
    """One parcellation for the study.

    Parameters
    ----------
    settings : Settings
    name : str
        Of the workflow.

    Returns
    -------
    nipype.Workflow
        ``inputnode`` takes ``study_file``, from `init_ingestion_wf`.
        ``outputnode`` gives ``regions_file``, the label image.

    Examples
    --------
    >>> from dfnc_nipype import Settings
    >>> from dfnc_nipype.workflows import init_regions_wf
    >>> init_regions_wf(settings=Settings(output_dir="results")).list_node_names()
    ['inputnode', 'outputnode', 'place_atlas', 'sketch_voxels', 'split_atlas', 'write_regions']
    """
    workflow = pe.Workflow(name=name)
    inputnode, outputnode = port("inputnode", ["study_file"]), port("outputnode", ["regions_file"])
    if settings.model:
        adopt_regions = stage(AdoptRegions, settings, "adopt_regions", light=True)
        workflow.connect([
            (inputnode, adopt_regions, [("study_file", "job_file")]),
            (adopt_regions, outputnode, same("regions_file")),
        ])  # fmt: skip
        return workflow
    place_atlas = stage(PlaceAtlas, settings, "place_atlas", mem_gb=2)
    write_regions = stage(WriteRegions, settings, "write_regions", light=True)

    workflow.connect([
        (inputnode, place_atlas, [("study_file", "job_file")]),
        (place_atlas, write_regions, same("job_file")),
        (write_regions, outputnode, same("regions_file")),
    ])  # fmt: skip
    if settings.regions == "hdbscan":
        sketch_voxels = stage(SketchVoxels, settings, "sketch_voxels", mem_gb=2, fan_out=True)
        split_atlas = stage(SplitAtlas, settings, "split_atlas", mem_gb=2, fan_out=True)
        workflow.connect([
            (place_atlas, sketch_voxels, [("job_files", "job_file")]),
            (place_atlas, split_atlas, [("label_files", "job_file")]),
            (sketch_voxels, split_atlas, [("sketch_file", "sketch_files")]),
            (sketch_voxels, write_regions, [("sketch_file", "sketch_files")]),
            (split_atlas, write_regions, [("splits_file", "splits_files")]),
        ])  # fmt: skip
    return workflow


def init_person_regions_wf(*, settings: Settings, name: str = "person_regions_wf") -> pe.Workflow:
    """A parcellation for each person.

    Parameters
    ----------
    settings : Settings
    name : str
        Of the workflow.

    Returns
    -------
    nipype.Workflow
        ``inputnode`` takes ``study_file``, from `init_ingestion_wf`.
        ``outputnode`` gives ``person_files``, with each person's label image or why there is none.

    Examples
    --------
    >>> from dfnc_nipype import Settings
    >>> from dfnc_nipype.workflows import init_person_regions_wf
    >>> init_person_regions_wf(settings=Settings(output_dir="results")).list_node_names()
    ['batch_people', 'inputnode', 'outputnode', 'split_atlas']
    """
    workflow = pe.Workflow(name=name)
    inputnode, outputnode = port("inputnode", ["study_file"]), port("outputnode", ["person_files"])
    batch_people = stage(BatchPeople, settings, "batch_people", light=True)
    split_atlas = stage(SplitAtlasPerPerson, settings, "split_atlas", mem_gb=3, fan_out=True)

    workflow.connect([
        (inputnode, batch_people, [("study_file", "job_file")]),
        (batch_people, split_atlas, [("job_files", "job_file")]),
        (split_atlas, outputnode, [("person_file", "person_files")]),
    ])  # fmt: skip
    return workflow
