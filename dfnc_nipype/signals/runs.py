"""From a run's raw signals to its cleaned ones."""

from dataclasses import dataclass, replace

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.runs import Layout, Run
from dfnc_nipype.signals.cleaning import Cleaning
from dfnc_nipype.signals.confounds import plan_cleaning
from dfnc_nipype.signals.extraction import RawSignals
from dfnc_nipype.signals.options import CleaningOptions
from dfnc_nipype.signals.ready import read_ready
from dfnc_nipype.signals.spikes import SUSPECT_SCORE, frozen_volumes, has_flat_stretch, is_blank, spike_scores


@dataclass(frozen=True)
class CleanSignals:
    values: np.ndarray  # volumes × regions, with NaN at censored volumes and for missing regions
    coverage: np.ndarray
    cleaning: Cleaning
    suspect: np.ndarray  # the kept volumes that are nearly spikes
    displacement: np.ndarray | None
    warnings: tuple[str, ...]

    @property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values[self.cleaning.kept.argmax()])


def clean_run(run: Run, raw: RawSignals, options: CleaningOptions, min_coverage: float) -> CleanSignals:
    """A region that is poorly covered, ever missing, or constant for long is all NaN."""
    if not (present := ~is_blank(raw.values)).any():
        raise no_signal(run)
    cleaning, displacement = plan_cleaning(run, len(raw.values), options, present)
    suspect = raw.suspect
    if suspect is None:
        cleaning, suspect = without_artefacts(cleaning, raw.values, run, options)
    kept = raw.values[cleaning.kept]
    with np.errstate(invalid="ignore"):
        spread = np.ptp(kept, axis=0)
    varies = np.isfinite(spread) & (spread > 1e-12 * np.abs(kept[0]))
    if options.spike_thresh:
        varies &= ~has_flat_stretch(kept)
    coverage = np.where(varies, raw.coverage, 0.0)
    usable = (coverage >= min_coverage) & (coverage > 0)
    if usable.all():
        cleaned = cleaning.apply(raw.values)
    else:
        cleaned = np.full(raw.values.shape, np.nan)
        if usable.any():
            cleaned[:, usable] = cleaning.apply(raw.values[:, usable])
    return CleanSignals(cleaned, coverage, cleaning, suspect, displacement, raw.warnings)


def clean_ready(run: Run, layout: Layout, options: CleaningOptions) -> CleanSignals:
    """Ready signals bring no confounds, and get no regression."""
    values = read_ready(run, layout)
    return clean_run(run, RawSignals(values, np.ones(values.shape[1])), replace(options, denoise="none"), 0.0)


def without_artefacts(
    cleaning: Cleaning, signals: np.ndarray, run: Run, options: CleaningOptions
) -> tuple[Cleaning, np.ndarray]:
    """The cleaning, with the signals' blank, frozen and spiking volumes censored too; and the suspect volumes."""
    sound, scores = sound_volumes(cleaning, signals, options.spike_thresh)
    if not sound.any():
        raise no_signal(run)
    if not np.array_equal(sound, cleaning.kept):
        cleaning = plan_cleaning(run, len(sound), options, sound)[0]
    return cleaning, np.flatnonzero(sound & (scores > SUSPECT_SCORE))


def sound_volumes(cleaning: Cleaning, signals: np.ndarray, spike_thresh: float) -> tuple[np.ndarray, np.ndarray]:
    """The kept volumes that are not blank, frozen or spikes; and each volume's score as a spike."""
    sound, scores = cleaning.kept & ~is_blank(signals), np.zeros(len(signals))
    if sound.any() and spike_thresh:
        sound[sound] = ~frozen_volumes(signals[sound])
    if sound.any():
        scores[sound] = spike_scores(signals[sound], cleaning.tr)
    return sound & (scores <= (spike_thresh or np.inf)), scores


def no_signal(run: Run) -> InputError:
    return InputError(f"{run.source}: no volume has a signal that is finite, not zero and varies. Check the run.")
