"""Guards on whether an input holds an infinity, where the derivative's code depends on that."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from ...frontend.inputs import Inputs
from ...ir.nodes import Function, Var
from ...ir.types import Numeric, is_array_type
from ...runtime.floating_point import has_infinity
from ...transforms.stability.infinities import scaled_before_use


def note_infinities(function: Function, varied: Iterable[Var] | None, inputs: Inputs) -> None:
    """`varied` holds the seeds. With None, any float may have a derivative."""
    for var in scaled_before_use(function, varied):
        source = inputs.source_of(var)
        if source is not None and isinstance(var.type, Numeric) and var.type.dtype.kind == "f" and not var.type.device:
            test: Any = has_infinity if is_array_type(var.type) else math.isinf
            var.infinite = test(source.example)
            inputs.guard.require(f"{inputs.guard.constant(test)}({source.expression}) is {var.infinite}")
