"""The patterns that a refusal offers, worked out from the paths that were found."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from glob import escape

from dfnc_nipype.errors import InputError
from dfnc_nipype.ingestion.patterns import read_placeholders
from dfnc_nipype.io.names import RUN_ENTITIES, extension, stem

_RUN_ENTITY = re.compile(rf"({'|'.join(RUN_ENTITIES)}|hash)-.*")
_KEYWORD = re.compile(r"(?<![a-z])(run|scan|ses|session|visit|day|task|sub)[-_]?$", re.IGNORECASE)
_RUN = re.compile(r"(run|scan|ses|session|visit|day)[-_]?\d|pre|post", re.IGNORECASE)
# Words and the separators between them. A number after run or ses, and letters after a number, stand apart.
_TOKEN = re.compile(r"(?i:run|scan|session|ses|visit|day|pre|post)(?=\d)|[^\W\d_]*\d+|[^\W\d_]+|[\W_]")
_FINER = re.compile(r"\d+|[^\W\d_]+|[\W_]")
_ROLES = {"run": "run", "scan": "run", "task": "task", "sub": "participant"}
_GENERAL = "Put {participant}, and {session} or {run}, in --timeseries where the paths name them."


def varying_words(paths: Sequence[str]) -> list[list[str]]:
    """Each path's words, without those with which all start and end."""
    names = [re.findall(r"[^\W_]+", os.path.join(os.path.dirname(path), stem(path)).casefold()) for path in paths]
    return _without_shared_ends(names)[1]


def narrower_pattern(path: str) -> str:
    """One that takes only the files of this one's kind."""
    words = [escape(word) for word in stem(path).split("_") if not _RUN_ENTITY.fullmatch(word)]
    return f"{'sub-' * stem(path).startswith('sub-')}{''.join(f'*_{word}' for word in words) or '*'}{extension(path)}"


def settling_patterns(paths: Sequence[str]) -> str:
    """A sentence with a pattern for each reading of the paths, the likelier first."""
    readings: dict[int, tuple[str, str]] = {}
    for pattern in [*(_as_runs(paths, _TOKEN) or _as_runs(paths, _FINER)), _as_people(paths)]:
        if people := _people(pattern, paths):
            readings.setdefault(len(set(people)), (pattern, people[0]))
    counts = sorted(readings, key=lambda count: count == 1)
    if all(words and words[0].isalpha() for words in varying_words(paths)):
        # A word before the number, as in CON_01, is more often a group than an occasion.
        has_runs = any(_RUN.search(path) for path in paths)
        counts.sort(key=lambda count: (has_runs and count == len(paths), -count))
    sentences = [
        f"If {readings[count][1]} is one of {count} people, pass --timeseries '{readings[count][0]}'."
        for count in counts
    ]
    return " ".join([*sentences, "If some hold no signals, narrow the pattern."] if sentences else [_GENERAL])


def _without_shared_ends(names: list[list[str]]) -> tuple[list[str], list[list[str]], list[str]]:
    start = list(os.path.commonprefix(names))
    rests = [name[len(start) :] for name in names]
    end = list(os.path.commonprefix([rest[::-1] for rest in rests]))[::-1]
    return start, [rest[: len(rest) - len(end)] for rest in rests], end


def _as_people(paths: Sequence[str]) -> str:
    start, middles, end = _without_shared_ends([re.findall(r"[^\W_]+|[\W_]", path) for path in paths])
    if len(depths := {middle.count(os.sep) for middle in middles}) > 1 or max(depths) > 1:
        return ""
    placeholder = "{participant:*/*}" if max(depths) else "{participant}"
    return escape("".join(start)) + placeholder + escape("".join(end))


def _as_runs(paths: Sequence[str], token: re.Pattern[str]) -> list[str]:
    """Patterns by which a person has several files: their id is one word, or all that stand before the last."""
    names = [token.findall(path) for path in paths]
    if len(set(map(len, names))) > 1:
        return []
    columns = list(zip(*names, strict=True))
    varying = [place for place, column in enumerate(columns) if len(set(column)) > 1]
    roles = {
        place: _ROLES.get(match[1].lower(), "session")
        for place in range(len(columns))
        if (match := _KEYWORD.search("".join(names[0][:place]))) and names[0][place].isalnum()
        if place in varying or match[0] == "sub-"
    }
    named = [place for place, role in roles.items() if role == "participant"]
    free = [place for place in varying if place not in roles]

    def likeness_to_id(place: int) -> tuple[bool, bool, int]:
        count = len(set(columns[place]))
        return count < len(paths), all(re.search(r"\d\d", word) for word in columns[place]), count

    if not (named or free) or len({*varying, *named}) < 2:
        return []
    word = named[0] if named else max(free, key=likeness_to_id)
    leading = sorted({*named, *free})[: None if len(roles) > len(named) else -1]
    spans = [(word, word)]
    if len(leading) > 1 and os.sep not in names[0][leading[0] : leading[-1]]:
        spans.append((leading[0], leading[-1]))
    return [_pattern(columns, roles, free, *span) for span in spans]


def _pattern(columns: list[tuple[str, ...]], roles: dict[int, str], free: list[int], first: int, last: int) -> str:
    """The tokens from ``first`` to ``last`` are the id. Other places that differ within a person get a placeholder."""
    person = tuple(map("".join, zip(*columns[first : last + 1], strict=True)))
    by_words = {columns[place]: role for place, role in roles.items() if role != "participant"} | {
        person: "participant"
    }
    unused = [role for role in ("session", "run") if role not in by_words.values()]
    for place in reversed([place for place in free if not first <= place <= last]):
        differs = len(set(zip(person, columns[place], strict=True))) > len(set(person))
        if differs and unused and columns[place] not in by_words:
            by_words[columns[place]] = unused.pop()
    fields = [*columns[:first], person, *columns[last + 1 :]]
    pieces = []
    for place, words in enumerate(fields):
        if words not in by_words or (len(set(words)) == 1 and place != first):
            pieces.append("*" if len(set(words)) > 1 else escape(words[0]))
        elif (pieces and pieces[-1].endswith("}")) or (place + 1 < len(fields) and fields[place + 1][0].isalnum()):
            pieces.append(f"{{{by_words[words]}:{_shape(words)}}}")
        else:
            inner = "" if words[0].isalnum() else ":" + re.sub(r"[^\W_]+", "*", words[0])
            pieces.append(f"{{{by_words[words]}{inner}}}")
    return "".join(pieces)


def _shape(words: Sequence[str]) -> str:
    return "?" * len(words[0]) if len(set(map(len, words))) == 1 else "*[0-9]" if words[0][-1].isdigit() else "*[a-z]"


def _people(pattern: str, paths: Sequence[str]) -> list[str]:
    """Each file's, if the pattern makes each a run of its own."""
    with suppress(InputError):
        found = read_placeholders(list(paths), pattern, "") if pattern else {}
        if len({tuple(given.items()) for given in found.values()}) == len(paths):
            return [given["sub"] for given in found.values()]
    return []
