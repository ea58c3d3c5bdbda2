"""Receipts: what each piece of work depended on, and which files it wrote.

Nipype's cache misses deleted outputs and changed code, and lives in one job's work folder.
Receipts lie with the results instead. Each is a file of JSON lines: a path, added before that
file is written, and last the key, the stamps of inputs and outputs, and the result. Work that was
cut short thus leaves no last line, yet a record of all that it may have written.
"""

import errno
import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dfnc_nipype.engine.stamps import Inputs, Stamp, restamp, restamp_input, stamp
from dfnc_nipype.errors import changed_meanwhile
from dfnc_nipype.io.files import StrPath, copy_file, move_file, remove_partials, to_plain, write_bytes
from dfnc_nipype.io.identity import signature

FOLDER = ".receipts"
NO_INPUTS = Inputs()


class Receipt:
    """The receipt called ``name`` for files under ``root``."""

    def __init__(self, root: StrPath, name: str) -> None:
        self.root, self.name = os.fspath(root), name
        self._path = os.path.join(root, FOLDER, f"{name}.jsonl")
        self._claimed: list[str] = []

    def obtain(self, key: str, work: Callable[["Receipt"], Any], inputs: Inputs = NO_INPUTS) -> Any:
        """The stored result if it is current; else that of ``work``, which writes through ``claim``."""
        if (result := self.result(key, inputs)) is not None:
            return result
        self._claimed, earlier = [], self._tidy()
        read = {role: stamp(path) for role, path in inputs.files.items()}  # first, lest one change meanwhile
        result = to_plain(work(self))
        self._remove(set(earlier) - set(self._claimed))
        written = {name: stamp(os.path.join(self.root, name)) for name in self._claimed}
        text = self._write({"key": key, "inputs": read, "facts": inputs.facts, "files": written, "result": result})
        return json.loads(text)["result"]

    def result(self, key: str, inputs: Inputs = NO_INPUTS) -> Any:
        """The stored result if the key, the inputs and the files written are the same, else None."""
        done = self._done()
        if not done or done["key"] != key or done["inputs"].keys() != inputs.files.keys():
            return None
        if any(value not in (None, done["facts"].get(name)) for name, value in inputs.facts.items()):
            return None
        read = _restamped(done["inputs"], inputs.files, restamp_input)
        written = None if read is None else self._restamped_files(done)
        if written is None:
            return None
        if (read, written) != (done["inputs"], done["files"]):  # so that copies are read only once
            self._write(done | {"inputs": read, "files": written})
        return done["result"]

    def stored(self, files: Mapping[str, str] | None = None) -> Any:
        """The result of the work that was last finished, current or not, if it read these ``files``; else None."""
        finished = [line for line in self._lines() if isinstance(line, dict)]
        if not finished:
            return None
        read = finished[-1].get("inputs", {})
        if files is not None and (read.keys() != files.keys() or _restamped(read, files, restamp_input) is None):
            return None
        return finished[-1]["result"]

    def exists(self) -> bool:
        return os.path.exists(self._path)

    def files(self) -> list[str]:
        """All that it wrote or may have written, relative to the root."""
        names = (name for line in self._lines() for name in (line["files"] if isinstance(line, dict) else [line]))
        within = (name for name in dict.fromkeys(names) if not os.path.isabs(name) and ".." not in name.split("/"))
        return [name for name in within if not name.endswith("_description.json")]  # format 1 listed these too

    def claim(self, name: str) -> str:
        """The full path for a file that is about to be written."""
        if not self._claimed:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            if self.exists():  # it may be a hard link, shared with a backup
                copy_file(self._path, self._path)
        with open(self._path, "a", encoding="utf-8") as stream:
            stream.write("\n" + json.dumps(name))
        self._claimed.append(name)
        path = os.path.join(self.root, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return path

    def check(self) -> None:
        """Insist that the work is finished and its files untouched."""
        if not (done := self._done()) or self._restamped_files(done) is None:
            raise changed_meanwhile(self._path)

    def require_writable(self, names: Iterable[str] = ()) -> None:
        """Insist that the receipt, its files and these others can be replaced."""
        paths = [self._path, *(os.path.join(self.root, name) for name in (*self.files(), *names))]
        for folder in set(map(os.path.dirname, paths)):
            while not os.path.exists(folder):
                folder = os.path.dirname(folder)
            if not os.access(folder, os.W_OK | os.X_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), folder)

    def take_over(self, other: "Receipt", copy: bool = False) -> None:
        """Put the finished work of a receipt in another folder in the place of this one's."""
        done, earlier = other._done() or {}, self._tidy()
        self._claimed = []
        for name in done["files"]:
            path = self.claim(name)
            (copy_file if copy else move_file)(os.path.join(other.root, name), path)
            done["files"][name][0] = signature(path)
        self._remove(set(earlier) - done["files"].keys())
        self._write(done)
        if not copy:
            other.discard()

    def discard(self, spare: Iterable[str] = ()) -> None:
        """Remove the receipt and its files, the last written first."""
        if self.exists():
            spared = set(spare)
            self._remove(name for name in reversed(self._tidy()) if name not in spared)
            Path(self._path).unlink(missing_ok=True)

    def _done(self) -> dict[str, Any] | None:
        last = (self._lines() or [None])[-1]
        return last if isinstance(last, dict) else None

    def _lines(self) -> list[Any]:
        lines = []
        with suppress(FileNotFoundError), open(self._path, "rb") as stream:
            for line in stream:
                with suppress(ValueError):  # a line that was cut short
                    lines.append(json.loads(line))
        return lines

    def _write(self, done: dict[str, Any]) -> str:
        text = json.dumps(done)
        os.makedirs(os.path.dirname(self._path), exist_ok=True)
        write_bytes(self._path, text.encode())
        return text

    def _restamped_files(self, done: dict[str, Any]) -> dict[str, Any] | None:
        return _restamped(done["files"], {name: os.path.join(self.root, name) for name in done["files"]}, restamp)

    def _tidy(self) -> list[str]:
        """Clear away what work that was cut short left half written, and return ``files``."""
        names = self.files()
        if names and not self._done():
            remove_partials(os.path.join(self.root, name) for name in names)
        return names

    def _remove(self, names: Iterable[str]) -> None:
        for name in map(Path, names):
            (self.root / name).unlink(missing_ok=True)
            with suppress(OSError):  # until a folder is not empty
                for folder in name.parents[:-1]:
                    (self.root / folder).rmdir()


def receipt_names(root: StrPath, kind: str) -> list[str]:
    """The receipts called ``kind/…``."""
    return sorted(f"{kind}/{path.stem}" for path in Path(root, FOLDER, kind).glob("*.jsonl"))


def discard_others(root: StrPath, kind: str, keep: Iterable[str]) -> None:
    for name in set(receipt_names(root, kind)) - set(keep):
        Receipt(root, name).discard()


def _restamped(
    stamps: Mapping[str, Any], paths: Mapping[str, str], renew: Callable[[str, Stamp], Stamp | None]
) -> dict[str, Any] | None:
    """The stamps as they are now, or None if any file has changed."""
    renewed = {}
    for name, earlier in stamps.items():
        now = earlier and renew(paths[name], Stamp(*earlier))
        if now is None and (earlier or signature(paths[name])):  # a file that was absent may still be so
            return None
        renewed[name] = now and list(now)
    return renewed
