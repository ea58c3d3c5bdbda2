"""Atomic writing, and reading that names the file when it fails."""

import errno
import json
import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec
import numpy as np

from dfnc_nipype.errors import InputError, NotFetchedError

StrPath = str | os.PathLike[str]
Place = Callable[[str], str]  # gives the full path for a file that is about to be written under some folder
Typed = TypeVar("Typed")
MAX_TEXT_BYTES = 256 * 2**20
_SYSTEM_FAULTS = (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EIO, errno.ESTALE)
_POINTERS = (b"/annex/objects/", b"version https://git-lfs")
_MAX_POINTER_BYTES = 400


@contextmanager
def atomic(path: StrPath) -> Iterator[IO[bytes]]:
    """A binary file that takes its name only once it is whole."""
    folder, name = os.path.split(path)
    partial = os.path.join(folder, f".{name}.{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "wb") as stream:
            yield stream
        os.replace(partial, path)
    except BaseException as error:
        Path(partial).unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno and not error.filename:
            error.filename = os.fspath(path)
        raise


def under(folder: StrPath) -> Place:
    """The place for files in a plain folder."""

    def place(name: str) -> str:
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        return os.fspath(path)

    return place


def can_make(folder: StrPath) -> bool:
    """Whether files can be written there, once it is made."""
    nearest = next(one for one in (Path(folder), *Path(folder).parents) if os.path.exists(one))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def remove_partials(paths: Iterable[str]) -> None:
    """Remove what ``atomic`` left of these files when it was killed."""
    wanted = {os.path.split(path) for path in paths}
    for folder in {folder for folder, _ in wanted}:
        for partial in Path(folder).glob(".*.partial"):
            if (folder, partial.name[1:].rsplit(".", 2)[0]) in wanted or (folder, partial.stem[1:]) in wanted:
                partial.unlink(missing_ok=True)


def copy_file(source: StrPath, target: StrPath) -> None:
    with open(source, "rb") as content, atomic(target) as stream:
        shutil.copyfileobj(content, stream)


def move_file(source: StrPath, target: StrPath) -> None:
    """Atomic for the target, also from another file system."""
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        copy_file(source, target)
        os.unlink(source)


def write_bytes(path: StrPath, content: bytes) -> str:
    with atomic(path) as stream:
        stream.write(content)
    return os.fspath(path)


def write_text(path: StrPath, text: str) -> str:
    """As UTF-8. Bytes of a file name that are not UTF-8 become escapes, which JSON reads back."""
    return write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: StrPath, content: Any, indent: int | None = 2) -> str:
    return write_text(path, json.dumps(content, indent=indent, ensure_ascii=False) + "\n")


def to_plain(value: Any) -> Any:
    """Dataclasses and NumPy's numbers as what JSON can hold."""
    return msgspec.to_builtins(value, str_keys=True, enc_hook=lambda array: array.tolist())


def from_plain(content: Any, kind: type[Typed]) -> Typed:
    return msgspec.convert(content, kind, str_keys=True)


def write_array(path: StrPath, array: np.ndarray) -> str:
    with array_writer(path, array.shape, array.dtype) as append:
        append(array)
    return os.fspath(path)


@contextmanager
def array_writer(path: StrPath, shape: tuple[int, ...], dtype: Any = np.float32) -> Iterator[Any]:
    """A function that appends rows to a .npy file of known shape, which is never whole in memory."""
    with atomic(path) as stream:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": tuple(map(int, shape))}
        np.lib.format.write_array_header_1_0(stream, header)
        yield lambda rows: stream.write(np.ascontiguousarray(rows, dtype).reshape(-1).data)


def read_text(path: StrPath) -> str:
    with reading(path, "UTF-8 text", "Save it again as UTF-8."), open(path, encoding="utf-8-sig") as stream:
        if os.path.getsize(path) > MAX_TEXT_BYTES:
            raise InputError(f"{path}: over the limit of {MAX_TEXT_BYTES >> 20} MB for text. Is it the right file?")
        return stream.read()


def read_json(path: StrPath) -> Any:
    with reading(path, "JSON", "Correct it."), open(path, "rb", buffering=0) as stream:
        return json.load(stream)


def read_typed(path: StrPath, kind: type[Typed]) -> Typed:
    """JSON that was written from a ``kind``."""
    with reading(path, "a file of dfnc-nipype's", "Make it again."):
        return from_plain(read_json(path), kind)


@contextmanager
def reading(path: StrPath, kind: str, remedy: str = "It may be damaged: copy or make it again.") -> Iterator[None]:
    """Turn a failure to read the user's file into a message for the user. Parsers raise all kinds on damaged files."""
    require_file(path)
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if getattr(error, "errno", None) in _SYSTEM_FAULTS:  # not the file's, so no reason to leave its run out
            raise
        raise InputError(f"{path}: cannot be read as {kind} ({' '.join(str(error).split())}). {remedy}") from None


@contextmanager
def blame(path: StrPath) -> Iterator[None]:
    """Put a file's name before the messages of code that knows only arrays."""
    try:
        yield
    except InputError as error:
        if error.message.startswith(os.sep):
            raise
        raise InputError(f"{path}: {error.message}") from None


def require_file(path: StrPath) -> None:
    if is_unfetched(path):
        raise NotFetchedError(f"{path}: its content is not fetched. Run `datalad get` or `git annex get` on it.")
    if not os.path.isfile(path):
        raise InputError(f"{path}: file not found. Check the path, or restore the file.")


def is_unfetched(path: StrPath) -> bool:
    """Whether a link that leads nowhere, or a pointer of git-annex or Git LFS, stands in for the file's content."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.islink(path)
    if stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_POINTER_BYTES:
        with suppress(OSError), open(path, "rb", buffering=0) as stream:
            return stream.read().startswith(_POINTERS)
    return False
