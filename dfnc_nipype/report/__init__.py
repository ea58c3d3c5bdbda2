"""Figures, methods text and the page. Each plotting function returns a Matplotlib figure."""

from dfnc_nipype.report.brains import plot_connectomes, plot_regions
from dfnc_nipype.report.figures import plot_elbow, plot_measures, plot_sequences, plot_states
from dfnc_nipype.report.page import write_report

__all__ = [
    "plot_connectomes",
    "plot_elbow",
    "plot_measures",
    "plot_regions",
    "plot_sequences",
    "plot_states",
    "write_report",
]
