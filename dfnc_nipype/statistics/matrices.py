"""From columns of values to the columns of a design matrix."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import combinations, product

import numpy as np
import pandas as pd

from dfnc_nipype.statistics.projection import group_means

_MAX_PAIRS = 28  # as of eight levels

Keys = tuple[str, ...]
Pair = tuple[int, int] | None  # the places of an earlier and a later level; none for a number


def with_lower_terms(terms: Iterable[Keys]) -> list[Keys]:
    """Each term once. Those that were given keep their order of columns."""
    found = {frozenset(term): term for term in terms}
    for term in list(found.values()):
        for lower in (one for size in range(1, len(term)) for one in combinations(term, size)):
            found.setdefault(frozenset(lower), lower)
    return sorted(found.values(), key=len)


def term_columns(values: pd.DataFrame, terms: Iterable[Keys]) -> dict[Keys, np.ndarray]:
    """Rows × columns for the terms and their lower terms. In an interaction, the first one's columns change fastest.

    A level's coefficient is its difference from the first. Codes sum to zero over the levels, and numbers over the
    rows, so a lower term is the effect averaged over the levels, or at the mean, of what it interacts with.
    """
    from formulaic import Formula  # slow to import

    # A formula is code, so it gets no user's text: only names and levels that are made here.
    terms, data, factors, codings = with_lower_terms(terms), {}, {}, {}
    for number, key in enumerate(dict.fromkeys(key for term in terms for key in term)):
        name = factors[key] = f"x{number}"
        if values[key].dtype.kind == "f":
            data[name] = values[key] - values[key].mean()
        elif (n_levels := len(values[key].cat.categories)) == 1:
            data[name] = pd.Series(0.0, values.index)
        else:
            data[name], factors[key] = values[key].cat.codes, f"C({name}, {name}_coding)"
            codings[f"{name}_coding"] = np.eye(n_levels)[:, 1:] - 1 / n_levels
    formula = Formula(" + ".join(["1", *(":".join(map(factors.__getitem__, term)) for term in terms)]))
    matrix = formula.get_model_matrix(pd.DataFrame(data), context=codings, output="numpy")
    _, *stretches = matrix.model_spec.term_slices.values()
    return {term: np.asarray(matrix, float)[:, own] for term, own in zip(terms, stretches, strict=True)}


def pairwise(n_levels: Sequence[int]) -> tuple[list[tuple[Pair, ...]], np.ndarray]:
    """A term's comparisons, with a pair of levels for each of its columns; and their weights on its coefficients.

    A number has no levels. Where all pairs would be too many, each level is compared with the first alone.
    """
    pairs: list[list[Pair]] = [list(combinations(range(n), 2)) or [None] for n in n_levels]
    if np.prod(list(map(len, pairs))) > _MAX_PAIRS:
        pairs = [[pair for pair in own if pair is None or pair[0] == 0] for own in pairs]

    def weights(pair: Pair, n: int) -> np.ndarray:
        return np.ones(1) if pair is None else (np.eye(n)[pair[1]] - np.eye(n)[pair[0]])[1:]

    chosen = list(product(*pairs))
    return chosen, np.array([reduce(np.kron, list(map(weights, one, n_levels))[::-1]) for one in chosen])


def person_means(columns: np.ndarray, people: np.ndarray) -> np.ndarray:
    return group_means(columns.T, people).T


def between_and_within(columns: np.ndarray, people: np.ndarray) -> list[np.ndarray]:
    """Each person's mean, and the departures from it. A part that is only rounding error is zero."""
    means, least = person_means(columns, people), 1e-9 * np.abs(columns).max(axis=0)
    return [part * (np.abs(part).max(axis=0) > least) for part in (means, columns - means)]


def crossed(traits: np.ndarray, along: np.ndarray, people: np.ndarray) -> np.ndarray:
    """What lets a change ``along`` some columns depend on people's traits, and leaves it that of the average person."""
    traits = traits[:, np.ptp(traits, axis=0) > 1e-9 * np.abs(traits).max(axis=0)]
    centred = traits - traits[np.unique(people, return_index=True)[1]].mean(axis=0)
    return (centred[:, :, None] * along[:, None]).reshape(len(people), -1)
