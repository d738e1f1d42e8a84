"""Words a refusal from inside SciPy's source in terms of the function that the user called."""

from __future__ import annotations

import os
import sys
from typing import Any


def _module(file: str) -> str | None:
    home = os.path.dirname(getattr(sys.modules.get("scipy"), "__file__", None) or "") + os.sep
    is_inside = len(home) > 1 and file.startswith(home)
    return ".".join(["scipy", *file[len(home) :].removesuffix(".py").split(os.sep)]) if is_inside else None


def is_scipys(file: str) -> bool:
    return _module(file) is not None


def _public_name(module: str, function: str) -> str | None:
    public = module.partition("._")[0]
    members = vars(sys.modules[public]) if public in sys.modules else {}
    if function in members and not function.startswith("_"):
        return f"{public}.{function}"
    classes = (k for k, v in members.items() if isinstance(v, type) and v.__module__ == module and function in vars(v))
    return next((f"{public}.{name}.{function}".removesuffix(".__init__") for name in classes), None)


def called_function(chain: list[Any]) -> tuple[int, str] | None:
    """If a chain of locations ends in SciPy: (how many come before that, the public function that it enters)."""
    start = len(chain)
    while start and is_scipys(chain[start - 1].file):
        start -= 1
    names = (_public_name(_module(each.file) or "", each.function.lstrip(".")) for each in chain[start:])
    return next(((start, name) for name in names if name), None)
