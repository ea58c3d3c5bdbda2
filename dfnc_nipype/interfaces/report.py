"""The report and its figures."""

import os
from dataclasses import replace
from typing import Any

from nipype.interfaces.base import File, InputMultiObject, TraitedSpec

from dfnc_nipype.engine.jobs import GroupJob
from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.region_store import regions_piece
from dfnc_nipype.engine.staging import Piece
from dfnc_nipype.interfaces.base import Step, StepJobInputSpec
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import read_typed
from dfnc_nipype.io.identity import content_digest, fingerprint
from dfnc_nipype.signals.records import Outcome
from dfnc_nipype.statistics.options import ContrastOptions


class _ReportInputSpec(StepJobInputSpec):
    piece_files = InputMultiObject(File(exists=True), mandatory=True, desc="the checks and the tests")
    outcome_files = InputMultiObject(File(exists=True), desc="what became of each run, for ICA's maps")


class _ReportOutputSpec(TraitedSpec):
    report_file = File(exists=True)
    results_file = File(exists=True, desc="says where all of the group's results are")


class WriteReport(Step):
    """Describe the groups, draw the figures and write the page, from the group's files."""

    input_spec = _ReportInputSpec
    output_spec = _ReportOutputSpec
    activity = "Writing the report"

    def _work(self) -> dict[str, Any]:
        job, tests = self._job(GroupJob), [read_typed(path, Piece) for path in self.inputs.piece_files]
        maps = self._maps()

        def describe(receipt: Receipt) -> bool:
            from dfnc_nipype.report.components import write_mean_maps
            from dfnc_nipype.report.descriptives import write_descriptives  # Matplotlib is slow to import

            results = job.results(tests)
            write_descriptives(receipt.claim, results, self.settings.options(ContrastOptions))
            write_mean_maps(receipt.claim, results, maps)
            return True

        tested = [piece.result for piece in tests if piece.name == "statistics"]
        tables = job.workspace.output.obtain("tables", fingerprint(job.key, "tables", tested, bool(maps)), describe)

        def write(receipt: Receipt) -> bool:
            from dfnc_nipype.report.page import render_report

            render_report(job.results([*tests, tables]), receipt.claim)
            return True

        # The same image can come of another sample, of which the report tells.
        regions = regions_piece(job.regions_file).receipt if job.regions_file else None
        told = [content_digest(os.path.join(regions.root, name)) for name in regions.files()] if regions else []
        key = fingerprint(job.key, self.settings.analysis(), bool(maps), [piece.result for piece in tests], told)
        report = job.workspace.output.obtain("report", key, write)
        return {
            "report_file": os.path.join(report.root, paths.REPORT),
            "results_file": self._save("results", replace(job, pieces=[*job.pieces, *tests, tables, report])),
        }

    def _maps(self) -> dict[str, str]:
        """Where each run's maps lie, which may not be published yet."""
        files = (self.inputs.outcome_files or []) if self.settings.regions == "ica" else []
        runs = (run for path in files for run in read_typed(path, list[Outcome]))
        return {
            run.name: os.path.join(run.raw_root or run.root, f"{run.prefix}{paths.COMPONENTS}.nii.gz") for run in runs
        }
