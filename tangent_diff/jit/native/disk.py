"""A per-user disk cache of machine code. Each file starts with a checksum, and any failure counts as a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path


def directory() -> Path:
    if chosen := os.environ.get("TANGENT_DIFF_CACHE"):
        return Path(chosen)
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return (Path(base) if base else Path.home() / ".cache") / "tangent_diff"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _is_private(path: Path, status: os.stat_result) -> bool:
    """An entry is code, so one that another user could have written is not loaded."""
    if not hasattr(os, "getuid"):  # Windows shows no owner, but keeps others out of a user's own folder
        return path.resolve().is_relative_to(Path.home().resolve())
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def _path(key: str) -> Path:
    return directory() / f"{_digest(key.encode())[:40]}.kernel"


def load(key: str) -> bytes | None:
    with contextlib.suppress(OSError, RuntimeError):  # the second, if there is no home folder
        path = _path(key)
        with path.open("rb") as file:  # check the open file, since the path could be replaced meanwhile
            status, (checksum, _, payload) = os.fstat(file.fileno()), file.read().partition(b"\n")
        if checksum == _digest(path.name.encode() + payload).encode() and _is_private(path, status):
            return payload
    return None


def save(key: str, payload: bytes) -> None:
    with contextlib.suppress(OSError, RuntimeError):
        path = _path(key)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(".partial", dir=path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_digest(path.name.encode() + payload).encode() + b"\n" + payload)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
