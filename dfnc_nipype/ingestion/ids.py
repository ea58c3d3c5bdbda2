"""Matching the ids of people, and the labels of sessions, tasks and runs, as they are written in different places."""

import os
import re
from collections.abc import Collection, Iterable
from functools import cached_property

from dfnc_nipype.errors import InputError

ID_COLUMNS = ("participant_id", "participant", "subject_id", "subject", "subj", "sub", "id")
_LONG_NUMBER = re.compile(r"\d{4,}")  # which is no row number, and does not match by chance
_AFTER_SITE = re.compile(r"[A-Za-z].*[_-]0*(\d{4,})")


def bids_label(text: str) -> str:
    """Without the punctuation that a label cannot hold. Tables write the number 2 as 2.0."""
    return re.sub(r"[^A-Za-z0-9+]", "", re.sub(r"^(\d+)[.,]0+$", r"\1", text.strip()))


def participant_label(text: str) -> str:
    return bids_label(re.sub(r"^\W*sub-", "", text, flags=re.IGNORECASE))


def loose(label: str) -> str:
    """What is left of a label without letter case and leading zeros."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", label.casefold())


def matching_labels(key: str, text: str, present: Collection[str]) -> set[str]:
    """The labels of the entity ``key`` that ``text`` means: the very same, or else those that are loosely so."""
    if text in present:
        return {text}
    wanted = loose(bids_label(re.sub(rf"^{key}[-_]", "", text, flags=re.IGNORECASE)))
    return {label for label in present if loose(bids_label(label)) == wanted}


class People:
    """A study's people, by their labels. ``where`` names the file or option whose ids are looked up, for errors."""

    def __init__(self, labels: Iterable[str]) -> None:
        self.labels = set(labels)

    def find(self, text: str, where: str) -> str | None:
        """The person whom one entry of a list means."""
        if (label := participant_label(text)) in self.labels:
            return label
        return _only(self._alike.get(_key(label)) or self._holding(text), text, where)

    def match(self, column: Iterable[str], where: str) -> dict[str, str]:
        """The person of each id in a table, which may also list people who are not in the study."""
        labels = {text: label for text in column if (label := participant_label(text))}
        found = {text: label for text, label in labels.items() if label in self.labels}
        taken = set(found.values())
        for text in sorted(labels.keys() - found.keys()):
            free = [person for person in self._alike.get(_key(labels[text]), []) if person not in taken]
            if person := _only(free, text, where):
                found[text] = person
        if not found:
            found = {text: one for text in labels if (one := _only(self._holding(text), text, where))}
        spellings: dict[str, str] = {}
        for text, person in found.items():
            if _words(other := spellings.setdefault(person, text)) != _words(text):
                raise InputError(f"{where}: both {other} and {text} could be sub-{person}. Write that id in one way.")
        self._refuse_shift(found, {loose(label) for label in labels.values()}, where)
        return found

    def _refuse_shift(self, found: dict[str, str], listed: set[str], where: str) -> None:
        """If one count starts at 0 and the other at 1, everybody would get their neighbour's row."""
        cores = set(self._by_core) if len(set(found.values())) == len(self.labels) - 1 > 1 else set()
        counts = [set(map(str, range(first, first + len(cores)))) for first in (0, 1)]
        if [cores, listed] in (counts, counts[::-1]) and cores:
            raise InputError(
                f"{where}: its ids count from {int('0' not in listed)}, and the study's from {int('0' not in cores)}."
                " Write each id as the study has it; --dry-run shows them."
            )

    def _holding(self, text: str) -> list[str]:
        """Those whose id has more or less to it: words that all files' names share, or a site before a number."""
        start, key = self._shared[0], _key(participant_label(text))
        cores = [key[size:] for size in range(len(start) + 1) if start.endswith(key[:size])]
        found = [person for core in cores for person in self._by_core.get(core, [])]
        if not found and (site := _AFTER_SITE.fullmatch(text)):
            return self._alike.get(site[1], [])
        return found or self._by_number.get(key, [])

    @cached_property
    def _alike(self) -> dict[str, list[str]]:
        return _grouped((_key(person), person) for person in sorted(self.labels))

    @cached_property
    def _shared(self) -> tuple[str, str]:
        """The letters with which all labels start, and what follows the numbers in which they differ."""
        keys = list(self._alike)
        start, end = os.path.commonprefix(keys), os.path.commonprefix([key[::-1] for key in keys])[::-1]
        return re.split(r"\d", start)[0], end.lstrip("0123456789")

    @cached_property
    def _by_core(self) -> dict[str, list[str]]:
        start, end = self._shared
        cores = ((_key(person).removeprefix(start).removesuffix(end), person) for person in sorted(self.labels))
        return _grouped((core, person) for core, person in cores if core)

    @cached_property
    def _by_number(self) -> dict[str, list[str]]:
        """A site's name may end in a digit, as UM_1 does, which a label joins to the number."""
        numbers = ((core, _LONG_NUMBER.findall(core)) for core in self._by_core)
        whole = [(found[0], one) for core, found in numbers if len(found) == 1 for one in self._by_core[core]]
        rests = [(loose(number[1:]), one) for number, one in whole if one[0].isalpha()]
        return _grouped((rest, one) for rest, one in rests if len(rest) > 4) | _grouped(whole)


def _key(label: str) -> str:
    return loose(label).removeprefix("sub")


def _words(text: str) -> list[str]:
    """Two spellings are one id if they differ only in sub-, in case, and in separators that part no digits."""
    plain = re.sub(r"^\W*sub[-_]?|(?<=\d)[.,]0+$", "", text.strip().casefold())
    return re.findall(r"\d+|\D+", re.sub(r"(?<!\d)[\W_]+|[\W_]+(?!\d)", "", plain))


def _only(people: list[str], text: str, where: str) -> str | None:
    if len(people) > 1:
        raise InputError(f"{where}: {text} could be sub-{people[0]} or sub-{people[1]}. Write the id as one of those.")
    return people[0] if people else None


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups
