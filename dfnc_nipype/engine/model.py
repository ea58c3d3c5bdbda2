"""An earlier OUTPUT as a model for new people: what it must share with them, and what it lends."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from dfnc_nipype.connectivity.cohort import Cohort
from dfnc_nipype.errors import InputError, flag
from dfnc_nipype.ingestion.runs import Study
from dfnc_nipype.io.derivatives import FORMAT_VERSION
from dfnc_nipype.io.files import reading
from dfnc_nipype.io.identity import content_digest
from dfnc_nipype.io.model import Model, Sampling
from dfnc_nipype.regions.nodes import Nodes
from dfnc_nipype.results import load_results
from dfnc_nipype.settings import Settings, chosen_connectivity

# With the connectivity's own, these settings give the frames their meaning.
_CLEANING = ("high_pass", "low_pass", "fd_thresh", "spike_thresh")
_IMAGES = ("regions", "atlas", "smoothing", "denoise")


def describe_model(settings: Settings, study: Study, nodes: Nodes, cohort: Cohort, sampling: Sampling) -> Model:
    """All of it that is known before the states are."""
    regions_file, regions_digest = cohort.regions or (None, None)
    return Model(
        format=FORMAT_VERSION,
        settings=_shared(settings) | ({"template": settings.template} if settings.template else {}),
        clustering=settings.clustering,
        from_images=not settings.timeseries,
        regions_file=regions_file,
        regions_digest=regions_digest,
        template_digest=content_digest(settings.template) if settings.template else None,
        regions=[node["name"] for node in cohort.account.nodes],
        regions_are_named=nodes.named,
        filters=cohort.filters,
        n_input_regions=nodes.n_input,
        input_columns=np.array(nodes.places)[cohort.columns].tolist(),
        space=study.space,
        time_axis=study.layout.time_axis if study.layout else None,
        warnings=cohort.warnings,
        fit=sampling,
    )


def bare_model(connectivity: dict[str, Any], clustering: str, regions: list[str], named: bool, n_states: int) -> Model:
    """For states that were fitted to a user's time series as they were."""
    return Model(
        format=FORMAT_VERSION,
        settings=connectivity,
        clustering=clustering,
        from_images=False,
        regions_file=None,
        regions_digest=None,
        template_digest=None,
        regions=regions,
        regions_are_named=named,
        filters=[],
        n_input_regions=len(regions),
        input_columns=list(range(len(regions))),
        space="",
        time_axis=None,
        n_states=n_states,
    )


def inherited_settings(root: str, from_images: bool) -> dict[str, Any]:
    """The model's settings, as the command's defaults for the new analysis."""
    theirs = load_results(root).model_settings
    return {name: value for name, value in theirs.items() if from_images or name not in (*_IMAGES, "template")}


def with_model(settings: Settings) -> Settings:
    """Take the model's kind of states; and its threshold for spikes if none is named, as older programs name none."""
    if not settings.model:
        return settings
    results = load_results(settings.model)
    spikes = results.model_settings["spike_thresh"] if settings.spike_thresh is None else settings.spike_thresh
    return replace(settings, clustering=results.model.clustering, spike_thresh=spikes)


def check_model(settings: Settings) -> None:
    """Refuse settings under which the model's states would mean something else."""
    results = load_results(root := str(settings.model))
    model = results.model
    if not (model.from_images or settings.timeseries):
        raise InputError(
            f"{root}: the model was fitted to ready signals and has no regions for images. Use --timeseries."
        )
    theirs = model.settings | {"n_states": model.n_states, "connectivity": results.model_settings["connectivity"]}
    for name, value in (_shared(settings) | {"n_states": settings.n_states or model.n_states}).items():
        if theirs.get(name, value) != value:
            raise InputError(
                f"{root}: the model was fitted with {flag(name)} {theirs[name]}, and cannot be applied with {value}. "
                "Give the model's value. The command takes it if you leave the option out."
            )
    if not settings.timeseries:
        _ = results.regions_file  # which refuses an image that has changed
    if settings.template:
        with reading(settings.template, "a template"):
            if content_digest(settings.template) != model.template_digest:
                raise InputError(
                    f"{settings.template}: not the template that the model {root} was fitted with. Give that one."
                )


def model_columns(root: str, model: Model, nodes: Nodes, own_regions: bool = False) -> list[int]:
    """Where the model's regions are among those of the new runs.

    Its ``own_regions``, in an image or a template, are known by their place, as they may have been renamed since.
    """
    names = nodes.names
    by_name = nodes.named and model.regions_are_named and not own_regions
    absent = [name for name in model.regions if name not in names]
    if by_name and not absent:
        return [names.index(name) for name in model.regions]
    numbers = {place: number for number, place in enumerate(nodes.places)}
    by_place = not by_name and nodes.n_input == model.n_input_regions
    if by_place:
        absent = [name for name, place in zip(model.regions, model.input_columns, strict=True) if place not in numbers]
        if not absent:
            return [numbers[place] for place in model.input_columns]
    cause = f"It was fitted to {model.n_input_regions} regions; the new runs have {nodes.n_input}"
    if by_name or by_place:
        cause = f"The new runs lack {absent[0]}, or --nodes leaves it out"
    raise InputError(f"{root}: the model's regions are not those of the input. {cause}. Use the same regions.")


def _shared(settings: Settings) -> dict[str, Any]:
    values = settings.resolved()
    names = _CLEANING if settings.timeseries else _CLEANING + _IMAGES
    own = {"connectivity": settings.connectivity} | asdict(chosen_connectivity(values))
    return own | {name: values[name] for name in names}
