"""The methods paragraph, from the settings and the outputs of what really ran."""

import re
from collections.abc import Iterator
from pathlib import Path

from dfnc_nipype.core.words import count, listing
from dfnc_nipype.regions.options import SCHAEFER
from dfnc_nipype.regions.parcellation import LearningCleaning
from dfnc_nipype.report import cohort, contrasts, harmonisation, networks
from dfnc_nipype.report.tables import excluded_runs
from dfnc_nipype.results import Results
from dfnc_nipype.signals.cleaning import FILTER_ORDER
from dfnc_nipype.signals.options import CleaningOptions
from dfnc_nipype.states.elbow import LOOK_AHEAD
from dfnc_nipype.statistics.options import NullOptions

_REFERENCES = {
    **cohort.REFERENCES,
    **networks.REFERENCES,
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
    "Lancaster et al. 2000": (
        "Automated Talairach atlas labels for functional brain mapping. Human Brain Mapping 10, 120–131."
    ),
    "Tzourio-Mazoyer et al. 2002": (
        "Automated anatomical labeling of activations in SPM using a macroscopic anatomical parcellation of the MNI MRI"
        " single-subject brain. NeuroImage 15, 273–289."
    ),
    "Rolls et al. 2015": (
        "Implementation of a new parcellation of the orbitofrontal cortex in the automated anatomical labeling atlas."
        " NeuroImage, doi:10.1016/j.neuroimage.2015.07.075."
    ),
    "Desikan et al. 2006": (
        "An automated labeling system for subdividing the human cerebral cortex on MRI scans into gyral based regions"
        " of interest. NeuroImage 31, 968–980."
    ),
    "Frazier et al. 2005": (
        "Structural brain magnetic resonance imaging of limbic and thalamic volumes in pediatric bipolar disorder."
        " American Journal of Psychiatry 162, 1256–1265."
    ),
    "Goldstein et al. 2007": (
        "Hypothalamic abnormalities in schizophrenia: sex effects and genetic vulnerability. Biological Psychiatry 61,"
        " 935–945."
    ),
    "Makris et al. 2006": (
        "Decreased volume of left and total anterior insular lobule in schizophrenia. Schizophrenia Research 83,"
        " 155–171."
    ),
    "Schaefer et al. 2018": (
        "Local-global parcellation of the human cerebral cortex from intrinsic functional connectivity MRI. Cerebral"
        " Cortex 28, 3095–3114."
    ),
    "Yeo et al. 2011": (
        "The organization of the human cerebral cortex estimated by intrinsic functional connectivity. Journal of"
        " Neurophysiology 106, 1125–1165."
    ),
    "Lancaster et al. 2007": (
        "Bias between MNI and Talairach coordinates analyzed using the ICBM-152 brain template. "
        "Human Brain Mapping 28, 1194–1205."
    ),
}
_INTO_MNI = "split at the midline and moved into MNI space (Lancaster et al. 2007)"
_ATLASES = {
    "talairach": (
        "the gyri and nuclei of the Talairach atlas (Lancaster et al. 2000), which include the white matter within each"
        f" gyrus, {_INTO_MNI}"
    ),
    "brodmann": f"the Brodmann areas and nuclei of the Talairach atlas (Lancaster et al. 2000), {_INTO_MNI}",
    "aal": "the AAL2 atlas (Tzourio-Mazoyer et al. 2002; Rolls et al. 2015)",
    "harvard-oxford": (
        "the Harvard-Oxford atlas (the most probable label, at 25% or more; Frazier et al. 2005; Desikan et al. 2006;"
        " Makris et al. 2006; Goldstein et al. 2007)"
    ),
    **{
        name: f"the {n_parcels}-parcel Schaefer atlas at 2 mm (Schaefer et al. 2018), in 7 networks (Yeo et al. 2011)"
        for name, n_parcels in SCHAEFER.items()
    },
}
_SELECTIONS = {
    "distinct": "leaf clusters, joined where their signals were not distinct",
    "leaf": "leaf clusters",
    "eom": "excess of mass",
}
_CONFOUNDS = {
    "6p": "6 motion terms",
    "12p": "12 motion terms",
    "24p": "24 motion terms",
    "36p": "36 terms of motion, white matter, CSF and the global signal",
    "wmcsf": "the mean white matter and CSF signals",
    "gsr": "the global signal",
    "acompcor": "the first aCompCor components with their cosines",
}


def methods_text(results: Results) -> tuple[str, list[str]]:
    """The paragraph, and the references that it cites."""
    parts = (_regions, cohort.network_methods, _cleaning, _windows, harmonisation.methods, _states, _tests)
    text = " ".join(
        [
            f"The analysis used dfnc-nipype {results.version}.",
            *(sentence for part in parts for sentence in part(results)),
        ]
    )
    return text, [f"{key}. {entry}" for key, entry in sorted(_REFERENCES.items()) if key in text]


def _regions(results: Results) -> Iterator[str]:
    settings, n_regions = results.settings, len(results.nodes)
    fwhm = settings.resolved()["smoothing"]
    smoothed = f" after smoothing by {fwhm:g} mm FWHM" if fwhm else ""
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
    elif regions := results.regions:
        connected = "; connected regions" if settings.connected and regions.grid.is_volume else ""
        yield (
            f"The labels were those of {atlas}. Within each, regions were sought by HDBSCAN (Campello et al. 2013;"
            f" {_SELECTIONS[settings.cluster_selection]}; a smallest cluster of {settings.min_region_size:g}"
            f" mm³{connected}) on the first {settings.n_components} principal components of its standardised, cleaned"
            f" voxel signals in {count(len(regions.sample), 'run')}{smoothed}. A label with no such structure stayed"
            " whole, and voxels that fitted no region were left out."
        )
        yield f"For this alone, {'; '.join(map(_learning_cleaning, regions.cleanings))}."
    yield f"Signals of {n_regions} regions were the means of their voxels that each run covers, without smoothing."


def _learning_cleaning(cleaning: LearningCleaning) -> str:
    confounds = _confounds(cleaning.denoise)
    regression = f", with {listing(confounds)} regressed out" if confounds else ""
    return f"{count(cleaning.n_runs, 'run')} had {_band(cleaning.high_pass, cleaning.low_pass)}{regression}"


def _confounds(denoise: str) -> list[str]:
    terms = re.split(r"[+,\s]+", denoise.strip())
    return [_CONFOUNDS.get(term.lower(), term) for term in terms if term.lower() != "none"]


def _cleaning(results: Results) -> Iterator[str]:
    settings, runs, applied = results.settings, results.metrics, results.model.filters
    spike_thresh = settings.options(CleaningOptions).spike_thresh
    causes, has_motion = [], runs["mean_fd"].notna()
    if has_motion.any() and settings.fd_thresh:
        where = "" if has_motion.all() else f" (known for {has_motion.sum()} of {len(runs)} runs)"
        causes.append(f"had a framewise displacement over {settings.fd_thresh:g} mm{where}")
    if settings.dummy_scans:
        causes.append(f"were among the first {settings.dummy_scans}")
    elif settings.dummy_scans is None and not settings.timeseries:
        causes.append("were marked as not yet in steady state")
    causes.append("were blank, frozen or missing" if spike_thresh else "were blank or missing")
    if spike_thresh:
        causes.append(f"stood out from their neighbours by over {spike_thresh:g} robust standard deviations")
    share = runs["n_censored"].sum() / runs["n_volumes"].sum()
    yield (
        f"Volumes were censored if they {listing(causes, last='or')}: {runs['n_censored'].sum():,} in all"
        f" ({share:.1%})."
    )
    if not (has_motion.any() and settings.fd_thresh):
        yield "No volume was censored for motion by this analysis."
    if (bands := [_band(*band) for band in applied]) == ["no filter"]:
        yield "Signals were not filtered further."
    else:
        gaps = ", with censored volumes interpolated linearly" if runs["n_censored"].any() else ""
        yield (
            f"Signals were given {' or, depending on the run, '.join(bands)} (zero-phase Butterworth of order"
            f" {FILTER_ORDER}{gaps})."
        )
    if not settings.timeseries and (confounds := _confounds(settings.denoise)):
        yield f"Confounds ({listing(confounds, 40)}) were treated alike, and regressed out over the kept volumes."
    yield (
        f"Runs needed {settings.min_time:g} s of kept volumes. The analysis holds {count(len(runs), 'run')} of"
        f" {count(len(results.participant_metrics), 'person', 'people')},"
        f" and left out {count(len(excluded_runs(results)), 'run')}."
    )


def _band(high_pass: float, low_pass: float) -> str:
    filters = [f"a linear detrend, a high-pass at {high_pass:.3g} Hz"] if high_pass else []
    filters += [f"a low-pass at {low_pass:.3g} Hz"] if low_pass else []
    return " and ".join(filters) or "no filter"


def _windows(results: Results) -> Iterator[str]:
    return results.connectivity.describe(sorted(results.metrics["repetition_time"].unique().tolist()))


def _states(results: Results) -> Iterator[str]:
    settings, model, runs = results.settings, results.model, results.metrics
    if settings.model:
        yield f"The {model.n_states} states were those of an earlier analysis, and were not refitted."
    elif model.fit:
        n_people, n_frames = len(results.participant_metrics), int(runs["n_windows"].sum())
        yield from results.state_model.describe(model.n_states, n_people, n_frames, model.fit)
    if model.elbow and not settings.n_states:
        unclear = "" if model.elbow.clear else ", which was not clear"
        largest = max(len(results.table("elbow")) - LOOK_AHEAD, 2)
        yield f"Their number was chosen from 2 to {largest} at the elbow of the inertia curve{unclear}."
    yield results.state_model.assignment
    gaps = ", with time and exits scaled up for dropped windows" if runs["n_dropped"].any() else ""
    yield (
        "Transitions were counted between adjacent kept windows only, and dwell time was the mean length of a visit,"
        f" those at the ends of a run included{gaps}."
    )


def _tests(results: Results) -> Iterator[str]:
    settings = results.settings
    yield from contrasts.methods(results)
    yield from networks.methods(results)
    if settings.null:
        k = settings.options(NullOptions).k
        yield (
            f"With each run's mean window removed, the variance explained by {k} k-means clusters"
            f" was compared with that in {count(settings.null, 'cohort')} of phase-randomised surrogates, which kept"
            " each run's spectra, static correlations and censored volumes, and were windowed and clustered alike."
        )
