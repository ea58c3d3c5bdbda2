"""The steps of a fit in their order, for the estimator and for the graph, and the files that tell of it."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from dfnc_nipype.connectivity.base import Features
from dfnc_nipype.core.edges import edges_to_matrix
from dfnc_nipype.io import paths
from dfnc_nipype.io.files import Place
from dfnc_nipype.io.output_tables import write_matrix, write_table
from dfnc_nipype.states.base import CohortFrames, Diagnostics, Fit, StateModel, States, Summaries
from dfnc_nipype.states.centroids import Centroids
from dfnc_nipype.states.elbow import find_elbow
from dfnc_nipype.states.step_one import Budget, StepOne, Summary

_COLUMNS = {
    "k": "Number of clusters.",
    "sharpness": "The gain in log inertia at k, over the larger of the next two gains.",
    "max_order": "A smaller L for step 1.",
    "r": "Correlation between matched states; for max_order, the worst state's.",
    "r_distinctive": "Likewise, the cosine of the state's departure from the mean of the states.",
}


def summarise_batches(
    step_one: StepOne, cohort: CohortFrames, batches: Iterable[tuple[int, list[int]]]
) -> Iterator[Summary]:
    """Step 1 for some batches, each given as its number and its people."""
    for number, people in batches:
        yield step_one.summarise(cohort.runs(people), number, cohort.step, cohort.budget)


def needs_last_pass(model: StateModel, budget: Budget) -> bool:
    return model.refines and not budget.exhaustive


def find_states(
    model: StateModel, cohort: CohortFrames, n_threads: int, summaries: Summaries | None = None, finish: bool = True
) -> Fit:
    """Fit a model. The graph spreads the first and the last step over jobs: it brings ``summaries``, and finishes."""
    held: list[Summary] = []
    if summaries is None and (step_one := model.step_one):
        held += summarise_batches(step_one, cohort, enumerate(step_one.batches(cohort.n_people)))
    fit = model.fit(cohort, summaries or (lambda name: (getattr(one, name) for one in held)), n_threads)
    if finish and needs_last_pass(model, cohort.budget):
        states = Centroids(fit.states.centres)
        return fit._replace(states=states.settled([states.pass_over((run for _, run in cohort.runs()), cohort.step)]))
    return fit


def write_states(
    place: Place, states: States, diagnostics: Diagnostics, names: Sequence[str], features: Features
) -> None:
    """The states, and how they were chosen."""
    states.save(lambda name: place(paths.in_group(name)))
    if features.are_edges:
        text = f"{features.unit} with this region; 0 on the diagonal."
        for state, edges in enumerate(states.centres, 1):
            name = paths.in_group(f"state-{state}_relmat")
            write_matrix(place, name, edges_to_matrix(edges, 0), list(names), {}, text, labelled=True)
    if curve := diagnostics.inertia_curve:
        table = {"k": range(1, len(curve) + 1), "inertia": curve, "sharpness": find_elbow(np.array(curve)).sharpness}
        write_table(place, paths.in_group("elbow"), pd.DataFrame(table), _COLUMNS)
    if diagnostics.order:
        write_table(place, paths.in_group("max_order"), pd.DataFrame(diagnostics.order), _COLUMNS)
