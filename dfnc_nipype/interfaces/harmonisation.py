"""``--harmonise``: a pass for the runs' mean frames, and the cohort's jobs anew with their sites' offsets."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from nipype.interfaces.base import TraitedSpec, traits

from dfnc_nipype.connectivity.frames import mean_frame
from dfnc_nipype.connectivity.offsets import SiteOffset
from dfnc_nipype.engine.arrays import array_path, store_arrays
from dfnc_nipype.engine.jobs import CohortJob, FramesJob, Outline
from dfnc_nipype.interfaces.base import Step, StepJobInputSpec
from dfnc_nipype.interfaces.connectivity import PlansGroup
from dfnc_nipype.io.identity import content_digest, digest, fingerprint
from dfnc_nipype.results import load_results
from dfnc_nipype.settings import chosen_connectivity
from dfnc_nipype.signals.records import StoredMatrix
from dfnc_nipype.states.step_one import StepOne


class _MeansOutputSpec(TraitedSpec):
    means = traits.Str(desc="the name of the job's means in the work folder")


class AverageWindows(Step):
    """The mean window of each of some runs."""

    output_spec = _MeansOutputSpec
    activity = "Averaging windows"

    def _work(self) -> dict[str, Any]:
        job, connectivity = self._job(FramesJob), chosen_connectivity(self.settings.resolved())

        def average() -> Iterator[tuple[str, np.ndarray]]:
            yield "means", np.array([mean_frame(run) for run in job.frames(connectivity, job.runs)])

        return {"means": store_arrays(job.workspace, "means", job.key(connectivity), average)}


class _HarmoniseInputSpec(StepJobInputSpec):
    means = traits.List(traits.Str, mandatory=True, desc="from AverageWindows")


class HarmoniseSites(PlansGroup):
    """Estimate each site's offset, and give it to the site's runs."""

    input_spec = _HarmoniseInputSpec
    activity = "Harmonising sites"

    def _work(self) -> dict[str, Any]:
        from dfnc_nipype.engine.harmonisation import plan_for_cohort  # SciPy is slow to import
        from dfnc_nipype.statistics.harmonisation import site_offsets

        job, settings, names = self._job(CohortJob), self.settings, list(self.inputs.means)
        workspace, plan = job.workspace, plan_for_cohort(settings, job.runs)
        workspace.keep_only("means", names)
        model = load_results(settings.model) if settings.model else None
        means = (np.load(array_path(workspace, name, "means")) for name in names)
        plain, kept = site_offsets(plan, means, model.reference_mean if model else None)
        for number, site in enumerate(plan.about.sites):
            if model and site.in_model is not None:
                kept[number] = model.site_offsets[site.in_model]

        def by_site() -> Iterator[tuple[str, np.ndarray]]:
            for kind, offsets in (("plain", plain), ("kept", kept)):
                yield from ((f"{kind}-{number}", row[None]) for number, row in enumerate(offsets))

        key = fingerprint(digest(plain.tobytes()), digest(kept.tobytes()), plain.shape)
        workspace.keep_only("offsets", [name := store_arrays(workspace, "offsets", key, by_site)])

        def stored(field: str) -> StoredMatrix:
            path = array_path(workspace, name, field)
            return StoredMatrix(os.path.relpath(path, workspace.work), content_digest(path))

        offsets = [
            SiteOffset(site=site, root=workspace.work, plain=stored(f"plain-{site}"), kept=stored(f"kept-{site}"))
            for site in range(len(kept))
        ]
        runs = [replace(run, offset=offsets[site]) for run, site in zip(job.runs, plan.sites, strict=True)]
        connectivity = chosen_connectivity(settings.resolved())
        harmonised = replace(
            job,
            runs=runs,
            outline=Outline.of(runs, job.outline.columns, connectivity, settings.options(StepOne)),
            model=replace(job.model, harmonisation=plan.about),
            results_key=fingerprint(job.results_key, key, plan.sites.tolist(), plan.about),
        )
        return self._plan(harmonised)
