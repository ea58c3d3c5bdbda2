"""Traits that several interfaces share. Those of settings take their types, defaults and help from ``Settings``."""

import os
from dataclasses import Field
from pathlib import Path
from typing import Any, get_args, get_origin

from nipype.interfaces.base import BaseInterfaceInputSpec, File, InputMultiObject, TraitedSpec, traits

from dfnc_nipype.connectivity.kinds import CONNECTIVITIES
from dfnc_nipype.io.hemispheres import partner_file
from dfnc_nipype.io.identity import content_digest, fingerprint, signature
from dfnc_nipype.io.label_tables import table_beside
from dfnc_nipype.io.names import stem
from dfnc_nipype.settings import OPTIONS, choices, option_names, python_help

CONNECTIVITY = ["connectivity", *(name for kind in CONNECTIVITIES.values() for name in option_names(kind))]
_TRAITS: dict[Any, Any] = {bool: traits.Bool, int: traits.Int, float: traits.Float, str: traits.Str}
_PATH_METAVARS = ("FILE", "TABLE", "PATH", "NAME_OR_PATH")
_WITH_SIDECARS = ("bold_files", "timeseries_files", "timeseries_file")
_WITH_TABLES = ("atlas", "template", "regions_file")


class _Spec(BaseInterfaceInputSpec):
    def get_hashval(self, hash_method: str | None = None) -> tuple[Any, str]:
        """Nipype's hash of the inputs, and of the sidecars and label tables beside them, which it knows nothing of."""
        entries, own = super().get_hashval(hash_method)
        companions: list[str | Path | None] = []
        for name, value in self.get().items():
            if name in _WITH_SIDECARS and value:
                paths = value if isinstance(value, list) else [value]
                companions += [os.path.join(os.path.dirname(path), f"{stem(path)}.json") for path in paths]
            elif name in _WITH_TABLES and value and os.path.isfile(value):
                other = partner_file(value)
                companions += [table_beside(value), other, other and table_beside(other)]
        digests = [content_digest(path) for path in companions if path and os.path.isfile(path)]
        runs = getattr(self, "bold_files", None) or []
        return entries, fingerprint(own, digests, [signature(other) for other in map(partner_file, runs) if other])


def settings_spec(*names: str, inherited: bool = False) -> Any:
    """A base for an input spec, with a trait for each setting. ``inherited`` ones come from an earlier step."""
    return type("SettingsSpec", (_Spec,), {name: _trait(OPTIONS[name], inherited) for name in names})


def _trait(option: Field[Any], inherited: bool) -> Any:
    about = {"desc": python_help(option), "usedefault": option.default not in (None, ())}
    if inherited:
        about = {
            "desc": f"{about['desc']} (default: as in the earlier step, else {option.default})",
            "usedefault": False,
        }
    if known := choices(option):
        return traits.Enum(option.default, *(choice for choice in known if choice != option.default), **about)
    if get_origin(option.type) is tuple:
        return InputMultiObject(traits.Str, **about)
    kind = _TRAITS[next(iter(get_args(option.type)), option.type)]
    if option.metadata["metavar"] in _PATH_METAVARS:
        kind = traits.CStr  # Nipype notices a changed file only if its path is text
    if "auto" in option.metadata["help"] and option.default is None:
        return traits.Union(None, kind, traits.Enum("auto"), **about)
    return kind(option.default, **about) if about["usedefault"] else kind(**about)


class JobSpec(BaseInterfaceInputSpec):
    job_file = File(exists=True, desc="in place of the runs' files: a batch of runs, as the graph's planners write it")


class ThreadsSpec(BaseInterfaceInputSpec):
    num_threads = traits.Int(1, usedefault=True, nohash=True, desc="threads; they do not change the result")


class RunsSpec(BaseInterfaceInputSpec):
    repetition_times = InputMultiObject(traits.Float, desc="seconds: one for all runs, or one for each")
    source_files = InputMultiObject(
        traits.CStr,
        desc="a BIDS name for each run, such as sub-01_run-2, which says whose it is and names its outputs",
    )


class BoldSpec(RunsSpec):
    bold_files = InputMultiObject(File(exists=True), desc="runs in the regions' space: NIfTI, CIFTI or the left GIFTI")
    mask_files = InputMultiObject(File(exists=True), desc="a brain mask for each run, on its grid")
    confounds_files = InputMultiObject(File(exists=True), desc="a table for each run, with fMRIPrep's column names")
    skip_vols = InputMultiObject(traits.Union(None, traits.Int), desc="dummy volumes: one number, or one for each run")


class TimeseriesSpec(RunsSpec):
    timeseries_files = InputMultiObject(
        File(exists=True), desc="volumes × regions for each run: TSV, CSV, .npy or .mat. A row of NaN is censored"
    )


class BatchesSpec(TraitedSpec):
    job_files = traits.List(File(exists=True), desc="one for each batch")
