"""The settings that decide how signals are cleaned."""

from dataclasses import dataclass

from dfnc_nipype.errors import InputError


@dataclass(frozen=True, kw_only=True)
class CleaningOptions:
    denoise: str
    fd_thresh: float
    spike_thresh: float
    dummy_scans: int | None
    min_time: float
    high_pass: float
    low_pass: float

    def __post_init__(self) -> None:
        if 0 < self.low_pass <= self.high_pass:
            raise InputError(
                f"The high-pass ({self.high_pass:.3g} Hz) is not below the low-pass ({self.low_pass:g} Hz). "
                "Change --high-pass or --low-pass. By default the high-pass is 1 / window, with the window in seconds."
            )
