"""The errors that users are meant to read."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_VALUE = r"ica|atlas|none|rows|columns|two-step|conventional|talairach|hdbscan|\d+(?:\.\d+)?|'[^']*'"
_FLAG = re.compile(rf"(?<![\w/.-])--([a-z]+(?:-[a-z]+)*)(?: ({_VALUE}))?(?![\w/-])")
_FOLDER = re.compile(r"(?<![\w/.-])(INPUT|OUTPUT)(?![\w/-])")
_FMRIPREP_FLAGS = ("level", "output-spaces")


class InputError(ValueError):
    """A fault in the input or the settings. The message names the cause and the way out.

    Attributes
    ----------
    message : str
        In the command's words, with flags. ``str(error)`` names Python's parameters instead.

    Examples
    --------
    >>> from dfnc_nipype import InputError, Settings
    >>> try:
    ...     Settings(output_dir="out", n_states=1)
    ... except InputError as error:
    ...     print(error)
    n_states: expected a whole number from 2 to 100 or auto, not 1.
    """

    @property
    def message(self) -> str:
        return super().__str__()

    def __str__(self) -> str:
        return as_parameters(self.message)


class NotFetchedError(InputError):
    """A file's name is there and its content is not, as in a DataLad dataset."""


class StaleSignalsError(NotFetchedError):
    """A run's signals in OUTPUT are out of date, and its input is not there to renew them."""


class CommandInputError(InputError):
    """Keeps its flags on the way from a node to the command, to which Nipype hands only text."""

    def __str__(self) -> str:
        return self.message


class ExecutionError(RuntimeError):
    """Work that was started did not finish, for a reason other than the input."""


def as_parameters(message: str) -> str:
    """A message for Python's users: ``--regions ica`` becomes ``regions='ica'``."""

    def parameter(match: re.Match[str]) -> str:
        name, value = match[1].replace("-", "_"), match[2]
        if match[1] in _FMRIPREP_FLAGS:
            return match[0]
        if name.startswith("no_"):
            return f"{name.removeprefix('no_')}=False"
        if value is None:
            return name
        return f"{name}={value!r}" if value[0].isalpha() else f"{name}={value}"

    return _FOLDER.sub(lambda match: f"{match[1].lower()}_dir", _FLAG.sub(parameter, message))


@contextmanager
def reworded(replacements: dict[str, str]) -> Iterator[None]:
    """For a caller whose parameters are not called as the command's options are."""
    try:
        yield
    except InputError as error:
        message = error.message
        for theirs, ours in replacements.items():
            message = message.replace(theirs, ours)
        error.args = (message,)
        raise


def changed_meanwhile(path: str | os.PathLike[str]) -> ExecutionError:
    return ExecutionError(f"{path}: was changed by something else while this command ran. Run the command again.")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing."""
    nearest = get_close_matches(word, list(known), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
