"""Which file of --motion belongs to which run."""

import os
import re
from collections.abc import Iterator, Sequence

from dfnc_nipype.ingestion.ids import People, loose, matching_labels
from dfnc_nipype.ingestion.naming import path_entities
from dfnc_nipype.ingestion.patterns import Found
from dfnc_nipype.ingestion.runs import Run
from dfnc_nipype.io.names import stem, within

_WORD, _LETTERS_OR_DIGITS = re.compile(r"[^\W_]+"), re.compile(r"[^\W\d_]+|\d+")


def pair_motion(runs: Sequence[Run], found: Found, root: str) -> dict[str, list[str]]:
    """The files that fit each run and no other, by the run's name."""
    entities = {path: path_entities(path, given, root) for path, given in found.items()}
    named = {path: own for path, own in entities.items() if "sub" in own}
    pairs: dict[str, list[str]] = {}
    words = {path: set(_words(path, root, _WORD)) for path in found}
    anybodys = set().union(*words.values())
    everybodys = anybodys.intersection(*words.values())

    def is_anothers(path: str, run: Run) -> bool:
        """Where other files have a word of the run's path, such as pre, this one has one of its own, such as post."""
        ours, theirs = set(_words(run.source, root, _WORD)), words[path]
        return not found[path] and bool(theirs - ours - everybodys and (ours - theirs) & anybodys)

    for run, path in _by_entities(runs, named):
        if not is_anothers(path, run):
            pairs.setdefault(run.name, []).append(path)
    for run in runs:  # a run's own file comes before one that names only its person
        if fitting := [path for path in pairs.get(run.name, []) if entities[path].keys() == run.entities.keys()]:
            pairs[run.name] = fitting
    for run, paths in _by_place(runs, [path for path in found if path not in named], root):
        pairs.setdefault(run.name, [path for path in paths if not is_anothers(path, run)])
    return pairs


def _by_entities(runs: Sequence[Run], named: Found) -> Iterator[tuple[Run, str]]:
    by_person: dict[str, list[Run]] = {}
    for run in runs:
        by_person.setdefault(run.participant, []).append(run)
    people = People(by_person).match({own["sub"] for own in named.values()}, "--motion")
    for path, own in named.items():
        fitting = by_person.get(people.get(own["sub"], ""), [])
        for key in own.keys() - {"sub"}:
            labels = matching_labels(key, own[key], {run.entities[key] for run in fitting if key in run.entities})
            fitting = [run for run in fitting if key not in run.entities or run.entities[key] in labels]
        fitting = [run for run in fitting if run.entities.keys() == own.keys()] or fitting
        if len(fitting) == 1:
            yield fitting[0], path


def _by_place(runs: Sequence[Run], files: list[str], root: str) -> Iterator[tuple[Run, list[str]]]:
    """Files that name nobody go with the run whose path has the same words, or else that is alone in their folder."""
    if not files:
        return
    signals, motion = [_words(run.source, root) for run in runs], [_words(path, root) for path in files]
    folders = ([os.path.dirname(run.source) for run in runs], list(map(os.path.dirname, files)))
    for run_keys, file_keys in ((_telling_words(signals, motion), _telling_words(motion, signals)), folders):
        by_key: dict[str, tuple[list[Run], list[str]]] = {}
        for key, run in zip(run_keys, runs, strict=True):
            by_key.setdefault(key, ([], []))[0].append(run)
        for key, path in zip(file_keys, files, strict=True):
            by_key.setdefault(key, ([], []))[1].append(path)
        yield from ((own[0], paths) for own, paths in by_key.values() if len(own) == 1 and paths)


def _telling_words(names: list[list[str]], others: list[list[str]]) -> list[str]:
    """Without the words that only tell the kind of file, as fd does: all of the kind have them, and no other."""
    of_kind = set(names[0]).intersection(*names) - set().union(*others)
    return [" ".join(word for word in words if word not in of_kind or word.isdigit()) for words in names]


def _words(path: str, root: str, word: re.Pattern[str] = _LETTERS_OR_DIGITS) -> list[str]:
    return word.findall(loose(os.path.join(os.path.dirname(within(root, path)), stem(path))))
