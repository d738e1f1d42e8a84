"""Compiled functions that other emitted code calls."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..analysis.sizes import FirstCall
from ..codegen.device import fit_to_cupy
from ..codegen.module import emit
from ..frontend.values import Compiled
from ..ir.cloning import clone
from ..ir.nodes import Function
from ..transforms.rewriter import Rewriter
from ..transforms.split import split
from .locking import compiling
from .tuning import tune


@dataclass(eq=False, repr=False)
class Half(Compiled):
    """A function that other emitted code calls, and that can be split to differentiate that call."""

    function: Function
    count: int  # how many of its parameters are the caller's arguments
    padding: int  # how many of the caller's operands precede those arguments
    device: bool
    tuned: tuple[Function, FirstCall] | None = None  # the same function with its tapes, for `jit=True`
    _forwards: dict[bool, Half] = field(default_factory=dict)

    @functools.cached_property
    def run(self) -> Callable[..., Any]:
        with compiling():
            rw = Rewriter(*self.tuned) if self.tuned else Rewriter(clone(self.function))
            compiled: Any = emit(rw, {}, tune if self.tuned else fit_to_cupy if self.device else None).function
        compiled.half = self
        return compiled

    def forward(self, is_careful: bool) -> Half:
        if is_careful not in self._forwards:
            with compiling():
                halves = split(self.function, self.count, self.padding, self.device, is_careful)
            halves.link[0] = Half(halves.backward, 3, 1, self.device).run
            self._forwards[is_careful] = Half(halves.forward, self.count, self.padding + 1, self.device)
        return self._forwards[is_careful]

    def __call__(self, *args: Any) -> Any:
        return self.run(*args)
