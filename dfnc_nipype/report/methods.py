"""The methods paragraph, from the settings and the outputs of what really ran."""

from collections.abc import Iterator
from pathlib import Path

from dfnc_nipype import __version__
from dfnc_nipype.core.cleaning import FILTER_ORDER
from dfnc_nipype.core.windows import MIN_WEIGHT_KEPT
from dfnc_nipype.report.outputs import Outputs

_REFERENCES = {
    "Campello et al. 2013": "Density-based clustering based on hierarchical density estimates. LNCS 7819, Springer.",
    "Du et al. 2020": (
        "NeuroMark: an automated and adaptive ICA based pipeline to identify reproducible fMRI markers of "
        "brain disorders. NeuroImage: Clinical 28, 102375."
    ),
    "Allen et al. 2014": (
        "Tracking whole-brain connectivity dynamics in the resting state. Cerebral Cortex 24, 663–676."
    ),
    "Sendi et al. 2022": (
        "Two-step clustering-based pipeline for big dynamic functional network connectivity data. "
        "Frontiers in Neuroscience 16, 895637."
    ),
    "Lancaster et al. 2007": (
        "Bias between MNI and Talairach coordinates analyzed using the ICBM-152 brain template. "
        "Human Brain Mapping 28, 1194–1205."
    ),
}
_ATLASES = {
    "talairach": (
        "the grey-matter gyri of the Talairach atlas, split at the midline and moved into MNI space (Lancaster et al."
        " 2007)"
    ),
    "brodmann": (
        "the Brodmann areas and nuclei of the Talairach atlas, split at the midline and moved into MNI space (Lancaster"
        " et al. 2007)"
    ),
    "aal": "the AAL2 atlas",
    "harvard-oxford": "the Harvard-Oxford atlas (the most probable label, at 25% or more)",
}
_SELECTIONS = {
    "distinct": "leaf clusters, joined where their signals were not distinct",
    "leaf": "leaf clusters",
    "eom": "excess of mass",
}


def methods_text(outputs: Outputs) -> tuple[str, list[str]]:
    """The paragraph, and the references that it cites."""
    parts = (_regions, _cleaning, _states, _tests)
    text = " ".join(
        [f"The analysis used dfnc-nipype {__version__}.", *(sentence for part in parts for sentence in part(outputs))]
    )
    return text, [f"{key}. {entry}" for key, entry in sorted(_REFERENCES.items()) if key in text]


def _regions(outputs: Outputs) -> Iterator[str]:
    settings, n_regions = outputs.settings, len(outputs.nodes)
    smoothed = f" after smoothing by {settings.smoothing_mm:g} mm FWHM" * bool(settings.smoothing_mm)
    if settings.timeseries:
        yield f"It started from the time series of {n_regions} regions."
        return
    if settings.regions == "ica":
        template = Path(str(settings.template)).name
        yield (
            f"Time courses of {n_regions} components were estimated in each run{smoothed}, by ICA constrained by the"
            f" template {template} (Du et al. 2020)."
        )
        return
    atlas = _ATLASES.get(settings.atlas, f"the atlas {Path(settings.atlas).name}")
    if settings.model:
        yield "The regions were those of an earlier analysis."
    elif settings.regions == "atlas":
        yield f"The regions were the labels of {atlas}."
    else:
        yield (
            f"Each label of {atlas} was split by HDBSCAN (Campello et al. 2013;"
            f" {_SELECTIONS[settings.cluster_selection]}; at least {settings.min_region_size:g}"
            f" mm³{'; connected regions' * settings.connected}) on the first {settings.n_components} principal"
            f" components of its standardised, cleaned voxel signals in {len(outputs.sample)} runs{smoothed}."
        )
    yield f"Signals of {n_regions} regions were the means of their unsmoothed voxels within each run's brain mask."


def _cleaning(outputs: Outputs) -> Iterator[str]:
    settings, runs, applied = outputs.settings, outputs.runs, outputs.model["filters"]
    censored = f"{runs['n_censored'].sum() / runs['n_volumes'].sum():.1%} of volumes were censored in all"
    if runs["mean_fd"].notna().any() and settings.fd_thresh:
        yield (
            f"Volumes with a framewise displacement over {settings.fd_thresh:g} mm, and any dummy volumes, were"
            f" censored ({censored})."
        )
    else:
        yield "No volume was censored for motion by this analysis" + (
            f" ({censored}, as dummy or missing volumes)." if runs["n_censored"].any() else "."
        )
    bands = [
        " and ".join(
            f"a {kind} at {cutoff:.3g} Hz"
            for kind, cutoff in zip(("high-pass", "low-pass"), band, strict=True)
            if cutoff
        )
        or "no filter"
        for band in applied
    ]
    if bands == ["no filter"]:
        yield "Signals were not filtered further."
    else:
        gaps = ", with censored volumes interpolated linearly" * bool(runs["n_censored"].any())
        yield (
            f"Signals were given {' or, depending on the run, '.join(bands)} (zero-phase Butterworth of order"
            f" {FILTER_ORDER}{gaps})."
        )
    if not settings.timeseries and settings.denoise.lower() != "none":
        named = {"24p+wmcsf": "24 motion terms and the mean white matter and CSF signals"}.get(
            settings.denoise, settings.denoise
        )
        yield f"Confounds ({named}) were treated alike, and regressed out over the kept volumes."
    yield (
        f"Runs needed {settings.min_time:g} s of kept volumes; {len(runs)} runs of {len(outputs.people)} people were"
        f" used, and {len(outputs.excluded_runs)} left out."
    )


def _states(outputs: Outputs) -> Iterator[str]:
    settings, k = outputs.settings, outputs.n_states
    taper = f", convolved with a Gaussian of σ = {settings.taper_sigma:g} s" * bool(settings.taper_sigma)
    yield (
        "Connectivity was the Fisher z of the weighted Pearson correlation in a sliding window (a box of"
        f" {settings.window:g} s{taper}; a step of one volume; Allen et al. 2014). Windows that kept under"
        f" {MIN_WEIGHT_KEPT:.0%} of their weight were dropped."
    )
    if settings.remove_run_mean:
        yield "Each run's mean over its windows was subtracted."
    if settings.model:
        yield f"The {k} states were those of an earlier analysis, and were not refitted."
    elif settings.clustering == "conventional":
        yield f"{k} states were found by k-means over all windows (squared Euclidean distance, five starts)."
    else:
        yield (
            f"{k} states were found by two-step clustering (Sendi et al. 2022): k-means for k = 2 to"
            f" {settings.max_order} in batches of {settings.batch_size}"
            f" {'person' if settings.batch_size == 1 else 'people'}, and then on the pooled centroids (squared"
            " Euclidean distance)."
        )
        if settings.refine:
            yield (
                "These competed with 20 further starts of k-means on the windows themselves, thinned in time in a large"
                " cohort, and the best was kept."
            )
    if not (settings.model or settings.n_states):
        unclear = "" if outputs.model["elbow"]["clear"] else ", which was not clear"
        yield f"Their number was chosen from 2 to {settings.max_states} at the elbow of the inertia curve{unclear}."
    yield (
        "Each window was assigned to its nearest state. Transitions were counted between adjacent kept windows only, "
        "and dwell time was the time in a state divided by the exits seen."
    )


def _tests(outputs: Outputs) -> Iterator[str]:
    settings, contrast = outputs.settings, outputs.contrast
    if contrast:
        adjusted = f", adjusted for {', '.join(contrast['covariates'])}" * bool(contrast["covariates"])
        scheme = (
            "sign flips of paired differences"
            if contrast["entity"]
            else "sign flips and as many Freedman-Lane permutations"
            + (f" within {settings.blocks}" if settings.blocks else "")
        )
        yield (
            f"The effect of {contrast['name']} on occupancy, dwell time and transition rate was tested with the person"
            f" as the unit{adjusted} (heteroscedasticity-robust Wald statistic; up to {settings.permutations:,}"
            f" {scheme}; {'' if contrast['entity'] else 'the larger p taken; '}max-T correction). Edges of each"
            " person's mean connectivity in each state were tested in the same model, with the false discovery rate"
            " controlled over all states."
        )
    if settings.null:
        yield (
            f"The variance explained by {settings.null_states} states was compared with that in {settings.null} cohorts"
            " of phase-randomised surrogates, which kept each run's spectra, static correlations and censored volumes,"
            " and were windowed and clustered alike."
        )
