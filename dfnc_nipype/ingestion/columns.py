"""Which columns are regions, and which of the regions the rows of --nodes mean."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain

from dfnc_nipype.errors import InputError, suggest
from dfnc_nipype.ingestion.runs import Layout
from dfnc_nipype.io.matrices import MAX_REGIONS
from dfnc_nipype.io.node_tables import Row, read_nodes
from dfnc_nipype.io.tables import column_key

_NUISANCE = re.compile(
    r"""((mean|avg)_?)?
    (glob(al)?_?(sig(nal)?|mean)?|gsr?|(whole_?)?brain(_?mask)?
    |wm|white_?matter|gm|gr[ae]y_?matter|csf|csf_?wm|wm_?csf|(wm|csf)_?\d+
    |vent|\w*ventricles?|\w*_white_matter|fd(_(power|jenkinson|mm))?|framewise_?displacement
    |(std_?)?dvars|rmsd|(trans|rot)_?[xyz]|motion(_?outlier)?_?\d*|realignment|scrubbing
    |[atcw]_?comp_?cor_?\d+|cosine_?\d+|non_steady_state_outlier\d+|qc_\w+|effect_of_\w+|constant|intercept|(linear_?)?trend
    |time(_?(m?s|secs?|seconds|point|stamp))?|seconds|tr|volume|frame|index|(subject|participant)(_?id)?|session|run)
    (_?(signal|mean))?(_derivative1)?(_power2)?""",
    re.VERBOSE,
)
_BACKGROUND = ("background", "unknown", "")


def is_nuisance(heading: str) -> bool:
    """Whether a heading names a global or tissue signal, motion, or time."""
    return _NUISANCE.fullmatch(column_key(heading)) is not None


def numbered_regions(count: int) -> tuple[str, ...]:
    return tuple(f"region_{number}" for number in range(1, count + 1))


def first_of_count(headings: Sequence[str]) -> int | None:
    """0 or 1, if the headings are all the numbers from there on, in any order."""
    if not all(map(str.isdecimal, headings)):
        return None
    numbers = sorted(map(int, headings))
    return next((first for first in (0, 1) if numbers == list(range(first, first + len(numbers)))), None)


def choose_columns(layout: Layout, nodes: str | None) -> Layout:
    """With only the columns that --nodes lists; or without it, all that are regions."""
    everything = range(len(layout.columns))
    if nodes and layout.columns:
        kept = set(match_nodes(nodes, layout.columns, layout.headings))
    else:
        kept = {place for place in everything if not (layout.named and is_nuisance(layout.columns[place]))}
    if len(kept) > MAX_REGIONS:
        raise InputError(
            f"The signals' {len(kept):,} regions are over the limit of {MAX_REGIONS:,}. Use a coarser atlas, choose"
            " some by --nodes, or check --time-axis."
        )
    return replace(layout, dropped=tuple(place for place in everything if place not in kept))


def match_nodes(path: str, names: Sequence[str], headings: Sequence[str]) -> dict[int, Row]:
    """The rows of --nodes in their order, under the places of their regions.

    ``names`` are the regions' own, and ``headings`` those that their files give, if any.
    """
    rows = [row for row in read_nodes(path) if not _is_background(row)]
    regions = [place for place, heading in enumerate(headings or names) if not (headings and is_nuisance(heading))]
    by_place = all("column" in row for row in rows)
    places = None if by_place else _by_name(path, rows, names, headings, regions)
    if places is not None:  # the region keeps its own spelling
        rows = [row if place is None else row | {"name": names[place]} for place, row in zip(places, rows, strict=True)]
    elif by_place:
        places = _by_number(path, [row["column"] for row in rows], {place + 1: place for place in range(len(names))})
    elif all("index" in row for row in rows):
        places = _by_index(path, [row["index"] for row in rows], headings, regions)
    elif headings and not _heading_numbers(headings, regions) and any("name" in row for row in rows):
        raise InputError(
            f"{path}: none of its names is a heading of the signals, such as {headings[regions[0]]}. Use those; or, to"
            " rename the regions, give their places from 1 in a column called column."
        )
    elif len(rows) in (len(regions), len(names)):
        places = list(regions if len(rows) == len(regions) else range(len(names)))
    else:
        raise InputError(
            f"{path}: has {len(rows)} rows for {len(regions)} regions, and none has a name such as {names[0]}. Give a"
            " row for each in their order; or choose some by name, or by a column called index, which counts from 1."
        )
    if twice := [place for place, count in Counter(places).items() if place is not None and count > 1]:
        raise InputError(f"{path}: lists the region {names[twice[0]]} twice. Keep one row for it.")
    if len(set(places) - {None}) < 2:
        raise InputError(f"{path}: lists one region, and connectivity needs two. Add more.")
    return {
        place: {key: value for key, value in row.items() if key not in ("index", "column")}
        for place, row in zip(places, rows, strict=True)
        if place is not None
    }


def _is_background(row: Row) -> bool:
    return row.get("index") == 0 and "name" in row and column_key(row["name"]) in _BACKGROUND


def _by_name(
    path: str, rows: list[Row], names: Sequence[str], headings: Sequence[str], regions: list[int]
) -> list[int | None] | None:
    """None if the table's names are not the regions'. A table of all regions may list others too."""
    listed = [row.get("name", "") for row in rows]
    if listed == list(names):
        return list(range(len(names)))
    # Programs turn punctuation into their own, and CONN puts the atlas before the name.
    spellings = (str, str.casefold, column_key, lambda name: column_key(name.partition(".")[2] or name))
    attempts = (_places_of(listed, [names, headings], spell) for spell in spellings)
    found = max(attempts, key=lambda attempt: sum(map(bool, attempt)))
    if not any(found):
        return None
    if twice := [name for name, own in zip(listed, found, strict=True) if len(own) > 1]:
        raise InputError(f"{path}: several regions are called {twice[0]}. Give their places in a column called column.")
    places = [min(own, default=None) for own in found]
    if None in places and not set(regions) <= set(places):
        name = listed[places.index(None)]
        raise InputError(f"{path}: no region is called {name!r}.{suggest(name, names)} Correct or remove that row.")
    return places


def _places_of(listed: list[str], known: list[Sequence[str]], spell: Callable[[str], str]) -> list[set[int]]:
    places: dict[str, set[int]] = {}
    for place, name in chain(*map(enumerate, known)):
        places.setdefault(spell(name), set()).add(place)
    return [places.get(spell(name), set()) for name in listed]


def _by_index(path: str, indices: list[int], headings: Sequence[str], regions: list[int]) -> list[int | None]:
    """The index is the number in the heading, as in 2001 or IC12; without one, it is the region's place."""
    numbers, listed = _heading_numbers(headings, regions), set(indices)
    is_whole = len(indices) == len(regions)
    if 0 in numbers and 0 not in listed:
        if max(numbers) + 1 not in listed:
            raise InputError(
                f"{path}: the signals' headings count from 0, so its index may count from 0 or from 1. Call that column"
                " name if it means the headings, or column if it counts from 1."
            )
        numbers = {number + 1: place for number, place in numbers.items()}
    if not numbers or (is_whole and (listed.isdisjoint(numbers) or max(numbers) == len(numbers))):
        counted = dict(enumerate(regions, int(0 not in listed)))
        if is_whole and listed != counted.keys():  # ids of some atlas, in the columns' order
            return list(regions)
        numbers = numbers if listed == numbers.keys() else counted
    elif listed > numbers.keys() and max(numbers) > len(numbers):  # a whole atlas, of which the files lack some
        return [numbers.get(index) for index in indices]
    return _by_number(path, indices, numbers)


def _heading_numbers(headings: Sequence[str], regions: list[int]) -> dict[int, int]:
    """Each number's place, if all headings are one word and a number."""
    matches = {place: re.fullmatch(r"(\D*)(\d+)", headings[place]) for place in regions if headings}
    if len({match and match[1] for match in matches.values()}) > 1:
        return {}
    return {int(match[2]): place for place, match in matches.items() if match}


def _by_number(path: str, listed: list[int], places: dict[int, int]) -> list[int | None]:
    if unknown := [number for number in listed if number not in places]:
        raise InputError(
            f"{path}: no region has the number {unknown[0]}; theirs lie from {min(places)} to {max(places)}. Correct or"
            " remove that row."
        )
    return [places[number] for number in listed]
