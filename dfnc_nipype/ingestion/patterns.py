"""Patterns of paths, whose placeholders say whose run a file is."""

import os
import re
from glob import escape, glob

from dfnc_nipype.errors import InputError, suggest

PLACEHOLDERS = {"participant": "sub", "session": "ses", "task": "task", "run": "run"}
_PLACEHOLDER = re.compile(r"\{([^{}:]*)(?::([^{}]+))?\}")  # after a colon, a pattern for its own text
_WILDCARD = re.compile(r"(\*\*/|\*+|\?|\[!?\]?[^\]]*\])")
_NOT_IN_A_WORD = r"(?:(?<![^\W_])|(?![^\W_]))"

Found = dict[str, dict[str, str]]  # each path's text for each placeholder, under its entity's key


def find_files(root: str, pattern: str, option: str) -> Found:
    """Files that match under the root; or, if none does, in any folder below it."""
    for name, _ in _PLACEHOLDER.findall(pattern):
        if name not in PLACEHOLDERS:
            raise InputError(
                f"{option} '{pattern}': {{{name}}} is no placeholder.{suggest(name, PLACEHOLDERS)} Use {{participant}},"
                " {session}, {task} or {run}."
            )
    for attempt in (pattern, os.path.join("**", pattern)):
        whole = os.path.normpath(os.path.join(_literal(root), attempt))
        wildcards = _PLACEHOLDER.sub(lambda match: match[2] or "?*", whole)
        paths = sorted(set(map(os.path.normpath, glob(wildcards, recursive=True))))
        paths = [path for path in paths if not path.endswith(".json") and not os.path.isdir(path)]
        if found := read_placeholders(paths, whole, option):
            return found
    raise InputError(
        f"{root}: no runs found, for no file matches {option} '{pattern}'. Quote the pattern, and give it relative to"
        " INPUT."
    )


def read_placeholders(paths: list[str], pattern: str, option: str) -> Found:
    """A placeholder stands for one word if it can. A path that can be read in two ways is refused."""
    if not _PLACEHOLDER.search(pattern):
        return {path: {} for path in paths}
    ways = [[_expression(pattern, text, lazy) for lazy in (False, True)] for text in (r"[^\W_]+", "[^/]+")]
    found = {}
    for path in paths:
        for longest, shortest in ways:
            if (match := longest.fullmatch(path)) and (other := shortest.fullmatch(path)):
                found[path] = match.groupdict()
                if other.groupdict() != found[path]:
                    raise _two_readings(path, found[path], other.groupdict(), option)
                break
    return found


def _literal(path: str) -> str:
    return re.sub("[{}]", "?", escape(path))


def _expression(pattern: str, text: str, lazy: bool) -> re.Pattern[str]:
    """Each wildcard takes as much as it can, or with ``lazy`` as little. None cuts a placeholder's word."""
    pieces = _PLACEHOLDER.split(pattern)
    expression, seen = _from_glob(pieces[0], lazy), set()
    for before, name, own, after in zip(pieces[::3], pieces[1::3], pieces[2::3], pieces[3::3], strict=False):
        key = PLACEHOLDERS[name]
        group = f"(?P={key})" if key in seen else f"(?P<{key}>{_from_glob(own, lazy) if own else text + '?' * lazy})"
        start, end = (_NOT_IN_A_WORD * (beside == "*" and not own) for beside in (before[-1:], after[:1]))
        expression += start + group + end + _from_glob(after, lazy)
        seen.add(key)
    return re.compile(expression)


def _from_glob(pattern: str, lazy: bool) -> str:
    def translate(wildcard: str) -> str:
        if wildcard[0] == "*":
            return ("(?:[^/]*/)*" if wildcard == "**/" else "[^/]*") + "?" * lazy
        if wildcard == "?":
            return "[^/]"
        negated = wildcard[1] == "!"
        return f"[{'^' * negated}{re.escape(wildcard[1 + negated : -1]).replace(re.escape('-'), '-')}]"

    pieces = _WILDCARD.split(pattern)
    return "".join(translate(piece) if place % 2 else re.escape(piece) for place, piece in enumerate(pieces))


def _two_readings(path: str, one: dict[str, str], other: dict[str, str], option: str) -> InputError:
    name, key = next((name, key) for name, key in PLACEHOLDERS.items() if one.get(key) != other.get(key))
    shapes = [re.sub(r"[^\W_]+", "*", texts[key]) for texts in (one, other)]
    if shapes[0] == shapes[1]:
        remedy = f"Put the text that stands beside it in {option}, or its width, as in {{{name}:{'?' * len(one[key])}}}"
    else:
        remedy = (
            f"In {option}, write {{{name}:{shapes[0]}}} for the first, or put {{{name}}} before a word that ends it"
        )
    return InputError(f"{path}: {{{name}}} could be {one[key]} or {other[key]}. {remedy}.")
