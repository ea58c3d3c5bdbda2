"""What the columns of the tests and the checks mean."""

from dfnc_nipype.io.model import Question

COLUMNS = {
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
    "measure": "What was tested.",
    "contrast": "The term as it was given; then the comparison, and so the sign of the effect.",
    "level": "The row's value of the term's first column. A changing score is its mean, or the departure from that.",
    "level_#": "Likewise, of the interaction's column {}.",
    "effect": "The adjusted effect, in effect_unit; n/a if it cannot be tested.",
    "effect_unit": "What the effect and its interval are measured in.",
    "effect_size_name": "What the effect size is.",
    "ci_low": "Lower end of the effect's 95% interval, uncorrected.",
    "ci_high": "Upper end of the effect's 95% interval, uncorrected.",
    "effect_size": "The standardised effect that effect_size_name names.",
    "n": "People in the test.",
    "statistic": "The robust Wald statistic: t, or F where dof_numerator is over 1.",
    "dof_numerator": "Coefficients that are tested together.",
    "dof": "Degrees of freedom of t, or of F's denominator. p comes from resampling, not from them.",
    "p": "Uncorrected p value; within a state, the larger of those with and without the move towards other states.",
    "p_corrected": "Resampled p value, corrected over all rows by max-T; for a component, by the largest one.",
    "effect_given_static": "The effect with static connectivity along the directions between the states allowed for.",
    "p_given_static": "Its uncorrected p value.",
    "p_corrected_given_static": "Its p value, corrected over all rows by max-T.",
    "from_state": "The state of a window.",
    "to_state": "The state of the next window.",
    "network_a": "The network of one end of the edges that were averaged.",
    "network_b": "The network of their other end.",
    "component": "Connected edges that pass the threshold, numbered by size within the contrast and state; else n/a.",
    "sign": "That of the effect on the component's edges, 1 or -1; n/a for a test of several coefficients.",
    "n_edges": "Edges in the component, which is its size.",
    "n_regions": "Regions that its edges join.",
    "q": "False discovery rate (Benjamini-Hochberg) over the edges of all states and contrasts.",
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
    "session": "session",
}


def effect_names(unit: str, question: Question, is_pairwise: bool = False) -> tuple[str, str]:
    """The unit of the effect on a measure in ``unit``, and the name of its effect size."""
    if question.kind == "levels" and not is_pairwise:
        return "partial eta squared", "Cohen's f"
    if numbers := [variable.name for variable in question.variables if not variable.levels]:
        return " per unit of ".join([unit, *numbers]), "partial correlation"
    if not question.within:
        return unit, "Cohen's d"
    return unit, "Cohen's dz" if len(question.variables) == 1 else "Cohen's d of the change"


def noted(notes: list[str]) -> dict[str, list[str]]:
    """For a sidecar: how the participants table was read, if there is anything to tell. The report lists it."""
    return {"Notes": notes} if notes else {}
