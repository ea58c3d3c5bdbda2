"""An earlier OUTPUT as a model for new people: ``group/model.json``, its centroids and its regions."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.io.derivatives import FORMAT_VERSION, format_version
from dfnc_nipype.io.files import read_json, reading
from dfnc_nipype.io.identity import content_digest
from dfnc_nipype.settings import Settings, flag

EARLIER = "earlier"  # the folder for regions that were replaced, and are still needed
# The settings that give windows their meaning. New people must share them with the model.
_SIGNALS = ("window", "taper_sigma", "remove_run_mean", "high_pass", "low_pass", "fd_thresh", "spike_thresh")
_IMAGES = ("regions", "atlas", "smoothing", "denoise")


def describe_model(settings: Settings, regions: list[str] | None, names: list[str], named: bool) -> dict[str, Any]:
    """The part of ``model.json`` that says what the states can be applied to. ``regions``: image and digest."""
    regions_file, regions_digest = regions or (None, None)
    return {
        "format": FORMAT_VERSION,
        "settings": _shared(settings) | ({"template": settings.template} if settings.template else {}),
        "from_images": not settings.timeseries,
        "regions_file": regions_file,
        "regions_digest": regions_digest,
        "template_digest": content_digest(settings.template) if settings.template else None,
        "regions": names,
        "regions_are_named": named,
    }


def read_model(root: str) -> dict[str, Any]:
    if not Path(root, "group", "model.json").is_file() or format_version(root) is None:
        raise InputError(
            f"{root}: holds no model (group/model.json). Give --model the OUTPUT of a finished group analysis."
        )
    return read_json(Path(root, "group", "model.json"))


def read_centroids(root: str) -> np.ndarray:
    model, path = read_model(root), Path(root, "group", "centroids.npy")
    with reading(path, "an array"):
        centroids = np.load(path)
    n_regions = len(model["regions"])
    if centroids.shape != (model["n_states"], n_regions * (n_regions - 1) // 2):
        raise InputError(f"{path}: does not belong to the model.json beside it. Run that analysis again.")
    return centroids


def regions_root(root: str) -> Path:
    """The folder under which the model's ``regions_file`` lies. Regions that were replaced since are set aside."""
    model = read_model(root)
    for folder in (Path(root), Path(root, EARLIER, model["regions_digest"])):
        if (image := folder / model["regions_file"]).is_file() and content_digest(image) == model["regions_digest"]:
            return folder
    raise InputError(
        f"{Path(root, model['regions_file'])}: is missing, or is not the image that the states were fitted with. Run"
        " that group level again."
    )


def inherited_settings(root: str, from_images: bool) -> dict[str, Any]:
    """The model's settings, as defaults for the new analysis."""
    theirs = {"spike_thresh": 0.0} | read_model(root)["settings"]  # format 1 censored no spikes
    return {name: value for name, value in theirs.items() if from_images or name in _SIGNALS}


def with_model_spikes(settings: Settings) -> Settings:
    """Settings that name no threshold for spikes take their model's, as those written before there was one must."""
    if not settings.model or settings.spike_thresh is not None:
        return settings
    return replace(settings, spike_thresh=inherited_settings(settings.model, False)["spike_thresh"])


def check_model(settings: Settings) -> None:
    """Refuse settings under which the model's states would mean something else."""
    root = str(settings.model)
    model = read_model(root)
    if not (model["from_images"] or settings.timeseries):
        raise InputError(
            f"{root}: the model was fitted to ready signals and has no regions for images. Use --timeseries."
        )
    theirs = model["settings"] | {"n_states": model["n_states"]}
    for name, value in (_shared(settings) | {"n_states": settings.n_states or model["n_states"]}).items():
        if theirs.get(name, value) != value:
            raise InputError(
                f"{root}: the model was fitted with {flag(name)} {theirs[name]}, and cannot be applied with {value}. "
                "Give the model's value. The command takes it if you leave the option out."
            )
    if model["regions_file"] and not settings.timeseries:
        regions_root(root)
    if settings.template:
        with reading(settings.template, "a template"):
            if content_digest(settings.template) != model["template_digest"]:
                raise InputError(
                    f"{settings.template}: not the template that the model {root} was fitted with. Give that one."
                )


def model_columns(root: str, names: list[str], named: bool) -> list[int]:
    """Where the model's regions are among ``names``."""
    model = read_model(root)
    wanted = model["regions"]
    absent = [name for name in wanted if name not in names]
    if named and model["regions_are_named"] and not absent:
        return [names.index(name) for name in wanted]
    if not (named and model["regions_are_named"]) and len(names) == model["n_input_regions"]:
        return list(model["input_columns"])
    example = f", and lack {absent[0]}" if absent and named and model["regions_are_named"] else ""
    raise InputError(
        f"{root}: the model's regions are not those of the input. It was fitted to {model['n_input_regions']} regions; "
        f"the new runs have {len(names)}{example}. Extract the same regions."
    )


def _shared(settings: Settings) -> dict[str, Any]:
    values = settings.values("regions", "cleaning", "windows")
    return {name: values[name] for name in _SIGNALS + (() if settings.timeseries else _IMAGES)}
