"""Telling whether a file, or a set of values, is the one that was seen before."""

import hashlib
import json
import os
from typing import Any

from isal import isal_zlib

import dfnc_nipype
from dfnc_nipype.io.files import StrPath

_CHUNK = 1 << 18


def fingerprint(*parts: Any) -> str:
    """A digest of JSON-like values and of the package's version."""
    return digest(json.dumps([dfnc_nipype.__version__, parts], sort_keys=True, default=str).encode())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def content_digest(path: StrPath) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def checksum(path: StrPath) -> int:
    """A quick check of a file's content. A gzip file ends in the CRC of all that it holds, so its end is enough."""
    total = 0
    with open(path, "rb", buffering=0) as stream:
        if os.fspath(path).endswith(".gz"):
            stream.seek(max(os.path.getsize(path) - _CHUNK, 0))
        while chunk := stream.read(_CHUNK):
            total = isal_zlib.crc32(chunk, total)
    return total


def signature(path: StrPath | None) -> list[int] | None:
    """What changes whenever a file does, even if its size and modification time are kept. A copy has another."""
    try:
        status = os.stat(path or "")
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def file_size(path: StrPath) -> int:
    """0 if its content is not there."""
    return (signature(path) or [0])[0]
