"""The tests of transitions, networks, components and static connectivity."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
from scipy import stats

from tests.audit.states import measures
from tests.audit.statistics import N_DRAWS, RESAMPLED, Model, edge_table, edge_values, max_t_table, response

PERMUTATIONS = {"Permutations": 10_000}


def check_connectivity(ledger, by_level, design, label, size_name, per=""):
    nodes, k = ledger.read("group/nodes.tsv"), len(by_level[0][0][0].centres)
    named = {"contrast": label, "effect_unit": "Fisher z" + per, "effect_size_name": size_name}
    steps = pd.DataFrame(itertools.product(range(1, k + 1), repeat=2), columns=["from_state", "to_state"])
    values = response(by_level, lambda own: [measures(own)[f"transition_{i}_{j}"] for i, j in steps.to_numpy()])
    table = steps.assign(**max_t_table(design, values, per), **named)
    table["effect_unit"] = "probability per window" + per
    ledger.table("group/transition_statistics", table, PERMUTATIONS, 1e-4, **RESAMPLED)

    for prefix, states in (("", range(k)), ("static_", [None])):
        by_state = [edge_values(by_level, state) for state in states]
        edges = edge_table(by_state, design, nodes["name"].tolist())
        edges["component"], components = _components(by_state, design, edges, len(by_level))
        tables = {
            "edge": (edges.assign(contrast=label, effect_unit="Fisher z" + per), {}, {"p": 5e-3, "q": 1e-2}),
            "component": (
                components.assign(contrast=label),
                PERMUTATIONS | {"Threshold": 3, "TooLarge": False},
                {"p_corrected": 0.03},
            ),
            "network": (
                _networks(by_state, design, nodes["network"], per).assign(**named),
                PERMUTATIONS,
                RESAMPLED | {"statistic": 0.01, "effect_size": 0.01},
            ),
        }
        for name, (table, about, tolerances) in tables.items():
            table = table.drop(columns="state") if prefix else table
            ledger.table(f"group/{prefix}{name}_statistics", table, about, 2e-4, **tolerances)


def _networks(by_state, design, networks, per):
    ends = [{networks[i], networks[j]} for i, j in itertools.combinations(range(len(networks)), 2)]
    labels, means, least = [], [], []
    for state, (values, directions) in enumerate(by_state, 1):
        rows = ~np.isnan(values[:, 0])
        model, blends = Model(design[rows]), values[rows] @ directions @ directions.T
        for pair in itertools.combinations_with_replacement(networks.unique(), 2):
            if any(own := [one == set(pair) for one in ends]):
                labels.append((state, *pair))
                means.append(values[:, own].mean(axis=1))
                unblended = (values[rows] - blends)[:, own].mean(axis=1)
                agrees = (model.weights @ unblended) * (model.weights @ means[-1][rows]) > 0
                least.append(model.p(unblended, np.mean((0.5 * model.weights @ blends) ** 2)) if agrees else 1)
    table = max_t_table(design, np.transpose(means), per, least)
    return pd.DataFrame(labels, columns=["state", "network_a", "network_b"]).assign(**table)


def _components(by_state, design, edges, n_levels):
    """Each edge's component, and their table. The first draw of a scheme is the observed one."""
    rng = np.random.default_rng(0)
    flips = np.vstack([np.ones(len(design)), rng.choice([-1, 1], (N_DRAWS, len(design)))])
    ranks = np.vstack([np.arange(len(design)), rng.random((N_DRAWS, len(design)))])
    of_edges, found, nulls = pd.Series(np.nan, edges.index), [], np.zeros((3 - n_levels, N_DRAWS))
    for state, (values, directions) in enumerate(by_state, 1):
        rows, own = ~np.isnan(values[:, 0]), edges[edges["state"] == state]
        model, maker = Model(design[rows]), np.eye(rows.sum()) - design[rows, 1:] @ np.linalg.pinv(design[rows, 1:])
        left, ends = maker @ values[rows], list(zip(own["region_a"], own["region_b"], own.index, strict=True))
        schemes = flips[:, rows] * model.weights, model.weights[ranks[:, rows].argsort(axis=1)]
        for null, terms in zip(nulls, schemes, strict=False):
            squares = (terms @ left) ** 2 / (terms**2 @ left**2)
            squares *= (model.weights**2 @ np.diag(maker) / ((terms @ maker) ** 2).sum(axis=1))[:, None]
            signs = np.sign(terms @ left) * (squares / (model.dof + 1) > 9 / (9 + model.dof))
            largest = [max((len(one[1]) for one in _connected(draw, ends)), default=0) for draw in signs[1:]]
            np.maximum(null, largest, out=null)
        agrees = np.sign(own["effect"] - directions @ directions.T @ own["effect"]) == signs[0]
        observed = _connected(signs[0] * (agrees & (own["p"] < 2 * stats.t.sf(3, model.dof))).to_numpy(), ends)
        for number, (sign, links, n_regions) in enumerate(sorted(observed, key=lambda c: (-len(c[1]), min(c[1]))), 1):
            of_edges[links] = number
            found.append((state, number, sign, len(links), n_regions))
    table = pd.DataFrame(found, columns=["state", "component", "sign", "n_edges", "n_regions"])
    return of_edges, table.assign(p_corrected=[(nulls >= size).mean(axis=1).max() for size in table["n_edges"]])


def _connected(signs, ends):
    for sign in set(signs) - {0}:
        graph = nx.Graph([(a, b, {"row": row}) for a, b, row in itertools.compress(ends, signs == sign)])
        for regions in nx.connected_components(graph):
            yield sign, [row for _, _, row in graph.edges(regions, "row")], len(regions)


def findings(ledger, label, higher):
    """``higher`` are the later level and the earlier one, in words."""

    def verdict(name, title):
        table = ledger.read(f"group/{name}_statistics.tsv").sort_values("p_corrected", kind="stable")
        found = [told(row) for row in table[table["p_corrected"] <= 0.05].itertuples()]
        if table.empty:
            return f"{title}: no edge passes the threshold."
        if not found:
            return f"{title}: no effect (smallest corrected p = {table['p_corrected'].min():.2g})."
        return f"{title}: {'; '.join(found[:4] + [f'and {len(found) - 4} more'] * (len(found) > 4))}."

    def told(row):
        later, earlier = higher
        p, state = f"(corrected p = {row.p_corrected:.2g})", f" in state {row.state}" if "state" in row._fields else ""
        if "sign" in row._fields:
            first, second = higher if row.sign > 0 else higher[::-1]
            return f"{row.n_edges} edges among {row.n_regions} regions{state}, higher in {first} than in {second} {p}"
        end = f"{'higher' if row.effect > 0 else 'lower'} in {later} than in {earlier} {p}"
        if "to_state" in row._fields:
            step = "staying in" if row.from_state == row.to_state else f"going from state {row.from_state} to"
            size = f"{100 * abs(row.effect):.3g} percentage points"
            return f"the chance of {step} state {row.to_state} at each window, {size} {end}"
        where = "within" if row.network_a == row.network_b else f"between {row.network_a} and"
        return f"connectivity {where} {row.network_b}{state}, {abs(row.effect):.3g} Fisher z {end}"

    tests, n_edges = (
        ledger.read("group/statistics.tsv"),
        (ledger.read("group/static_edge_statistics.tsv").q < 0.05).sum(),
    )
    given = (
        "With static connectivity allowed for, no measure shows an effect (smallest corrected p ="
        f" {tests['p_corrected_given_static'].min():.2g}). So these data do not show that the dynamics add to it."
    )
    if lost := [
        f"occupancy of state {row.measure[-1]}, {100 * abs(row.effect_given_static):.3g} percentage points"
        f" {'higher' if row.effect_given_static > 0 else 'lower'} in {higher[0]} than in {higher[1]} (corrected p ="
        f" {row.p_corrected_given_static:.2g})"
        for row in tests[tests["p_corrected"] <= 0.05].itertuples()
    ]:
        given += (
            f" What is left of effects that are no longer significant: {'; '.join(lost)}. A real difference in the time"
            " spent in states changes static connectivity too, so this does not show which is the cause."
        )
    return [
        f"Further tests of {label}, each corrected by itself. {verdict('network', 'Network means within states')}"
        f" {verdict('component', 'Connected sets of edges within states')}"
        f" {verdict('transition', 'Transition probabilities')}",
        f"Static connectivity, in the same test of {label}. {verdict('static_network', 'Network means')}"
        f" {verdict('static_component', 'Connected sets of edges')} Edges at a false discovery rate of 5%: {n_edges}."
        f" {given}",
    ]


METHODS = (
    "Transition probabilities were tested as the measures were, as a family of their own {0}. The mean connectivity"
    " within and between networks in each state was tested with the edges' allowance for other states, and max-T"
    " correction over all states {0}. For the network-based statistic (Zalesky et al. 2010), an edge had to pass t = 3"
    " in its own test and in a robust score test. Components of one sign were ranked by their number of edges among the"
    " largest, over all states and contrasts, under standardised sign flips of the scores and, where small or"
    " unequal groups were compared, permutations {0}. Static connectivity was"
    " tested in the same model, with a correction for each of its edges, its network means {0} and its components {0}."
    " The measures were tested again with further covariates: the places of static connectivity along the directions"
    " between the states {0}."
).format("(up to 10,000 resamples)")
