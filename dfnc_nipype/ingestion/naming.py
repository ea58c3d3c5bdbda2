"""Who is who among files of ready signals: by the pattern, by BIDS, or by names that allow one reading."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.advice import narrower_pattern, settling_patterns, varying_words
from dfnc_nipype.ingestion.ids import ID_COLUMNS, People, bids_label, loose, participant_label
from dfnc_nipype.ingestion.patterns import Found
from dfnc_nipype.ingestion.programs import program_entities
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.names import extension, named_entities, run_name, stem, within
from dfnc_nipype.io.tables import read_columns

_NUMBERED = re.compile(r"[/_](run|ses)(?:sion)?[_-]?(\d+)(?![A-Za-z0-9])", re.IGNORECASE)
_AFTER_PERSON = re.compile(r"(?:^|[/_])sub-[A-Za-z0-9+]+((?:[-_. ](?![a-z]+-)[^\W_]+)*)")
_OCCASION = re.compile(r"(run|ses|session|visit|day|tp)\d+|lr|rl|ap|pa|pre|post|baseline|followup")
_GROUP = re.compile(r"c|p|con|pat|ctrl|hc|nc|healthy|(control|patient|case)s?")
_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d")


def path_entities(path: str, given: dict[str, str], root: str) -> dict[str, str]:
    """What a path says, by BIDS, by the program that wrote it, and by the placeholders, whose text is ``given``."""
    name = within(root, path)
    entities = program_entities(name) | named_entities(name)
    if "sub" in entities and not given.keys() & {"ses", "run"}:
        entities = {key.lower(): number for key, number in _NUMBERED.findall(name)} | entities
    for key, text in given.items():
        plain = re.sub(rf"^{key}(sion)?([-_]|(?=\d))", "", text, flags=re.IGNORECASE)
        entities[key] = participant_label(text) if key == "sub" else bids_label(plain)
        if not text and key != "sub":
            del entities[key]
        elif not entities[key]:
            raise InputError(f"{path}: {text} has no Latin letter or digit, and BIDS labels need one. Rename it.")
    return entities


def identify(found: Found, root: str, participants: str | None) -> list[Run]:
    """A run for each file. The table of ``participants`` may show that flat files are each a person."""
    runs = [Run(path, path_entities(path, given, root)) for path, given in found.items()]
    unnamed = [run.source for run in runs if "sub" not in run.entities]
    if not unnamed:
        _refuse_merged_people(runs, found, root)
        return runs
    if len(unnamed) < len(runs):
        named = next(run.source for run in runs if "sub" in run.entities)
        raise InputError(
            f"{unnamed[0]}: does not say whose run it is, as {named} does. Narrow --timeseries, as to"
            f" '{narrower_pattern(within(root, named))}', or put {{participant}} in it."
        )
    labels = _flat_labels([within(root, path) for path in unnamed], root, participants)
    return [Run(run.source, run.entities | {"sub": label}) for run, label in zip(runs, labels, strict=True)]


def refuse_twins(runs: Sequence[Run], root: str) -> None:
    """Two files must not be one run, and one person must not have two ids."""
    seen: dict[str, Run] = {}
    for run in runs:
        if (other := seen.setdefault(run.name, run)) is not run:
            raise _same_run(other, run, runs, root)
    spellings: dict[str, dict[str, list[Run]]] = {}
    for run in runs:
        spellings.setdefault(loose(run.participant), {}).setdefault(run.participant, []).append(run)
    for people in (list(alike.values()) for alike in spellings.values() if len(alike) > 1):
        names = [{run_name(run.entities | {"sub": ""}) for run in own} for own in people]
        if names[0].isdisjoint(names[1]):
            raise InputError(
                f"{people[0][0].source} and {people[1][0].source} may be of one person, whose id is written in two"
                " ways. Write it in one way, or make the two ids differ by more than zeros and letter case."
            )


def _same_run(one: Run, other: Run, runs: Sequence[Run], root: str) -> InputError:
    start = f"{one.source} and {other.source} both seem to be {one.name}."
    if one.source == other.source:
        return InputError(f"{one.source}: holds two runs called {one.name}. Give each its own id.")
    versions = [(run.all_entities.items() - run.entities.items(), extension(run.source)) for run in (one, other)]
    if versions[0] != versions[1]:
        pattern = narrower_pattern(within(root, one.source))
        return InputError(f"{start} Narrow --timeseries to one atlas, space and format, as to '{pattern}'.")
    return InputError(f"{start} {settling_patterns(sorted({within(root, run.source) for run in runs}))}")


def _refuse_merged_people(runs: list[Run], found: Found, root: str) -> None:
    """A label has no separators, so sub-CON_01 and sub-CON_02 would be one person, as 1_11 and 11_1 would."""
    if "sub" in found[runs[0].source]:
        People(run.participant for run in runs).match([given["sub"] for given in found.values()], root)
        return
    rests: dict[str, tuple[str, str]] = {}
    for run in runs:
        name = within(root, run.source)
        if len(people := set(re.findall(r"(?:^|[/_])sub-([A-Za-z0-9+]+)", name))) > 1:
            raise InputError(
                f"{run.source}: names the participants {' and '.join(sorted(people))}. Move the file, or put"
                " {participant} in --timeseries."
            )
        rest = "".join(_AFTER_PERSON.findall(_NUMBERED.sub("", os.path.join(os.path.dirname(name), stem(name)))))
        first, source = rests.setdefault(run.participant, (rest, run.source))
        if first != rest and re.search(r"\d", first + rest):
            advice = settling_patterns([within(root, run.source) for run in runs])
            raise InputError(f"{source} and {run.source} may be of one person, sub-{run.participant}, or two. {advice}")


def _flat_labels(paths: list[str], root: str, participants: str | None) -> list[str]:
    """Each file's name, or else the deepest of its folders that is its own."""
    parts = [[stem(path), *reversed(path.split(os.sep)[:-1])] for path in paths]
    levels = ([participant_label(part) for part in level] for level in zip(*parts, strict=False))
    labels = next((level for level in levels if len(set(level)) == len(paths) and all(level)), None)
    if labels and (not _may_be_one_person(paths) or _are_listed(labels, participants)):
        return labels
    if len(paths) == 1:
        raise InputError(f"{os.path.join(root, paths[0])}: its name has no Latin letter or digit. Rename it.")
    raise InputError(
        f"{root}: the paths of {paths[0]}, {paths[1]} and the others do not settle who is who, and one person might be"
        f" counted as two. {settling_patterns(paths)}"
    )


def _may_be_one_person(paths: list[str]) -> bool:
    """No, if each path has a word of its own, and no other word could be a person's id."""
    names = varying_words(paths)
    tails = {match[1] for words in names for word in words if (match := re.fullmatch(r"[a-z]*\d+([a-z]+\d*)", word))}
    if len(tails) <= min(8, len(paths) / 2):  # as in p01a and p01b
        names = [[part for word in words for part in re.split(r"(?<=\d)(?=[a-z])", word)] for words in names]
    whole = [re.fullmatch(r"([a-z]+)(\d+)", "".join(words)) if len(words) == 1 else None for words in names]
    if all(whole) and len({match[1] for match in whole if match}) > 1:  # as in rest01 and movie01
        names = [list(match.groups()) for match in whole if match]
    if all(len(words) == 2 and _GROUP.fullmatch(words[0]) for words in names):  # nobody is a patient and a control
        return False
    counts = Counter(word for words in names for word in set(words))
    for words in names if len(paths) > 1 else ():
        own = [word for word in words if counts[word] == 1 and not _OCCASION.fullmatch(word)]
        shared = [word for word in words if 1 < counts[word] < len(paths) and not _OCCASION.fullmatch(word)]
        if not own or (shared and all(map(_DATE.fullmatch, own))):
            return True
        if any(re.search(r"\d" if word == words[0] else r"\d\d", word) for word in shared):
            return True
    return False


def _are_listed(labels: list[str], participants: str | None) -> bool:
    """Whether a column of the table has each as an id."""
    people = People(labels)
    with suppress(InputError):
        for name, column in read_columns(participants).items() if participants else ():
            if name in ID_COLUMNS:
                return len(set(people.match(column, "").values())) == len(labels)
    return False
