"""A per-user disk cache of machine code. Any failure here, even in Numba's internals, counts as a cache miss."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys


def directory() -> Path:
    if chosen := os.environ.get("TANGENT_DIFF_CACHE"):
        return Path(chosen)
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return (Path(base) if base else Path.home() / ".cache") / "tangent_diff"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@functools.cache
def _versions() -> str:
    """The versions of everything that affects the machine code, including this compiler's own source."""
    here = Path(__file__).parent
    own = b"".join(path.read_bytes() for path in [here.parent / "layout.py", *sorted(here.glob("*.py"))])
    return repr((sys.version, np.__version__, numba.__version__, llvmlite.__version__, _digest(own)))


def _is_private(path: Path, status: os.stat_result) -> bool:
    """An entry is code, so one that another user could have written is not loaded."""
    if not hasattr(os, "getuid"):  # Windows shows no owner, but keeps others out of a user's own folder
        return path.resolve().is_relative_to(Path.home().resolve())
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


class DiskCache(NullCache):
    """Each file starts with a checksum of its contents, and is written atomically."""

    def __init__(self, text: str) -> None:
        self.digest = _digest(f"{_versions()}{text}".encode())[:32]

    def _path(self, argument_types: Any, context: Any) -> Path:
        key = repr((self.digest, [str(each) for each in argument_types], context.codegen().magic_tuple()))
        return directory() / f"{_digest(key.encode())[:40]}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(Exception):
            rtsys.initialize(context)  # enough for cached code; initialising all of Numba takes most of a second
            path = self._path(signature, context)
            with path.open("rb") as file:  # check the open file, since the path could be replaced meanwhile
                status, (checksum, _, payload) = os.fstat(file.fileno()), file.read().partition(b"\n")
            if checksum.decode() == _digest(path.name.encode() + payload) and _is_private(path, status):
                return CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(Exception):
            path, payload = self._path(signature, compiled.target_context), serialize.dumps(compiled._reduce())
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor, partial = tempfile.mkstemp(".partial", dir=path.parent)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(_digest(path.name.encode() + payload).encode() + b"\n" + payload)
                os.replace(partial, path)
            finally:
                Path(partial).unlink(missing_ok=True)
