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
_KEYWORD = re.compile(r"(?<![a-z])(run|ses|session|visit|task|sub)[-_]?$", re.IGNORECASE)
_ROLES = {"run": "run", "task": "task", "sub": "participant"}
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
    """Sentences with a pattern for each reading of the paths, the likelier first."""
    runs, person = _as_runs(paths)
    offers = [("If these are runs of the same people", runs), ("If each file is another person", _as_people(paths))]
    if not re.search(r"\d", person):
        offers.reverse()
    sentences = [f"{case}, pass --timeseries '{pattern}'." for case, pattern in offers if _settles(pattern, paths)]
    return " ".join([*sentences, "If some hold no signals, narrow the pattern."] if sentences else [_GENERAL])


def _tokens(path: str) -> list[str]:
    """Words and the separators between them. A number after run or ses, and letters after a number, stand apart."""
    return re.findall(r"(?i:run|session|ses|visit|pre|post)(?=\d)|[^\W\d_]*\d+|[^\W\d_]+|[\W_]", path)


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


def _as_runs(paths: Sequence[str]) -> tuple[str, str]:
    """The pattern, and an id that it gives. Each place at which the paths differ gets a placeholder."""
    names = [_tokens(path) for path in paths]
    if len(set(map(len, names))) > 1:
        return "", ""
    columns = list(zip(*names, strict=True))
    varying = [place for place, column in enumerate(columns) if len(set(column)) > 1]
    roles = {
        place: _ROLES.get(match[1].lower(), "session")
        for place in range(len(columns))
        if (match := _KEYWORD.search("".join(names[0][:place]))) and names[0][place].isalnum()
        if place in varying or match[0] == "sub-"
    }
    free = [place for place in varying if place not in roles]
    numbered = [place for place in free if all(re.search(r"\d", word) for word in columns[place])]
    named = [place for place, role in roles.items() if role == "participant"]
    if not (candidates := named or [place for place in numbered if len(set(columns[place])) < len(paths)] or free):
        return "", ""
    has_letters = any(place < candidates[0] for place in free)  # as CON_01 has, which may well be one id
    person = columns[candidates[0]]
    roles |= {place: "participant" for place in [candidates[0], *free] if columns[place] == person}
    roles |= {
        place: "*"
        for place in free
        if place not in roles and len(set(zip(person, columns[place], strict=True))) == len(set(person))
    }
    unused = [role for role in ("task", "session", "run") if role not in roles.values()]
    left = [place for place in free if place not in roles]
    roles |= dict(zip(reversed(left), reversed(unused), strict=False))
    pieces = [escape(column[0]) if place not in varying else "*" for place, column in enumerate(columns)]
    for place, role in roles.items():
        if role != "*":
            glued = place + 1 < len(columns) and names[0][place + 1].isalnum()
            pieces[place] = f"{{{role}:{_shape(columns[place])}}}" if glued else f"{{{role}}}"
    return "".join(pieces), "" if has_letters else person[0]


def _shape(words: Sequence[str]) -> str:
    return "?" * len(words[0]) if len(set(map(len, words))) == 1 else "*[0-9]" if words[0][-1].isdigit() else "*[a-z]"


def _settles(pattern: str, paths: Sequence[str]) -> bool:
    with suppress(InputError):
        found = read_placeholders(list(paths), pattern, "") if pattern else {}
        return len({tuple(given.items()) for given in found.values()}) == len(paths)
    return False
