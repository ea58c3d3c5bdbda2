"""The two-step paper's results, on the 300 real runs."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from benchmarks.inputs import DATA, ROOT, SCRATCH, hcp_files
from benchmarks.measure import command, publish
from benchmarks.states import HCP, our_centres
from dfnc_nipype.core.agreement import match_states, row_correlations
from dfnc_nipype.report.style import colours

ORDERS = (2, 3, 4, 6, 8, 10)
BATCH_SIZES = (1, 3, 9, 30, 75)
THREE_PERCENT = 9


class Fit(NamedTuple):
    seconds: float
    centres: np.ndarray
    metrics: pd.DataFrame
    elbow: int


def fit(*flags):
    seconds = command(DATA / "hcp-icn", "group", *HCP, *flags).seconds
    elbow = (
        pd.read_csv(SCRATCH / "output/group/elbow.tsv", sep="\t").set_index("k")["sharpness"].idxmax()
        if (SCRATCH / "output/group/elbow.tsv").exists()
        else 0
    )
    return Fit(seconds, our_centres(), pd.read_csv(SCRATCH / "output/group/metrics.tsv", sep="\t"), elbow)


def two_step(order=6, batch_size=THREE_PERCENT, *flags):
    return fit("--no-refine", "--n-states", 2, "--max-order", order, "--batch-size", batch_size, *flags)


def similarity(a, b):
    return row_correlations(a.centres, b.centres[match_states(a.centres, b.centres)]).min()


def paper():
    conventional, refined = fit("--clustering", "conventional"), fit()
    by_size = {size: two_step(6, size) for size in BATCH_SIZES}
    plain = by_size[THREE_PERCENT]
    by_order = {order: plain if order == 6 else two_step(order) for order in ORDERS}
    sets = [("--participant-label", *(path.stem for path in hcp_files()[start::4])) for start in range(4)]
    pairs = [
        (fit("--clustering", "conventional", "--n-states", 2, *people), two_step(6, 2, *people)) for people in sets
    ]
    between = [similarity(a[1], b[1]) for a, b in itertools.combinations(pairs, 2)]

    def span(values):
        return f"{min(values):.4f} to {max(values):.4f}"

    def agreement(column, other):
        return f"{conventional.metrics[column].corr(other.metrics[column]):.4f}"

    def ratio(other):
        ours, theirs = other.metrics["distance_ratio"], conventional.metrics["distance_ratio"]
        return (
            f"{ours.mean() / theirs.mean() - 1:+.2%}; p = {stats.ttest_ind(ours, theirs).pvalue:.2g} (paired:"
            f" {stats.ttest_rel(ours, theirs).pvalue:.1g})"
        )

    rows = [
        ("K at the elbow: conventional; two-step", "2; 2", f"{conventional.elbow}; {plain.elbow}", f"{refined.elbow}"),
        (
            "Worst state's r with conventional, L ≥ 6",
            "over 0.99",
            span([similarity(conventional, by_order[order]) for order in ORDERS[3:]]),
            f"{similarity(conventional, refined):.4f}",
        ),
        (
            "The same, L = 2 to 4",
            "lower",
            span([similarity(conventional, by_order[order]) for order in ORDERS[:3]]),
            "",
        ),
        (
            "The same, over batch sizes",
            "over 0.98",
            span([similarity(conventional, one) for one in by_size.values()]),
            "",
        ),
        (
            "Fastest batch size",
            "1 person",
            f"{min(by_size, key=lambda size: by_size[size].seconds)} (of {', '.join(map(str, BATCH_SIZES))})",
            "",
        ),
        (
            "Speed against `--clustering conventional`",
            "25×",
            f"{conventional.seconds / min(one.seconds for one in by_size.values()):.0f}×",
            f"{conventional.seconds / refined.seconds:.0f}×",
        ),
        (
            "Occupancy, r with conventional",
            "over 0.989",
            agreement("occupancy_1", plain),
            agreement("occupancy_1", refined),
        ),
        (
            "Transitions, r with conventional",
            "over 0.989",
            agreement("n_transitions", plain),
            agreement("n_transitions", refined),
        ),
        ("Distance ratio against conventional", "higher; p < 0.001", ratio(plain), ratio(refined)),
        (
            "r with conventional in four sets",
            "over 0.99 (sessions)",
            span([similarity(*pair) for pair in pairs]) + " (75 people each)",
            "",
        ),
        ("r between the sets' states", "said to replicate", span(between), ""),
    ]
    publish("paper", ("Result", "The paper", "`--no-refine`", "Default"), rows)
    draw(conventional, plain, by_order, by_size)


def draw(conventional, plain, by_order, by_size):
    figure, (blue, orange) = Figure((11, 6.2), layout="constrained"), colours(2)
    panels = figure.subplots(2, 3).ravel()
    for axes, fits, label, claimed in (
        (panels[0], by_order, "L", 0.99),
        (panels[1], by_size, "People in a batch", 0.98),
    ):
        axes.plot(
            list(map(str, fits)),
            [similarity(conventional, one) for one in fits.values()],
            "o-",
            color=blue,
            label="here",
        )
        axes.axhline(claimed, color=orange, label="the paper's lower bound")
        axes.set(xlabel=label, ylabel="Worst state's r with conventional")
        axes.legend(frameon=False)
    bars = panels[2].bar(
        [*map(str, by_size), "all"], [one.seconds for one in [*by_size.values(), conventional]], color=blue
    )
    panels[2].bar_label(bars, fmt="%.0f")
    panels[2].set(xlabel="People in a batch (all: conventional)", ylabel="Seconds for the whole command")
    for axes, column in zip(panels[3:], ("occupancy_1", "n_transitions", "distance_ratio"), strict=True):
        axes.plot(conventional.metrics[column], plain.metrics[column], ".", color=blue, alpha=0.5)
        axes.axline((conventional.metrics[column].mean(),) * 2, slope=1, color="k", linewidth=0.5)
        axes.set(xlabel="Conventional", ylabel="Two-step", title=column)
    figure.savefig(ROOT / "docs/images/paper.png", dpi=90)
