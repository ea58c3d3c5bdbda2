"""Each run's raw and cleaned signals in OUTPUT, made only if they are not there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.region_store import regions_identity
from dfnc_nipype.engine.run_inputs import has_signals, image_files, inputs_of
from dfnc_nipype.engine.staging import Output, Piece
from dfnc_nipype.engine.stamps import Inputs
from dfnc_nipype.errors import InputError, NotFetchedError, StaleSignalsError, changed_meanwhile
from dfnc_nipype.ingestion.runs import Layout, Run
from dfnc_nipype.io.files import from_plain
from dfnc_nipype.io.identity import content_digest, fingerprint
from dfnc_nipype.regions.atlases import atlas_files
from dfnc_nipype.regions.components import Components
from dfnc_nipype.regions.options import ComponentOptions
from dfnc_nipype.regions.parcellation import region_means
from dfnc_nipype.signals.extraction import Extractor, plan_image
from dfnc_nipype.signals.options import CleaningOptions
from dfnc_nipype.signals.records import Outcome, RawRecord, SignalRecord, write_raw, write_signals
from dfnc_nipype.signals.runs import clean_ready, clean_run


@dataclass(frozen=True)
class ImageSource:
    """The regions whose signals are taken from images."""

    key: str
    load: Callable[[], Extractor]
    regions: list[str] | None = None  # the label image and its digest

    @classmethod
    def of_regions(cls, image: str, labels_file: str | None) -> "ImageSource":
        identity, means = regions_identity(image), region_means(image, labels_file)
        if regions_identity(image) != identity:
            raise changed_meanwhile(image)
        return cls(fingerprint(identity, means.names), lambda: means, identity)

    @classmethod
    def of_template(cls, options: ComponentOptions, space: str, spike_thresh: float) -> "ImageSource":
        """ICA is not shown the spikes."""
        digests = list(map(content_digest, atlas_files(options.template, space, options.atlas_labels)))
        return cls(
            fingerprint(options.smoothing, digests, spike_thresh), cache(partial(Components.load, options, space))
        )


class SignalStore:
    """For runs that share one set of regions. Signals that cannot be replaced are left alone."""

    def __init__(
        self, output: Output, source: ImageSource | Layout, options: CleaningOptions, min_coverage: float
    ) -> None:
        self._output, self._source, self._options, self._min_coverage = output, source, options, min_coverage
        self._key = fingerprint(options, source if isinstance(source, Layout) else (source.key, min_coverage))

    def obtain(self, run: Run) -> Outcome:
        """A run that cannot be used is reported, not raised."""
        name, inputs, source = f"signals/{run.name}", inputs_of(run, self._options.denoise), self._source
        raw = None
        try:
            if isinstance(source, Layout):
                piece = self._output.obtain(name, self._key, partial(self._write_ready, run, source), inputs)
            else:
                try:
                    raw = self._obtain_raw(run, source)
                except NotFetchedError as error:
                    piece = self._without_raw(run, inputs, error)
                else:
                    write = partial(self._write, run, source, raw)
                    piece = self._output.obtain(name, self._key, write, _through_raw(run, inputs, raw.result))
        except InputError as error:
            return left_out(run, self._explained(run, error), raw)
        record = from_plain(piece.result, SignalRecord)
        return _outcome(run, raw, signals=record, root=piece.root, warnings=run.warnings + record.warnings)

    def _without_raw(self, run: Run, inputs: Inputs, error: NotFetchedError) -> Piece:
        """Cleaned signals stand if they came from this very image, even if the raw ones cannot be renewed."""
        raw = Receipt(self._output.root, f"raw/{run.name}").stored(image_files(run))
        if raw and (piece := self._output.find(f"signals/{run.name}", self._key, _through_raw(run, inputs, raw))):
            return piece
        raise error

    def _obtain_raw(self, run: Run, source: ImageSource) -> Piece:
        """They serve for any cleaning. Those of ICA, and of images with odd voxels, need the same censoring."""
        name, files, facts = f"raw/{run.name}", image_files(run), {"prefix": run.prefix, "tr": run.tr}
        found = self._output.find(name, source.key, Inputs(files, facts))
        if found and not found.result["depend_on_censoring"]:
            return found
        _require_tr(run)
        kept = plan_image(replace(run, n_volumes=found.result["n_volumes"]) if found else run, self._options).kept

        def write(receipt: Receipt) -> RawRecord:
            _require_content(run)
            extractor = source.load()
            raw = extractor.extract(run, self._options)
            return write_raw(receipt.claim, run, raw, extractor.names, extractor.tag, source.regions)

        inputs = Inputs(files, facts | {"censored": np.flatnonzero(~kept).tolist()})
        return self._output.obtain(name, source.key, write, inputs)

    def _write(self, run: Run, source: ImageSource, raw: Piece, receipt: Receipt) -> SignalRecord:
        _require_tr(run)
        signals = clean_run(run, from_plain(raw.result, RawRecord).read(raw.root), self._options, self._min_coverage)
        extractor = source.load()
        record = write_signals(receipt.claim, run, signals, extractor.names, extractor.tag, self._options)
        return replace(record, regions=source.regions)

    def _write_ready(self, run: Run, layout: Layout, receipt: Receipt) -> SignalRecord:
        _require_content(run)
        signals = clean_ready(run, layout, self._options)
        record = write_signals(receipt.claim, run, signals, layout.names, None, self._options)
        unread = {place: layout.columns[place] for place in layout.dropped}
        return replace(
            record, time_axis=layout.time_axis, named=layout.named, counted_from=layout.counted_from, unread=unread
        )

    def _explained(self, run: Run, error: InputError) -> InputError:
        if not (isinstance(error, NotFetchedError) and has_signals(self._output.root, run)):
            return error
        return StaleSignalsError(
            f"{error.message} Its signals in OUTPUT were made with other settings, input or version. To go on without"
            " the run, list it in --exclude."
        )


def left_out(run: Run, error: InputError, raw: Piece | None = None) -> Outcome:
    return _outcome(run, raw, problem=error.message, stale=isinstance(error, StaleSignalsError))


def _through_raw(run: Run, inputs: Inputs, raw: Any) -> Inputs:
    """Cleaned signals know their image only by the record of the raw ones, and so never open it."""
    files = {role: path for role, path in inputs.files.items() if role not in image_files(run)}
    return Inputs(files, {**inputs.facts, "raw": fingerprint(raw)})


def _outcome(run: Run, raw: Piece | None, **found: Any) -> Outcome:
    raw_root = raw.root if raw else None
    return Outcome(
        name=run.name, prefix=run.prefix, identifiers=run.identifiers, source=run.source, raw_root=raw_root, **found
    )


def _require_content(run: Run) -> None:
    if run.unfetched:
        raise NotFetchedError(run.unfetched)


def _require_tr(run: Run) -> None:
    if run.tr is None:
        raise NotFetchedError(f"{run.source}: the JSON sidecar with its TR is not fetched. Run `datalad get` on that.")
