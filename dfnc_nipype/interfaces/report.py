"""The report, its figures, and the logs that say what was run."""

import os
from typing import Any

from nipype.interfaces.base import File, TraitedSpec

from dfnc_nipype.engine.receipts import Receipt
from dfnc_nipype.engine.staging import Piece
from dfnc_nipype.interfaces.base import GatherInputSpec, Stage
from dfnc_nipype.io.derivatives import write_logs
from dfnc_nipype.io.identity import fingerprint
from dfnc_nipype.settings import Settings


class _ReportOutputSpec(TraitedSpec):
    report_file = File(exists=True)
    pieces_file = File(exists=True, desc="lists the group's results, for ``Publish``")


class WriteReport(Stage):
    """Draw the figures and write the page, from the group's files."""

    input_spec = GatherInputSpec
    output_spec = _ReportOutputSpec
    activity = "Writing the report"

    def _work(self, settings: Settings) -> dict[str, Any]:
        job, output = self._job(), self._output()
        pieces = [Piece(*piece) for piece in (*job["pieces"], *self._gathered())]
        key = fingerprint(job["key"], settings.analysis())
        pieces.append(output.obtain("logs", key, lambda receipt: write_logs(receipt, settings)))

        def write(receipt: Receipt) -> dict[str, Any]:
            from dfnc_nipype.report.page import write_report  # Matplotlib is slow to import

            write_report(receipt, settings, pieces, job["regions_file"], job["prefixes"])
            return {"pieces": [piece.name for piece in pieces]}

        report = output.obtain("report", key, write)
        return {
            "report_file": os.path.join(report.root, "report.html"),
            "pieces_file": self._save("pieces", [*pieces, report]),
        }
