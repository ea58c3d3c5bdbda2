"""The report, its figures, and the logs that say what was run."""

import os
from typing import Any

from nipype.interfaces.base import File, TraitedSpec

from dfnc_nipype.interfaces.base import GatherInputSpec, Stage
from dfnc_nipype.io.derivatives import write_logs
from dfnc_nipype.io.receipts import Receipt, fingerprint
from dfnc_nipype.settings import Settings


class _ReportOutputSpec(TraitedSpec):
    report_file = File(exists=True)


class WriteReport(Stage):
    """Draw the figures and write the page, from what is in OUTPUT."""

    input_spec = GatherInputSpec
    output_spec = _ReportOutputSpec
    activity = "Writing the report"

    def _work(self, settings: Settings) -> dict[str, Any]:
        job, root = self._job(), settings.output_dir
        tests = {name: value for result in self._gathered() for name, value in result.items()}
        for name in {"statistics", "null"} - tests.keys():
            Receipt(root, name).discard()

        def write(receipt: Receipt) -> bool:
            from dfnc_nipype.report.page import write_report  # Matplotlib is slow to import

            write_report(receipt, settings, job["prefixes"], tests.get("statistics"))
            return True

        write_logs(settings)
        Receipt(root, "report").obtain(fingerprint(job["key"], tests, settings.analysis()), write)
        return {"report_file": os.path.join(root, "report.html")}
