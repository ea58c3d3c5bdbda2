"""Files that hold several runs: in a cell array, along a third axis, end to end, or as variables named by id."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.ids import participant_label
from dfnc_nipype.ingestion.naming import identify, path_entities, refuse_twins
from dfnc_nipype.ingestion.options import FindOptions
from dfnc_nipype.ingestion.orientation import person_axis
from dfnc_nipype.ingestion.patterns import Found
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.cells import is_missing
from dfnc_nipype.io.matrices import Part, holds_regions
from dfnc_nipype.io.names import stem
from dfnc_nipype.io.variables import ARRAY_FILES, Variables, is_numeric, read_variables

_NUMBERED = "The file has no variable called ids, so its people were numbered from 1 in its order."
_SESSIONS = "Each row of the cell array was taken as a person, and each column as a session."


class _Piece(NamedTuple):
    person: int
    session: int | None
    part: Part


def holds_several(path: str, options: FindOptions) -> bool:
    with suppress(InputError):  # reported when the run itself is read
        if path.lower().endswith(ARRAY_FILES):
            variables = read_variables(path, options.mat_variable)
            array = next(iter(variables.signals.values()))
            if len(variables.signals) > 1:
                pattern = r"\d" if len(variables.signals) > 2 else r"(?i)^(sub|arr_|[sp]?\d).*"
                return all(re.search(pattern, name) for name in variables.signals)
            if array.dtype == object:
                return not holds_regions(array, variables)
            return array.squeeze().ndim == 3 or _is_joined(array, variables)
    return False


def _is_joined(array: np.ndarray, variables: Variables) -> bool:
    """Whether T holds lengths of runs, as a vector of times does not; or ids change along an axis."""
    lengths, ids = variables.others.get("T", np.zeros(0)), variables.ids or []
    are_lengths = lengths.dtype == object or (
        is_numeric(lengths) and lengths.size not in array.shape and (lengths >= 10).all()
    )
    return (lengths.size > 1 and bool(are_lengths)) or (
        len(ids) == max(array.shape) and 1 < len(set(ids)) < len(ids) / 9
    )


def runs_within(found: Found, options: FindOptions) -> list[Run]:
    """In a file whose path names a person, they are that person's runs. In any other, they are people."""
    runs = []
    for path, given in found.items():
        entities, variables = path_entities(path, given, options.input_dir), read_variables(path, options.mat_variable)
        if len(found) > 1 and not ("sub" in entities or variables.ids or options.person_axis):
            raise InputError(
                f"{path}: holds several runs, and is one of {len(found)} files. If each file is a person, put"
                " {participant} in --timeseries. If each holds several people, pass --person-axis."
            )
        if len(variables.signals) > 1:
            runs += _by_variable(path, entities, variables)
            continue
        pieces = list(_pieces(path, variables, options))
        if "sub" in entities:
            own = [(entities, piece.part) for piece in pieces]
            warnings: tuple[str, ...] = ()
        else:
            labels = _labels(path, variables.ids, pieces, participant_label(stem(path)) if len(found) > 1 else "")
            sessions = [{"ses": str(piece.session + 1)} if piece.session is not None else {} for piece in pieces]
            own = [
                (entities | labels[piece.person] | session, piece.part)
                for piece, session in zip(pieces, sessions, strict=True)
            ]
            warnings = (_NUMBERED,) * (not variables.ids) + (_SESSIONS,) * any(sessions)
        runs += _numbered([Run(path, names, part=part, warnings=warnings) for names, part in own])
    return runs


def _numbered(runs: list[Run]) -> list[Run]:
    """If anybody has several runs under one name, all are numbered in the file's order."""
    if len({run.name for run in runs}) == len(runs):
        return runs
    counts, numbered = Counter[str](), []
    for run in runs:
        counts[run.name] += 1
        numbered.append(replace(run, entities={"run": str(counts[run.name])} | run.entities))
    return numbered


def _by_variable(path: str, entities: dict[str, str], variables: Variables) -> list[Run]:
    """Their names say who is who, as those of files would. NumPy calls arrays that have none arr_0, arr_1 and so on."""
    n_bytes = sum(array.nbytes for array in variables.signals.values())
    parts = [Part(variable=name, n_bytes=n_bytes) for name in variables.signals]
    if "sub" in entities:
        raise InputError(f"{path}: holds {list(variables.signals)[:10]}. Name the signals by --mat-variable.")
    if all(re.fullmatch(r"arr_\d+", part.variable) for part in parts):
        pieces = [_Piece(int(part.variable[4:]), None, part) for part in parts]
        labels, warnings = _labels(path, variables.ids, pieces, ""), (_NUMBERED,) * (not variables.ids)
        return _numbered(
            [Run(path, entities | labels[piece.person], part=piece.part, warnings=warnings) for piece in pieces]
        )
    named = _as_files(path, [part.variable for part in parts])
    return [Run(path, entities | named[part.variable], part=part) for part in parts]


def _labels(path: str, ids: list[str] | None, pieces: list[_Piece], start: str) -> list[dict[str, str]]:
    """Each person's entities."""
    n_people = max(piece.person for piece in pieces) + 1
    if ids is None:
        return [{"sub": f"{start}{number:0{max(len(str(n_people)), 3)}d}"} for number in range(1, n_people + 1)]
    if len(ids) != n_people or any(map(is_missing, ids)):
        given = sum(not is_missing(one) for one in ids)
        raise InputError(f"{path}: has {given} ids for {n_people} people. Give one for each.")
    named = _as_files(path, ids)
    return [named[one] for one in ids]


def _as_files(path: str, names: list[str]) -> dict[str, dict[str, str]]:
    """What names in a file say, as those of files would."""
    names = list(dict.fromkeys(names))
    try:
        runs = identify({f"{path}/{name.replace('/', '_')}.npy": {} for name in names}, path, None)
        refuse_twins(runs, path)
    except InputError:
        raise InputError(
            f"{path}: the names in it, such as {' and '.join(names[:2])}, do not settle who is who. Write them as"
            " sub-01 or sub-01_run-1, or repeat a person's id for each of their runs."
        ) from None
    return {name: run.entities for name, run in zip(names, runs, strict=True)}


def _pieces(path: str, variables: Variables, options: FindOptions) -> Iterator[_Piece]:
    ((name, array),), lengths = variables.signals.items(), variables.others.get("T")
    if array.dtype == object:
        whole = Part(variable=name, n_bytes=sum(np.asarray(cell).nbytes for cell in array.flat))
        yield from _cells(path, array, whole, variables, options)
    elif (stacked := array.squeeze()).ndim == 3:
        axis = _person_axis(path, stacked, variables.ids, options)
        whole = Part(variable=name, n_bytes=0 if isinstance(array, np.memmap) else array.nbytes)
        yield from (_Piece(person, None, replace(whole, layer=(axis, person))) for person in range(stacked.shape[axis]))
    else:
        segments = _segments(lengths, array)
        if not segments and _is_joined(array, variables):
            raise InputError(
                f"{path}: seems to hold runs end to end, but has no T whose lengths add up to an axis of {array.shape}."
                " Give T a length, and ids an id, for each run."
            )
        segments = segments or [(0, None)]
        yield from (_Piece(one, None, Part(variable=name, stretch=at, n_bytes=array.nbytes)) for one, at in segments)


def _cells(path: str, cells: np.ndarray, whole: Part, variables: Variables, options: FindOptions) -> Iterator[_Piece]:
    """LEiDA's has a row a person, and a column a condition. Beside HMM-MAR's, T gives each cell's runs."""
    if cells.ndim != 2:
        raise InputError(f"{path}: its cell array has the shape {cells.shape}. Save it as people × sessions.")
    axis, ids, lengths = int(len(cells) == 1), variables.ids, variables.others.get("T")
    if 1 not in cells.shape:
        if options.person_axis in (1, 2):
            axis = options.person_axis - 1
        elif ids and cells.shape.count(len(ids)) == 1:
            axis = cells.shape.index(len(ids))
        elif cells.shape[0] <= cells.shape[1]:
            raise _unknown_axis(path, cells.shape)
    for number, (place, cell) in enumerate(np.ndenumerate(cells)):
        if not np.size(cell) and 1 not in cells.shape:
            continue  # a session that was missed
        own = lengths.flat[number] if lengths is not None and lengths.size == cells.size else None
        segments = _segments(own, cell) if own is not None and np.size(own) > 1 else [(0, None)]
        if not segments:
            raise InputError(f"{path}: the lengths in cell {number + 1} of T do not add up to its signals. Correct T.")
        for _, stretch in segments:
            session = None if 1 in cells.shape else place[1 - axis]
            yield _Piece(place[axis], session, replace(whole, cell=place, stretch=stretch))


def _segments(lengths: np.ndarray | None, array: np.ndarray) -> list[tuple[int, tuple[int, int, int] | None]]:
    """HMM-MAR's T, if it adds up to an axis of the array: each run's person, and its stretch."""
    if lengths is None or np.ndim(array) != 2:
        return []
    people = [np.ravel(own) for own in np.ravel(lengths)]
    if not people or not all(map(is_numeric, people)):
        return []
    stops = np.cumsum(np.concatenate(people).astype(np.int64)).tolist()
    if stops[-1] not in array.shape or (np.diff(stops, prepend=0) < 2).any():
        return []
    whose = [person for person, own in enumerate(people) for _ in own]
    axis = array.shape.index(stops[-1])
    return [(person, (axis, start, stop)) for person, start, stop in zip(whose, [0, *stops], stops, strict=False)]


def _person_axis(path: str, array: np.ndarray, ids: list[str] | None, options: FindOptions) -> int:
    if options.person_axis:
        return options.person_axis - 1
    if ids and array.shape.count(len(ids)) == 1:
        return array.shape.index(len(ids))
    axis = person_axis(array, int(max(options.window, options.min_time) / (options.tr or 1)))
    if axis is None:
        raise _unknown_axis(path, array.shape)
    return axis


def _unknown_axis(path: str, shape: tuple[int, ...]) -> InputError:
    choices = ", or ".join(f"--person-axis {axis} for {length}" for axis, length in enumerate(shape, 1))
    return InputError(
        f"{path}: the evidence does not settle how many people this array of {' × '.join(map(str, shape))} holds. Pass"
        f" {choices}."
    )
