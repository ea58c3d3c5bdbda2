"""What the report says of the contrasts: findings, methods, and the groups of the figures."""

from collections.abc import Iterator

import pandas as pd

from dfnc_nipype.core import words
from dfnc_nipype.core.words import count, listing
from dfnc_nipype.io.model import Comparison, Contrast
from dfnc_nipype.io.output_tables import as_text
from dfnc_nipype.measures.kinds import Tested, in_words, tested_columns, tested_names
from dfnc_nipype.report.groups import level_name
from dfnc_nipype.results import Results
from dfnc_nipype.statistics.columns import COVARIATES

_LEVEL = 0.05
_MAX_EFFECTS = 12


def finding(contrast: Contrast, table: pd.DataFrame, n_states: int) -> str:
    """``table`` is ``statistics.tsv``."""
    clusters = f" of {count(contrast.n_clusters, 'cluster')}" if contrast.n_clusters else ""
    start = f"Test of {contrast.label}, in {contrast.n_people} people{clusters}:"
    if (causes := listing(contrast.inseparable)) and contrast.too_few:
        return (
            f"{start} they are too few to allow for {causes}, so nothing was tested. --no-adjust tests it regardless."
        )
    if causes:
        return (
            f"{start} {contrast.name} cannot be told apart from {causes} in these people, so nothing was tested."
            " Any difference could come from either. --no-adjust tests it regardless."
        )
    own = table[table["contrast"].isin(list(map(as_text, contrast.labels)))]
    return " ".join([start, *_measures(contrast, own, n_states), *_meaning(contrast), *_edges(contrast, n_states)])


def left_out(results: Results) -> Iterator[str]:
    """Warnings."""
    listed = results.table("statistics_excluded")["participant_id"].drop_duplicates()
    partly = listed.isin(results.table("statistics_values")["participant_id"])
    for people, what in ((listed[~partly], ""), (listed[partly], "some runs of ")):
        if len(people):
            who = count(len(people), "person", "people")
            yield f"The tests leave out {what}{who} with missing values: {listing(people)}."


def methods(results: Results) -> Iterator[str]:
    settings, tested = results.settings, [one for one in results.contrasts if not one.inseparable]
    for contrast in results.contrasts:
        name = f"{contrast.name}{f' {contrast.scope} people' if contrast.scope else ''}"
        if contrast.inseparable:
            why = "the people were too few to allow for" if contrast.too_few else "it could not be told apart from"
            yield f"The effect of {name} was not tested, as {why} {listing(contrast.inseparable)}."
            continue
        lower = ", with its lower terms," if len(contrast.variables) > 1 else ""
        rows = listing(["person", *contrast.rows_by]) + (" and a mean for each person" if contrast.within else "")
        adjusted = f", adjusted for {names}" if (names := covariates(contrast)) else ""
        yield (
            f"The effect of {name}{lower} on {listing(tested_names())} was tested by least squares, with a row for each"
            f" {rows}{adjusted}."
        )
        if contrast.averaged_over:
            yield f"It is the effect {_averaging(contrast)}."
        if len(contrast.labels) > 1:
            yield f"Its joint test was followed by {len(contrast.comparisons)} pairwise comparisons."
    if not tested:
        return
    if pooled := tested[0].pooled:
        yield f"{listing(f'{entity}s' for entity in pooled).capitalize()} were pooled."
    errors = "heteroscedasticity-robust (HC2) errors"
    if settings.clusters or tested[0].rows_by:
        errors = f"cluster-robust (CR2) errors by {settings.clusters or 'person'}"
    yield f"Wald statistics had {errors}, and Satterthwaite-type degrees of freedom."
    names_of_schemes = {
        "flip": "sign flips (a wild bootstrap)",
        "exchange": "Freedman-Lane permutations" + (f" within {settings.blocks}" if settings.blocks else ""),
        "redraw": "draws with replacement, rescaled to each group's variance",
    }
    if used := [name for scheme, name in names_of_schemes.items() if any(scheme in one.schemes for one in tested)]:
        largest = ", the largest p being taken" if len(used) > 1 else ""
        family = "measures, contrasts and comparisons" if len(tested) > 1 or tested[0].labels[1:] else "measures"
        yield (
            f"The residuals of each {settings.clusters or 'person'} were resampled up to {settings.permutations:,}"
            f" times by {listing(used)}{largest}, with max-T correction over all {family}."
        )
    if any(one.states_tested for one in tested):
        yield (
            "Each person's connectivity in a state was the mean of their windows with no other state within half a"
            " window. Its edges were tested in the same model by the F distribution, both as they were and without"
            " their move towards the other states. The larger p was taken, and the false discovery rate controlled over"
            f" all states{' and contrasts' if len(tested) > 1 else ''}."
        )


def covariates(contrast: Contrast) -> str:
    return listing(dict.fromkeys([*contrast.given, *map(COVARIATES.__getitem__, contrast.automatic)]), 40)


def _measures(contrast: Contrast, table: pd.DataFrame, n_states: int) -> Iterator[str]:
    tested_as, whole = tested_columns(n_states), table[table["contrast"] == as_text(contrast.label)]
    found, untested = table[table["p_corrected"] <= _LEVEL], whole["p_corrected"].isna()
    if untested.all():
        yield "no measure could be tested."
        return
    if found.empty:
        yield f"no measure shows an effect after correction (smallest corrected p = {table['p_corrected'].min():.2g})."
        # Five people have 2⁵ flips of sign, and six have at most 20 ways to form two groups.
        if (contrast.n_clusters or contrast.n_people) <= (6 if contrast.kind == "difference" else 5):
            units = "clusters" if contrast.n_clusters else "people"
            yield f"With so few {units}, p can hardly reach 0.05, whatever the effect."
    else:
        comparisons, effects = {as_text(one.label): one for one in contrast.comparisons}, []
        for row in found.itertuples():
            measure, p = tested_as[row.measure], f"corrected p = {row.p_corrected:.2g}"
            if comparison := comparisons.get(row.contrast):
                told = f", {_effect(row.effect, measure, contrast, comparison)} ({p})"
            else:
                told = f" (partial η² = {row.effect:.2f}, {p})"
            effects.append(in_words(row.measure, measure) + told)
        more = [f"and {len(effects) - _MAX_EFFECTS} more"] if len(effects) > _MAX_EFFECTS else []
        yield f"an effect on {'; '.join(effects[:_MAX_EFFECTS] + more)}."
    if untested.any():
        names = listing(in_words(column, tested_as[column]) for column in whole["measure"][untested])
        yield f"Not testable, as too few people have it or it does not vary: {names}."


def _effect(effect: float, measure: Tested, contrast: Contrast, comparison: Comparison) -> str:
    """Such as "114 s longer in B than in A"."""
    value = abs(measure.spoken_scale * effect)
    amount = f"{f'{value:,.0f}' if value >= 100 else f'{value:.3g}'} {measure.spoken_unit}"
    # An interaction is told as a change or a slope that differs between groups.
    sides = zip(contrast.variables, comparison.levels, strict=True)
    (outer, pair), *inner = sorted(sides, key=lambda side: (side[0].is_entity, not side[0].levels))
    where = (
        f"in {level_name(outer, pair[1])} than in {level_name(outer, pair[0])}" if pair else f"per unit of {outer.name}"
    )
    if not inner:
        return f"{amount} {measure.spoken_more if effect > 0 else measure.spoken_less} {where}"
    what = ", and in that the ".join(
        f"change from {level_name(one, own[0])} to {level_name(one, own[1])}"
        if own
        else f"change per unit of {one.name}"
        for one, own in reversed(inner)
    )
    what += "," if len(inner) > 1 else ""
    return f"whose {what} is {amount} more {'positive' if effect > 0 else 'negative'} {where}"


def _meaning(contrast: Contrast) -> Iterator[str]:
    if contrast.scope == "within":
        yield "This compares each person's sessions with one another."
    elif contrast.scope == "between":
        yield "This compares people by their means over sessions, and says nothing of change."
    if contrast.follows_sessions:
        yield "It goes so closely with the session that any effect of time or repetition is in it."
    if contrast.averaged_over:
        yield f"As its interaction is in the model, this is the effect {_averaging(contrast)}."
    for entity in contrast.pooled:
        yield f"The {entity}s are pooled, so the effect may differ between them."


def _averaging(contrast: Contrast) -> str:
    return listing(
        f"averaged with equal weights over the levels of {one.name}" if one.levels else f"at the mean of {one.name}"
        for one in contrast.averaged_over
    )


def _edges(contrast: Contrast, n_states: int) -> Iterator[str]:
    tested, with_people = contrast.states_tested, contrast.states_with_people
    if tested:
        verb = "differ" if len(contrast.variables) == 1 else "show the interaction"
        yield (
            f"Edges that {verb} within {words.states(tested)}, at a false discovery rate of 5%:"
            f" {contrast.n_edges_found:,}."
        )
    if others := words.states(state for state in range(1, n_states + 1) if state not in with_people):
        where = f" in more than one {listing(contrast.rows_by, last='or')}" if contrast.within else ""
        yield f"The edges of {others} are not testable, as too few people settle there{where} for this design."
    if others := words.states(state for state in with_people if state not in tested):
        yield (
            f"The edges of {others} are not testable: with no more edges than other states, any difference could be a"
            " blend of states."
        )
