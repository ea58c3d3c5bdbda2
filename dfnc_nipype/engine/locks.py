"""Turns for commands that work on one OUTPUT at once.

Many clusters' file systems keep ``flock`` and ``lockf`` to one node, so neither is used. A command
announces itself by a file, looks for rivals, and withdraws if it finds one. Of two that announce at
once, at least one sees the other. The file is touched while the command lives.
"""

import json
import os
import random
import secrets
import shutil
import socket
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import psutil

from dfnc_nipype.engine.receipts import FOLDER

_HEARTBEAT_SECONDS = 10.0
_DEAD_SECONDS = 120.0  # of silence, after which a command on another host is taken to have been killed
_QUIET_SECONDS = 5.0
_MAX_PAUSE_SECONDS = 10.0
# Each lock, and what its holder is doing.
_LOCKS = {"output": "works on this OUTPUT", "regions": "learns the regions", "publishing": "writes its results"}


@dataclass(frozen=True)
class Claim:
    """What a command works on. Two may work at once if they have the same settings, and name different people."""

    settings: str = ""
    people: tuple[str, ...] = ()

    def allows(self, other: "Claim") -> bool:
        both_name_people = bool(self.people and other.people)
        return both_name_people and self.settings == other.settings and set(self.people).isdisjoint(other.people)


ALONE = Claim()


@dataclass(frozen=True)
class Locks:
    """The locks of one command on the OUTPUT ``root``. Any of its jobs may take and release them."""

    root: str
    owner: str

    def acquire(self, name: str, claim: Claim = ALONE) -> None:
        entry = self._entry(name)
        entry.parent.mkdir(parents=True, exist_ok=True)
        draft, start, told = entry.with_name(f".{self.owner}"), time.monotonic(), False
        try:
            while True:
                draft.write_text(json.dumps(asdict(claim)))
                now = draft.stat().st_mtime  # by the file system's clock, as the others' times are
                if not _has_rival(entry, claim, now):
                    draft.rename(entry)
                    if not _has_rival(entry, claim, now):
                        return
                    entry.unlink()
                waited = time.monotonic() - start
                if waited > _QUIET_SECONDS and not told:
                    print(f"Waiting while another job {_LOCKS[name]}.", file=sys.stderr)
                    told = True
                time.sleep(random.uniform(0.5, 1) * min(0.05 + waited / 10, _MAX_PAUSE_SECONDS))
        finally:
            draft.unlink(missing_ok=True)

    def take_turn(self, claim: Claim, at_work: Callable[[], bool] = lambda: True) -> None:
        """Acquire OUTPUT. This process shows that the command lives, until it is released or no longer ``at_work``."""
        self.acquire("output", claim)
        _keep_alive([self._entry(name) for name in _LOCKS], at_work)

    def release(self, *names: str) -> None:
        """Some locks, or all."""
        for name in names or _LOCKS:
            self._entry(name).unlink(missing_ok=True)

    def _entry(self, name: str) -> Path:
        return Path(self.root, FOLDER, "locks", name, self.owner)


def new_owner() -> str:
    """A name for one command, which tells where its process runs."""
    return f"{_host()}-{os.getpid()}-{secrets.token_hex(4)}"


def release_own_locks(root: str) -> None:
    """Those of every command that this process started."""
    for entry in Path(root, FOLDER, "locks").glob(f"*/{_process(new_owner())}-*"):
        entry.unlink(missing_ok=True)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A folder of this command's own. Those of commands that were killed are cleared away."""
    (folder := parent / new_owner()).mkdir(parents=True)
    _keep_alive([folder])
    try:
        for other in parent.iterdir():
            if not _is_alive(other, folder.stat().st_mtime):
                shutil.rmtree(other, ignore_errors=True)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _keep_alive(paths: list[Path], wanted: Callable[[], bool] = lambda: True) -> None:
    """Touch those that exist, for as long as any does. Remove them once they are not ``wanted``."""

    def beat() -> None:
        while present := [path for path in paths if os.path.exists(path)]:
            for path in present:
                with suppress(OSError):
                    (os.utime if wanted() else os.unlink)(path)
            time.sleep(_HEARTBEAT_SECONDS)

    threading.Thread(target=beat, daemon=True).start()


def _has_rival(entry: Path, claim: Claim, now: float) -> bool:
    """Graphs in one process are no rivals, as one scheduler runs both and cannot wait for itself."""
    for other in entry.parent.iterdir():
        if other.name.startswith(".") or _process(other.name) == _process(entry.name):
            continue
        with suppress(OSError, ValueError, TypeError):
            if claim.allows(Claim(**json.loads(other.read_bytes()))):
                continue
        if _is_alive(other, now):
            return True
        other.unlink(missing_ok=True)
    return False


def _is_alive(entry: Path, now: float) -> bool:
    status = _status(_process(entry.name))
    if status in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
        return status == psutil.STATUS_STOPPED
    try:
        return now - entry.stat().st_mtime < _DEAD_SECONDS
    except FileNotFoundError:
        return False


def _process(owner: str) -> str:
    return owner.rpartition("-")[0]


def _status(process: str) -> str | None:
    """None if it cannot be known from here."""
    host, _, pid = process.partition("-")
    if host != _host():
        return None
    try:
        return psutil.Process(int(pid)).status()
    except psutil.Error:  # another user's processes may be hidden
        return None if psutil.pid_exists(int(pid)) else psutil.STATUS_ZOMBIE


@cache
def _host() -> str:
    """The same for processes that see the same process ids. Containers may share a host's name, and not those."""
    namespace = os.readlink("/proc/self/ns/pid") if os.path.islink("/proc/self/ns/pid") else ""
    return f"{zlib.crc32(f'{socket.gethostname()} {namespace}'.encode()):08x}"
