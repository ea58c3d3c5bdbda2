"""Where things lie under OUTPUT, for those who write them and for ``results``, which reads them."""

import re
from collections.abc import Mapping

DESCRIPTION = "dataset_description.json"
REPORT = "report.html"
SETTINGS, VERSIONS = "logs/settings.json", "logs/versions.json"
SUMMARY, CITATION, GRAPH = "logs/summary.json", "logs/CITATION.md", "logs/graph"
GROUP, FIGURES = "group", "figures"
MODEL, CENTROIDS = f"{GROUP}/model.json", f"{GROUP}/centroids.npy"
REFERENCE_MEAN = f"{GROUP}/reference_mean.npy"
MEAN_MAPS = f"{GROUP}/components"  # ICA's, without the extension
EARLIER = "earlier"  # regions that were replaced, and are still needed

# What follows a run's prefix. Signals have a tag between the two, which says where they come from.
SEQUENCE, WINDOWS, MOTION, COMPONENTS = "_states", "_windows", "_motion", "_desc-ica_components"
SIGNALS, RAW_SIGNALS = "_timeseries", "_rawsignals"
SIGNAL_TAG = re.compile(r"_((atlas-[^_]+_)?(seg-[^_]+_)?stat-mean|desc-(clean|ica))")


def in_group(name: str) -> str:
    return f"{GROUP}/{name}"


def run_folder(entities: Mapping[str, str]) -> str:
    return "/".join([*(f"{key}-{entities[key]}" for key in ("sub", "ses") if key in entities), "func"])


def regions_start(space: str, person: str | None) -> str:
    """The start of the paths of the study's regions, or of one person's."""
    if person:
        return f"sub-{person}/anat/sub-{person}_space-{in_name(space)}"
    return f"tpl-{space.replace(':', '/')}/anat/tpl-{in_name(space)}"


def in_name(space: str) -> str:
    """A space as files are named after it: its cohort is an entity of its own."""
    return space.replace(":", "_")


def atlas_description(atlas: str) -> str:
    return f"atlas-{atlas}_description.json"
