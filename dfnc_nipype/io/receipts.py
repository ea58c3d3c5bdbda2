"""Receipts: what each piece of work depended on, and which files it wrote.

Nipype's cache misses deleted outputs and changed code, and lives in one job's work folder.
Receipts lie with the results instead. Each is a file of JSON lines: a path, added before that
file is written, and last the key, the files' signatures and the result. Work that was cut short
thus leaves no last line, yet a record of all that it may have written.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import dfnc_nipype
from dfnc_nipype.io.files import StrPath, partial_name, write_bytes

FOLDER = ".receipts"


def fingerprint(*parts: Any) -> str:
    """A digest of JSON-like values and of the package's version."""
    text = json.dumps([dfnc_nipype.__version__, parts], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def content_digest(path: StrPath) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def signature(path: StrPath | None) -> list[int] | None:
    """What changes whenever an input does, even if its size and modification time are kept."""
    try:
        status = os.stat(path or "")
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class Receipt:
    """The receipt called ``name`` for files under ``root``."""

    def __init__(self, root: StrPath, name: str) -> None:
        self.root = os.fspath(root)
        self._path = os.path.join(root, FOLDER, f"{name}.jsonl")
        self._claimed: list[str] = []

    def obtain(self, key: str, work: Callable[["Receipt"], Any]) -> Any:
        """The stored result if it is current; else that of ``work``, which writes through ``claim``."""
        if (result := self.result(key)) is not None:
            return result
        self._claimed = []
        os.makedirs(os.path.dirname(self._path), exist_ok=True)
        result = work(self)
        self._remove(set(self._paths()) - set(self._claimed))
        done = {"key": key, "files": {name: self._stamp(name) for name in self._claimed}, "result": result}
        text = json.dumps(done)
        write_bytes(self._path, text.encode())
        return json.loads(text)["result"]

    def exists(self) -> bool:
        return os.path.exists(self._path)

    def result(self, key: str) -> Any:
        """The stored result if the key is the same and the files are untouched, else None."""
        last = (self._lines() or [None])[-1]
        if not isinstance(last, dict) or last["key"] != key:
            return None
        return last["result"] if all(self._stamp(name) == stamp for name, stamp in last["files"].items()) else None

    def claim(self, name: str) -> str:
        """The full path for a file that is about to be written."""
        with open(self._path, "a", encoding="utf-8") as stream:
            stream.write("\n" + json.dumps(name))
        self._claimed.append(name)
        path = os.path.join(self.root, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return path

    def discard(self) -> None:
        """Remove the receipt and its files."""
        if self.exists():
            self._remove(self._paths())
            Path(self._path).unlink(missing_ok=True)

    def _lines(self) -> list[Any]:
        lines = []
        with suppress(FileNotFoundError), open(self._path, encoding="utf-8") as stream:
            for line in stream:
                with suppress(ValueError):  # a line that was cut short
                    lines.append(json.loads(line))
        return lines

    def _paths(self) -> list[str]:
        return [name for line in self._lines() for name in (line["files"] if isinstance(line, dict) else [line])]

    def _stamp(self, name: str) -> list[int] | None:
        found = signature(os.path.join(self.root, name))
        return found and found[:2]

    def _remove(self, names: Iterable[str]) -> None:
        for name in map(Path, names):
            if name.is_absolute() or ".." in name.parts:
                continue
            (self.root / name).unlink(missing_ok=True)
            Path(partial_name(self.root / name)).unlink(missing_ok=True)
            with suppress(OSError):  # until a folder is not empty
                for folder in name.parents[:-1]:
                    (self.root / folder).rmdir()


def receipt_names(root: StrPath, kind: str) -> list[str]:
    """The receipts called ``kind/…``."""
    return [f"{kind}/{path.stem}" for path in Path(root, FOLDER, kind).glob("*.jsonl")]


def discard_others(root: StrPath, kind: str, keep: Iterable[str]) -> None:
    for name in set(receipt_names(root, kind)) - set(keep):
        Receipt(root, name).discard()
