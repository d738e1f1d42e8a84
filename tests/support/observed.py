"""Runs a function's unoptimised IR and reports the value that each variable took."""

from unittest import mock

import numpy as np

from tangent_diff.codegen.entry import make_entry, plain_call
from tangent_diff.codegen.module import emit
from tangent_diff.driver.locking import compiling
from tangent_diff.driver.tracing import trace
from tangent_diff.ir.cloning import clone
from tangent_diff.ir.nodes import Function, Op, variables
from tangent_diff.ir.types import Numeric
from tangent_diff.transforms.pipeline import PASSES, settings
from tangent_diff.transforms.rewriter import Rewriter


def observe(f, *args):
    """Return (the operations outside branches and loops, {numeric variable: its value}, the result's operand)."""
    with compiling():
        traced = trace(f, args, {})
        if traced.obstacle is not None:
            raise traced.obstacle
        body, params = traced.function.body, traced.function.params
        operations = [node for node in body if isinstance(node, Op)]
        seen = [*params, *variables([op.args for op in operations]), *(var for node in body for var in node.results)]
        watched = tuple(var for var in dict.fromkeys(seen) if isinstance(var.type, Numeric) and not var.optional)
        with mock.patch.object(settings, "disabled", set(PASSES)):
            module = emit(Rewriter(clone(Function(body, watched, params, "observed"))), traced.kinds)
    inputs = [traced.places[var] for var in (*params, *module.captures)]
    with np.errstate(all="ignore"):  # the IR still holds partials that nothing uses
        values = make_entry(traced.inputs.guard, plain_call(inputs), module.function)(f, args, {})
    return operations, dict(zip(watched, values, strict=True)), traced.function.result
