"""The texts that a code object may have been compiled from. `source` decides which of them it was."""

from __future__ import annotations

import ast
import contextlib
import linecache
import re
import sys
from collections import deque
from collections.abc import Iterator
from types import CodeType
from typing import Any

EMITTED: deque[str] = deque(maxlen=256)  # texts handed to users, who may `exec` them
MAGIC_FILES = ("<timed exec>", "<timed eval>", "<magic-timeit>")
_MAGIC_CALL = re.compile(r"get_ipython\(\)\.run_(?:cell|line)_magic(\(.*\))$", re.MULTILINE)
_MOST_OPTION_WORDS = 12


def _statements(line: str, cell: str = "") -> Iterator[str]:
    """The texts that a magic may run. Only the magic knows where its options end, so every split is tried."""
    yield cell
    for word in list(re.finditer(r"\S+", line))[:_MOST_OPTION_WORDS]:
        for rest in dict.fromkeys([line[word.start() :], " ".join(line[word.start() :].split())]):
            yield rest
            if cell:
                yield f"{rest}\n{cell}"


def _under_magics(shell: Any, entry: str, sign: str) -> Iterator[str]:
    """The code under magics such as `%%time`, which IPython keeps only as an argument of the translated call."""
    for call in _MAGIC_CALL.findall(entry) if sign in entry else ():
        with contextlib.suppress(SyntaxError, ValueError, TypeError):
            for text in _statements(*ast.literal_eval(call)[1:]):
                if sign in text:
                    yield (python := shell.transform_cell(text))
                    if len(python) < len(entry):  # magics may be nested
                        yield from _under_magics(shell, python, sign)


def candidates(code: CodeType, scope: dict) -> Iterator[str]:
    yield "".join(linecache.getlines(code.co_filename, scope))
    linecache.checkcache(code.co_filename)
    yield "".join(linecache.getlines(code.co_filename, scope))
    if not code.co_filename.startswith("<"):
        return
    if from_prompt := getattr(linecache, "_getlines_from_code", None):  # newer Pythons cache REPL source separately
        yield "".join(from_prompt(code))
    if isinstance(file := scope.get("__file__"), str):  # cloudpickle drops the file name from the code only
        yield "".join(linecache.getlines(file))
    if sys.argv[:1] == ["-c"]:
        command = sys.orig_argv[-len(sys.argv)]
        yield command
        yield command.partition("c")[2]  # python -cTEXT
    history = scope.get("_ih") if code.co_filename in (*MAGIC_FILES, "<string>") else None
    if isinstance(history, list) and "IPython" in sys.modules and (shell := sys.modules["IPython"].get_ipython()):
        for entry in reversed(history):
            yield from _under_magics(shell, entry, code.co_name.strip("<>"))
    yield from (text for text in reversed(EMITTED) if f"def {code.co_name}(" in text)
