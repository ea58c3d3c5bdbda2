"""Atomic writing, and reading that names the file when it fails."""

import errno
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from isal import isal_zlib

from dfnc_nipype.errors import InputError

StrPath = str | os.PathLike[str]
MAX_TEXT_BYTES = 256 * 2**20
_SYSTEM_FAULTS = (errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EIO, errno.ESTALE)


@contextmanager
def atomic(path: StrPath) -> Iterator[IO[bytes]]:
    """A binary file that takes its name only once it is whole."""
    partial = partial_name(path)
    try:
        with open(partial, "wb") as stream:
            yield stream
        os.replace(partial, path)
    except BaseException as error:
        Path(partial).unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno and not error.filename:
            error.filename = os.fspath(path)
        raise


def partial_name(path: StrPath) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.partial")


def write_bytes(path: StrPath, content: bytes) -> str:
    with atomic(path) as stream:
        stream.write(content)
    return os.fspath(path)


def write_json(path: StrPath, content: Any, indent: int | None = 2) -> str:
    return write_bytes(path, (json.dumps(content, indent=indent, ensure_ascii=False) + "\n").encode())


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


def read_yaml(path: StrPath) -> dict[str, Any]:
    import yaml

    with reading(path, "YAML or JSON", "Correct it.", yaml.YAMLError):
        content = yaml.safe_load(read_text(path))
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected lines such as `name: value`.")
    return content


@contextmanager
def reading(
    path: StrPath, kind: str, remedy: str = "It may be damaged: copy or make it again.", *errors: type[Exception]
) -> Iterator[None]:
    """Turn a failure to read the user's file into a message for the user."""
    require_file(path)
    expected: Any = (OSError, EOFError, ValueError, zlib.error, isal_zlib.error, *errors)
    try:
        yield
    except InputError:
        raise
    except expected as error:
        if getattr(error, "errno", None) in _SYSTEM_FAULTS:  # not the file's, so no reason to leave its run out
            raise
        raise InputError(f"{path}: cannot be read as {kind} ({' '.join(str(error).split())}). {remedy}") from None


@contextmanager
def blame(path: StrPath) -> Iterator[None]:
    """Put a file's name before the messages of code that knows only arrays."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(os.sep):
            raise
        raise InputError(f"{path}: {error}") from None


def require_file(path: StrPath) -> None:
    if os.path.isfile(path):
        return
    if os.path.islink(path):
        raise InputError(f"{path}: a link whose content was never fetched. Run `datalad get` or `git annex get` on it.")
    raise InputError(f"{path}: file not found. Check the path, or restore the file.")
