"""What each column of OUTPUT's tables means, for the sidecars."""

import re

from dfnc_nipype.ingestion.runs import RUN_ENTITIES

# A # stands for a state's number.
_COLUMNS = {
    **{name: f"The run's {name} entity." for name in RUN_ENTITIES.values()},
    "participant_id": "The participant.",
    "source": "The input file, relative to INPUT.",
    "reason": "Why it was left out.",
    # Regions
    "index": "The region's or label's value in its image; in nodes.tsv, its place in the matrices, from 1.",
    "name": "The region's or label's name.",
    "region": "The region's name.",
    "parent": "The atlas label that the region lies in.",
    "parent_index": "That label's value in the atlas.",
    "network": "The network that the region belongs to.",
    **{axis: f"The {axis} coordinate of the region's centre, or of a component's peak, in mm." for axis in "xyz"},
    "volume": "Size in cubic millimetres.",
    "outcome": "Whether the label was split, stayed whole or was left out, and why.",
    "n_regions": "The number of regions made of the label.",
    "silhouette": "Mean silhouette of the label's regions, among its principal components.",
    "kept_share": "Share of the label's voxels within the study's mask that belong to a region.",
    "coverage": "Share of the voxels that lie in the brain mask and carry a signal; over runs, the mean.",
    "min_coverage": "The lowest coverage in any run.",
    "n_runs_missing": "Runs in which the region is under --min-coverage, constant or missing.",
    "kept": "Whether the region is in the analysis.",
    # Runs
    "onset": "Start of the window's box, in seconds from the run's first volume.",
    "duration": "Length of the window's box, in seconds.",
    "state": "The state, from 1. For a window, n/a means that it was dropped.",
    "framewise_displacement": "Head movement since the previous volume, in mm.",
    "occupancy_#": "Fraction of the kept time spent in state {}.",
    "n_transitions": "Changes of state between adjacent kept windows.",
    "transitions_per_minute": "Changes of state per minute of adjacent kept windows.",
    "dwell_time_#": (
        "Mean length of a visit to state {}, in seconds, allowing for dropped windows; n/a if it is never visited."
    ),
    "transition_#_#": "Probability that a window in state {} is followed by one in state {}; n/a if there is none.",
    "distance_ratio": "Mean over windows of the summed distance to the other states over the distance to the own.",
    "inertia": "Mean squared distance from a window to its state; in elbow.tsv, from a point to its centre.",
    "n_windows": "Windows kept.",
    "n_dropped": "Windows dropped, for censoring or for a constant region.",
    "n_runs": "Runs used.",
    "n_volumes": "Volumes acquired.",
    "n_censored": "Volumes censored: for motion, or as dummy volumes, blank or frozen ones, or spikes.",
    "repetition_time": "Seconds between volumes.",
    "degrees_of_freedom": "Independent values left in a signal after filtering and regression.",
    "mean_fd": "Mean framewise displacement in mm; for a state, over its windows.",
    # States
    "k": "Number of clusters.",
    "sharpness": "The gain in log inertia at k, over the larger of the next two gains.",
    "max_order": "A smaller L for step 1.",
    "r": "Correlation between matched states; for max_order, the worst state's.",
    "r_distinctive": "Likewise, the cosine of the state's departure from the mean of the states.",
    "occupancy": "Fraction of all kept time spent in the state.",
    "n_people": "People who count here; for a state, those who visit it.",
    "top_participant": "The person with most time in the state.",
    "top_share": "That person's share of the state's time.",
    "split_half_r": "Correlation of the state between fits to two disjoint halves of the people.",
    "split_half_r_distinctive": "Likewise, the cosine of the state's departure from the mean of the states.",
    "motion_rho": "Spearman correlation, over people, of occupancy with mean framewise displacement.",
    "motion_p": "Its two-sided p value, uncorrected.",
    "n_visits": "Visits to the state, in all runs. A gap within a state does not end one.",
    "n_returns": "Those among them that are not their run's first.",
    "spike_share": "Share of the state's time in windows with a kept volume over 3 robust standard deviations.",
    "site": "The site; or without one, the block.",
    "top_site": "The site whose people have the highest mean occupancy.",
    "site_variance": "Share of the variance in people's occupancy that lies between sites.",
    "site_p": "Its p value, by a one-way analysis of variance, uncorrected.",
    "icc": "Intraclass correlation ICC(1) between a person's runs of one task, at one level of the contrast.",
    # Tests
    "measure": "What was tested.",
    "contrast": "The comparison, and so the sign of the effect.",
    "effect": "The adjusted effect, in effect_unit; n/a if it cannot be tested.",
    "effect_unit": "What the effect and its interval are measured in.",
    "effect_size_name": "What the effect size is.",
    "ci_low": "Lower end of the effect's 95% interval, uncorrected.",
    "ci_high": "Upper end of the effect's 95% interval, uncorrected.",
    "effect_size": "The standardised effect that effect_size_name names.",
    "n": "People in the test.",
    "p": "Uncorrected p value; for an edge, the larger of those with and without the move towards other states.",
    "p_corrected": "Permutation p value, corrected over all rows by max-T.",
    "q": "False discovery rate (Benjamini-Hochberg) over the edges of all states.",
    "region_a": "One end of the edge.",
    "region_b": "The other end of the edge.",
    "observed": "The value in the real cohort.",
    "surrogate_min": "The lowest value in any surrogate cohort.",
    "surrogate_mean": "The mean over surrogate cohorts.",
    "surrogate_max": "The highest value in any surrogate cohort.",
    "n_surrogates": "Number of surrogate cohorts.",
}

# The automatic covariates, and what each stands for.
COVARIATES = {
    "site": "site",
    "repetition_time": "TR",
    "scan_length": "scan length",
    "mean_fd": "head motion",
    "dropped_share": "censoring",
    "censored_share": "censoring",
}
_UNITS = {
    "occupancy": "fraction of the time",
    "dwell": "s",
    "transitions": "transitions per minute",
    "edge": "Fisher z",
}
_EFFECT_SIZES = {
    "difference": "Cohen's d",
    "paired": "Cohen's dz",
    "slope": "partial correlation",
    "levels": "Cohen's f",
}


def effect_names(measure: str, kind: str, contrast: str) -> tuple[str, str]:
    """The unit of the effect on a measure, and the name of its effect size, for a kind of contrast."""
    unit = _UNITS[measure.split("_")[0]]
    by_kind = {"slope": f"{unit} per unit of {contrast}", "levels": "partial eta squared"}
    return by_kind.get(kind, unit), _EFFECT_SIZES[kind]


def describe(column: str) -> str:
    return _COLUMNS[re.sub(r"\d+", "#", column)].format(*re.findall(r"\d+", column))
