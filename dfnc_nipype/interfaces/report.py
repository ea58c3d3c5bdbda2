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


class _ReportInputSpec(StepJobInputSpec):
    piece_files = InputMultiObject(File(exists=True), mandatory=True, desc="the checks and the tests")


class _ReportOutputSpec(TraitedSpec):
    report_file = File(exists=True)
    results_file = File(exists=True, desc="says where all of the group's results are")


class WriteReport(Step):
    """Draw the figures and write the page, from the group's files."""

    input_spec = _ReportInputSpec
    output_spec = _ReportOutputSpec
    activity = "Writing the report"

    def _work(self) -> dict[str, Any]:
        job, tests = self._job(GroupJob), [read_typed(path, Piece) for path in self.inputs.piece_files]

        def write(receipt: Receipt) -> bool:
            from dfnc_nipype.report.page import render_report  # Matplotlib is slow to import

            render_report(job.results(tests), receipt.claim)
            return True

        # The same image can come of another sample, of which the report tells.
        regions = regions_piece(job.regions_file).receipt if job.regions_file else None
        told = [content_digest(os.path.join(regions.root, name)) for name in regions.files()] if regions else []
        key = fingerprint(job.key, self.settings.analysis(), [piece.result for piece in tests], told)
        report = job.workspace.output.obtain("report", key, write)
        return {
            "report_file": os.path.join(report.root, paths.REPORT),
            "results_file": self._save("results", replace(job, pieces=[*job.pieces, *tests, report])),
        }
