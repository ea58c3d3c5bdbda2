"""What a receipt notes of a file, so as to know it again after it was copied, moved or dropped."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from dfnc_nipype.io.files import is_unfetched
from dfnc_nipype.io.identity import checksum, signature


class Stamp(NamedTuple):
    signature: list[int]
    checksum: int
    link: str | None  # the name that a link points to, which git-annex makes of the content


@dataclass(frozen=True)
class Inputs:
    """The user's files that some work depends on, by role; and facts from their sidecars, None if not fetched."""

    files: Mapping[str, str] = field(default_factory=dict)
    facts: Mapping[str, Any] = field(default_factory=dict)


def stamp(path: str) -> Stamp | None:
    """None if the file cannot be read."""
    with suppress(OSError):
        if found := signature(path):
            return Stamp(found, _checksum(path, tuple(found)), _link(path))
    return None


def restamp(path: str, earlier: Stamp) -> Stamp | None:
    """The file's stamp if its content is the earlier one's, else None. It is read only if its times differ."""
    found = signature(path)
    if found == earlier.signature:
        return earlier
    if found and found[0] == earlier.signature[0] and (now := stamp(path)) and now.checksum == earlier.checksum:
        return now
    return None


def restamp_input(path: str, earlier: Stamp) -> Stamp | None:
    """Likewise, but content that was dropped is taken to be as it was, unless its link now names another."""
    if now := restamp(path, earlier):
        return now
    return earlier if is_unfetched(path) and (not earlier.link or _link(path) in (None, earlier.link)) else None


@lru_cache(maxsize=4)
def _checksum(path: str, _signature: tuple[int, ...]) -> int:
    """One file may hold many runs."""
    return checksum(path)


def _link(path: str) -> str | None:
    return os.path.basename(os.readlink(path)) if os.path.islink(path) else None
