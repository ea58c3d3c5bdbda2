"""Networks for regions that come without: communities of the cohort's static connectivity, and their names."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dfnc_nipype.core.edges import edges_to_matrix
from dfnc_nipype.io.model import Networks

MIN_REGIONS = 8  # fewer are not grouped
OTHER = "other"
N_STARTS = 5
_MAX_NETWORKS = 12
_LEAST_SHARE = 0.02  # of the regions, in one network
_NEIGHBOURS = (5, 20)
_NEEDLESS = re.compile(r"(?<![a-z0-9])(left|right|[lr]h?|gyrus)(?![a-z0-9])[\W_]*", re.IGNORECASE)
_NUMBER = re.compile(r"^\d+[\W_]+|([\W_]+\d+)+$|(?<=[a-z]{3})\d+$")  # but not that of V1

Row = Mapping[str, Any]


def complete_networks(
    nodes: Sequence[Row], named: bool, of_model: Sequence[str | None], static: np.ndarray, seed: int
) -> Networks | None:
    """Each region keeps its own network, or else takes the model's. The others are grouped among themselves.

    ``static`` is the cohort's mean, as edges. None if no region has a network, and they are too few to group.
    """
    own = [row["network"] if isinstance(row.get("network"), str) else "" for row in nodes]
    names = [given or lent or "" for given, lent in zip(own, of_model or own, strict=True)]
    lacking = [place for place, name in enumerate(names) if not name]
    if len(lacking) == len(nodes) < MIN_REGIONS:
        return None
    found = []
    if len(lacking) >= MIN_REGIONS:
        matrix = edges_to_matrix(static, 0)[np.ix_(lacking, lacking)]
        found = find_communities(matrix, seed)
        labels = _labels([nodes[place] for place in lacking]) if named else None
        for members, name in zip(found, _names(found, matrix, labels, names), strict=True):
            for member in members:
                names[lacking[member]] = name
    return Networks(
        names=[name or OTHER for name in names],
        n_from_model=own.count("") - len(lacking),
        n_grouped=len(lacking) if found else 0,
        n_communities=len(found),
        n_other=names.count(""),
    )


def n_neighbours(n_regions: int) -> int:
    """A tenth of the regions sets the scale of the usual resting networks, of which the graph then has 5 to 7."""
    return int(np.clip(n_regions // 10, *_NEIGHBOURS))


def find_communities(matrix: np.ndarray, seed: int) -> list[list[int]]:
    """Louvain's, in the graph that joins each region to those it correlates with most. The first region's is first."""
    import networkx as nx  # slow to import

    strongest = np.argsort(np.where(np.eye(len(matrix)), np.inf, -matrix), kind="stable")
    graph = nx.empty_graph(len(matrix))
    for region, others in enumerate(strongest[:, : n_neighbours(len(matrix))].tolist()):
        graph.add_weighted_edges_from((region, one, matrix[region, one]) for one in others if matrix[region, one] > 0)
    if not graph.number_of_edges():
        return [list(graph)]
    starts = (nx.community.louvain_communities(graph, seed=N_STARTS * seed + start) for start in range(N_STARTS))
    best = max(starts, key=lambda communities: nx.community.modularity(graph, communities))
    return _without_fragments([sorted(members) for members in best], matrix)


def _without_fragments(communities: list[list[int]], matrix: np.ndarray) -> list[list[int]]:
    """While they are too many or one is too small, the smallest joins the one that it correlates with most."""
    while True:
        communities.sort(key=lambda members: (-len(members), members[0]))
        if len(communities) <= _MAX_NETWORKS and len(communities[-1]) >= max(2, _LEAST_SHARE * len(matrix)):
            return sorted(communities)
        smallest = communities.pop()
        closeness = matrix[smallest].mean(axis=0)
        nearest = max(communities, key=lambda members: closeness[members].mean())
        nearest[:] = sorted(nearest + smallest)


def _labels(nodes: Sequence[Row]) -> list[str] | None:
    """Each region's label without its side and number; None if they are only numbered, as in ROI_1."""
    given = [str(row.get("parent") or row["name"]) for row in nodes]
    sideless = [_NEEDLESS.sub("", label).strip(" _-.") or label for label in given]
    if len({re.sub(r"[\W\d_]", "", label) for label in sideless}) == 1:
        return None
    stems = [_NUMBER.sub("", label) for label in sideless]
    commonest = Counter(stems).most_common(1)[0][1]
    # Where most share one stem, as Brodmann's areas do, the number is the name.
    return [
        stem if stem and 2 * commonest <= len(nodes) else label for stem, label in zip(stems, sideless, strict=True)
    ]


def _names(communities: list[list[int]], matrix: np.ndarray, labels: list[str] | None, taken: list[str]) -> list[str]:
    """After the one or two commonest labels. Among equals, those of the regions at the community's core come first."""
    names, used = [], {name.casefold() for name in taken}
    for number, members in enumerate(communities, 1):
        name = f"network_{number}"
        if labels:
            core_first = np.argsort(-matrix[np.ix_(members, members)].sum(axis=0), kind="stable")
            counts = Counter(labels[members[place]] for place in core_first).most_common(2)
            name = " + ".join(label for label, _ in counts[: 1 if 2 * counts[0][1] > len(members) else 2])
        stem, copy = name, 1
        while name.casefold() in used:
            copy += 1
            name = f"{stem} ({copy})"
        used.add(name.casefold())
        names.append(name)
    return names
