"""What is summed over the cohort: its networks, its mean window, and where its variance lies."""

import itertools

import numpy as np
import pandas as pd
from scipy.spatial.distance import squareform
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from tests.audit.states import by_person, pooled, static


def networks(sequences):
    """The partition of ten regions with the highest modularity, among all with up to four parts."""
    matrix = squareform(np.mean([static(own) for own in by_person(sequences).values()], axis=0))
    near = matrix >= np.sort(matrix - 9 * np.eye(10), axis=1)[:, [-5]]
    graph = np.where((near | near.T) & (matrix > 0), matrix, 0)
    gains = graph - np.outer(graph.sum(axis=0), graph.sum(axis=0)) / graph.sum()
    partitions = np.array([(0, *others) for others in itertools.product(range(4), repeat=9)], np.int8)
    best = partitions[np.einsum("pij,ij->p", partitions[:, :, None] == partitions[:, None], gains).argmax()]
    return [f"network_{code + 1}" for code in pd.factorize(best)[0]]


def check_dynamics(ledger, sequences):
    people, centres = list(by_person(sequences).values()), sequences[0].centres

    def scatter(groups):
        """About each group's own mean."""
        return sum(w @ ((x - np.average(x, 0, w)) ** 2).sum(axis=1) for x, w in map(pooled, groups))

    def n_in_one_state(groups):
        return sum(len({state for one in own for state in one.states[one.kept]}) == 1 for own in groups)

    runs = [[one] for one in sequences]
    total, within_people, within_runs = map(scatter, ([sequences], people, runs))
    row = {
        "variance_between_people": 1 - within_people / total,
        "variance_between_runs": (within_people - within_runs) / total,
        "variance_within_runs": within_runs / total,
        "n_people": len(people),
        "n_people_in_one_state": n_in_one_state(people),
        "n_runs": len(runs),
        "n_runs_in_one_state": n_in_one_state(runs),
    }
    squares = ((np.array(list(map(static, people)))[:, None] - centres) ** 2).sum(axis=2)
    for state in range(len(centres)):
        occupancy = ledger.read("group/participant_metrics.tsv")[f"occupancy_{state + 1}"]
        predicted = cross_val_predict(LinearRegression(), np.diff(squares), occupancy, cv=LeaveOneOut())
        row[f"static_r2_{state + 1}"] = r2_score(occupancy, predicted)
    ledger.table("group/dynamics", [row], atol=1e-4)
    means = [np.average(windows, 0, weights) for windows, weights in map(pooled, people)]
    ledger.array("group/reference_mean.npy", np.mean(means, axis=0), 1e-4)


def findings(ledger):
    """Of two states and ten regions."""
    row, n_networks = next(ledger.read("group/dynamics.tsv").itertuples()), _n_networks(ledger)
    between, still = "", ""
    if row.n_runs > row.n_people:
        between = f", {row.variance_between_runs:.0%} between a person's runs"
        still = f"; runs without a change: {row.n_runs_in_one_state} of {row.n_runs}"
    caution = " So a difference in occupancy is no evidence in itself of a difference in dynamics."
    return [
        f"Of the windows' variance, {row.variance_between_people:.0%} lies between people{between} and"
        f" {row.variance_within_runs:.0%} within runs. People who never change state: {row.n_people_in_one_state} of"
        f" {row.n_people}{still}. Static connectivity alone predicts {max(row.static_r2_1, 0):.0%} of the variance in"
        f" people's occupancy, each left out of the fit.{caution if row.static_r2_1 >= 0.5 else ''}",
        f"10 regions came without a network, and were grouped into {n_networks} networks by this cohort's static"
        " connectivity. These are no atlas's networks: group/nodes.tsv lists them, and --nodes gives your own.",
    ]


def methods(ledger):
    return (
        f"The regions were grouped into {_n_networks(ledger)} networks: communities of the cohort's mean static"
        " connectivity, in the graph of each region's 5 strongest positive edges (the best of 5 runs of the Louvain"
        " method; Blondel et al. 2008)."
    )


def _n_networks(ledger):
    return ledger.read("group/nodes.tsv")["network"].nunique()
