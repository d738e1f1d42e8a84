"""Channels, by which values can leave memory and return: files, streams, databases, sockets and other processes.

Each is a slot of `OUTSIDE`. Going backward, a call that read one poisons its slot, for the call that wrote it to find.
Files are keyed by inode, so that links and renaming do not hide them. A folder covers all the files below it.
"""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import os
import pathlib
import re
import stat
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..objects import call_method
from .bytecode import names_in, text_in
from .reach import Bookkeeping, Reach

OUTSIDE = Bookkeeping()
_ANYWHERE = ""  # the folder that holds every channel
_ADDED_SUFFIXES = (".npy", ".npz", ".mat", ".mtx")
_FILE_NAME = re.compile(r"[^\n\0]{0,1024}(?:[/\\][^\n\0]{1,255}|\w\.[A-Za-z]\w{0,7})\Z")
_BY_PACKAGE = {
    "subprocess": _ANYWHERE,
    "mmap": _ANYWHERE,
    **dict.fromkeys(("sqlite3", "_sqlite3", "shelve", "dbm", "_dbm", "_gdbm"), "databases"),
    **dict.fromkeys(("socket", "_socket", "ssl", "http", "urllib", "requests", "multiprocessing"), "connections"),
}
_IN_OS = {
    **dict.fromkeys("system popen read write readv writev pread pwrite sendfile spawnl spawnv".split(), _ANYWHERE),
    **dict.fromkeys(("environ", "getenv", "putenv"), "environment"),
}
# These packages manipulate paths without opening them, except for the functions in `_OPENING`.
_NAMING = {"builtins", "_operator", "posixpath", "ntpath", "genericpath", "os", "posix", "nt", "pathlib", "glob", "re"}
_OPENING = {"open", "fdopen", "read_text", "read_bytes", "write_text", "write_bytes", "copy", *_IN_OS}
_NAME_ATTRIBUTES = ("filename", "baseFilename")


def _package(value: Any) -> str:
    owner = value if isinstance(value, (type, types.FunctionType, types.BuiltinFunctionType)) else type(value)
    return str(owner.__module__).partition(".")[0]


@functools.lru_cache(1024)
def is_installed(file: Any) -> bool:
    return not isinstance(file, str) or "-packages" in file or file.startswith((os.path.dirname(os.__file__), "<fro"))


def _inode(found: os.stat_result) -> tuple[int, int]:
    return found.st_dev, found.st_ino


def file_behind(array: Any) -> tuple[int, int] | None:
    """The channel of an array that maps a file."""
    while isinstance(array, np.ndarray) and not isinstance(array, np.memmap):
        array = array.base
    if isinstance(array, np.memmap) and array.filename:
        with contextlib.suppress(OSError):
            return _inode(os.stat(array.filename))
    return None


def _is_terminal(found: os.stat_result) -> bool:
    """Whether the file is this process's stdout or stderr, which is assumed not to be read back."""
    with contextlib.suppress(OSError):
        return _inode(found) in (_inode(os.fstat(1)), _inode(os.fstat(2)))
    return False


class Channels:
    """The slots that one call may read, and those that it may write."""

    def __init__(self) -> None:
        self.read: set[Any] = set()
        self.written: set[Any] = set()
        self.streams: list[Any] = []  # kept alive, since they are keyed by id

    def _add(self, key: Any, folders: Any = (), reads: bool = True, writes: bool = True) -> None:
        if reads:
            self.read.update([key], [("into", folder) for folder in (_ANYWHERE, *folders)])
        if writes:
            self.written.update([key], [("out of", folder) for folder in (_ANYWHERE, *folders)])

    def _add_folder(self, folder: str) -> None:
        self.read.add(("out of", folder))
        self.written.add(("into", folder))

    def _add_family(self, family: str | None) -> None:
        if family is not None:
            self._add(family)
        if family == _ANYWHERE:
            self._add_folder(_ANYWHERE)

    def add_name(self, name: Any, reads: bool = True, writes: bool = True) -> None:
        with contextlib.suppress(OSError, ValueError, TypeError):
            if os.access(name, os.F_OK) and not stat.S_ISCHR((found := os.stat(name)).st_mode):
                path = pathlib.PurePath(os.fsdecode(os.path.realpath(name)))
                self._add(_inode(found), list(map(str, path.parents)), reads, writes)
                if stat.S_ISDIR(found.st_mode):
                    self._add_folder(str(path))

    def add_stream(self, stream: Any, may_read: bool = True) -> None:
        if stream is sys.__stdout__ or stream is sys.__stderr__:
            return
        reads = writes = False
        with contextlib.suppress(Exception):  # it may be closed, or only pose as a stream
            reads, writes = may_read and stream.readable(), stream.writable()
        try:
            found = os.fstat(stream.fileno())
        except Exception:
            self.streams.append(stream)
            self.read.update([id(stream)] * reads)
            self.written.update([id(stream)] * writes)
            if isinstance(stream, io.TextIOWrapper) and writes:
                self.add_stream(stream.buffer, may_read)
            return
        if not (_is_terminal(found) or stat.S_ISCHR(found.st_mode)):
            self._add("connections" if stat.S_ISSOCK(found.st_mode) else _inode(found), (), reads, writes)
            if isinstance(name := getattr(stream, "name", None), (str, os.PathLike)):
                self.add_name(name, reads, writes)

    def add_logger(self, logger: logging.Logger | None) -> None:
        while logger is not None:
            for handler in logger.handlers:
                self.streams.append(handler)
                self.written.add(id(handler))
                if getattr(handler, "stream", None) is not None:
                    self.add_stream(handler.stream, False)  # type: ignore[attr-defined]
            logger = logger.parent if logger.propagate else None

    def add_reach(self, operands: tuple, reach: Reach, is_over: bool = False) -> None:
        """Add the channels that a call can reach. With `is_over`, the call has run, and its new files exist."""
        receiver = operands[1] if operands[0] is call_method else getattr(operands[0], "__self__", None)
        is_method = receiver is not None and not isinstance(receiver, types.ModuleType)
        name = operands[2] if operands[0] is call_method else getattr(operands[0], "__name__", "")
        package = _package(receiver if is_method else operands[0])
        if package in ("os", "posix", "nt"):
            self._add_family("environment" if receiver is os.environ else _IN_OS.get(name))
        self._add_family(_BY_PACKAGE.get(package))
        names = {each for each in operands if issubclass(type(each), (str, os.PathLike))}
        for value, contents in reach.memory.values():
            names.update(self._add_object(value, contents))
        if package not in _NAMING or name in _OPENING:
            for each in names - {".", "/", "", name}:
                for suffix in ("", *_ADDED_SUFFIXES) if is_over else ("",):
                    self.add_name(f"{os.fspath(each)}{suffix}")
        for stream in (sys.stdout, sys.stderr):
            self.add_stream(stream, False)
        for logger in reach.loggers:
            self.add_logger(logger)

    def _add_object(self, value: Any, contents: Any) -> Iterator[Any]:
        """Add an object's channels, and yield its strings that may be file names."""
        if type(contents) is not dict:
            if isinstance(value, np.memmap) and value.filename:
                self.add_name(value.filename, writes=value.flags.writeable)
        elif isinstance(value, types.FunctionType):
            if not is_installed(value.__code__.co_filename):
                yield from self._add_function(value)
        elif isinstance(value, (list, tuple, dict, types.CellType)):
            if "__builtins__" not in contents:
                yield from filter(_may_name_a_file, contents.values())
        elif issubclass(type(value), io.IOBase):
            self.add_stream(value)
        elif issubclass(type(value), os.PathLike):
            yield os.fspath(value)
        elif not isinstance(value, type):
            self._add_family("environment" if value is os.environ else _BY_PACKAGE.get(_package(value)))
            self.read.update([id(value)] * isinstance(value, logging.Handler))
            yield from filter(_may_name_a_file, contents.values())
            with contextlib.suppress(Exception):  # a closed file may raise
                holder = value.file if _package(value) == "h5py" else value
                found = [getattr(holder, each) for each in _NAME_ATTRIBUTES if hasattr(type(holder), each)]
                yield from [each for each in found if isinstance(each, (str, os.PathLike))]

    def _add_function(self, function: types.FunctionType) -> Iterator[str]:
        names, scope = names_in(function.__code__), function.__globals__
        for name in names:
            value = scope.get(name)
            is_imported = isinstance(value, (type, types.FunctionType, types.BuiltinFunctionType))
            package = _package(value) if is_imported else vars(value)["__name__"] if _is_module(value) else name
            self._add_family(_BY_PACKAGE.get(package.partition(".")[0]))
            if package in ("os", "posix", "nt"):
                for each in [name] if is_imported else names:
                    self._add_family(None if each in ("read", "write") and not is_imported else _IN_OS.get(each))
            if isinstance(value, str):
                yield value
        yield from (text for text in text_in(function.__code__) if "\n" not in text)


def _is_module(value: Any) -> bool:
    return isinstance(value, types.ModuleType)


def _may_name_a_file(value: Any) -> bool:
    return isinstance(value, str) and len(value) < 1024 and _FILE_NAME.match(value) is not None
