"""Run-time calls that re-enter the compiler. Each is compiled for the types of its actual arguments."""

from __future__ import annotations

import operator
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .. import runtime
from ..codegen.entry import MISS, Entry, make_entry, plain_call
from ..frontend.calls import foreign
from ..frontend.calls.repeatable import holds_values, only_computes
from ..frontend.parsing.origins import is_library, module_name, package
from ..ir.nodes import free_variables, operations
from ..rules.core import objects
from ..rules.labelled.planning import stage
from ..rules.labelled.usual import Plain, as_plain
from ..runtime import tiers
from ..runtime.calls import hooks, opaque
from ..runtime.calls.channels import is_installed
from ..runtime.calls.reach import packages
from ..runtime.errors import DifferentiationError, bare, running_chain
from ..runtime.objects import unwrapped
from ..transforms.autodiff.custom_rules import needs_rows
from ..transforms.rewriter import Rewriter
from .allocator import reserve_room
from .cache import callee_key, variants
from .changes import find_changes
from .locking import compiling
from .modes import trees
from .profiling import Profiler
from .split_calls import Half
from .tracing import Request, Tier, trace


@dataclass
class _Variant:
    entry: Entry  # gives the inputs of the compiled function
    half: Half | None
    obstacle: DifferentiationError | None
    needs_rows: bool = False
    is_repeatable: bool = False  # it changes nothing that it has not made
    profiler: Profiler | None = None
    is_outdated: bool = False
    run: Callable[..., Any] | None = None  # its forward half, once that may be called with no further test

    def retire(self) -> None:
        self.run, self.is_outdated = None, True


def _compile(callee: Any, args: tuple, kwargs: dict, request: Request, profiler: Profiler | None) -> _Variant:
    traced = trace(callee, args, kwargs, request)
    if profiler is not None:
        profiler.follow(traced.feedback)
    function, obstacle = traced.function, traced.obstacle
    if obstacle is None and any(
        op.primitive is objects.query and op.args[0] is callee and op.location is None
        for op in operations(function.body)
    ):
        obstacle = foreign.no_rule(callee, args)  # compiling it only leads back to the same call
    if obstacle is not None:
        return _Variant(make_entry(traced.inputs.guard, plain_call([]), lambda: ()), None, obstacle)
    traced.simplify(rw := Rewriter(function))
    function.name, count = str(getattr(callee, "__name__", "call")), len(function.params)
    function.params += free_variables(function.body, function.result, function.params)
    entry = make_entry(
        traced.inputs.guard, plain_call([traced.places[v] for v in function.params]), lambda *inputs: inputs
    )
    half, changes = Half(function, count, 0, traced.inputs.prologue.device), find_changes(rw, traced.inputs)
    is_repeatable = changes is not None and not (changes.keepers or changes.reports)
    return _Variant(entry, half, None, needs_rows(function.body), is_repeatable)


def _resolve(callee: Any, args: tuple, kwargs: dict, is_careful: bool, tag: Any = None) -> tuple[_Variant, tuple]:
    inner, given = unwrapped(callee, args)
    name = given[1] if inner is runtime.call_method else None, callee_key(inner)
    may_give_up, outdated = tiers.running_tier() == tiers.LEAN, None
    known = variants(("call", is_careful, may_give_up, callee_key(callee), name, tag, *map(type, given[:3])))
    for variant in known.all:
        if (inputs := variant.entry(callee, args, kwargs)) is not MISS:
            if not variant.is_outdated:
                return variant, inputs
            outdated = variant
            break
    profiler = (outdated and outdated.profiler or Profiler()) if may_give_up else None
    tier = Tier.CAREFUL if is_careful else Tier.LEAN
    try:
        with compiling():
            request = Request(None, False, tier, profiler.profile if profiler else None, may_give_up, known.history)
            variant = _compile(callee, args, kwargs, request, profiler)
    except DifferentiationError as error:
        running = running_chain()
        error._chain = error._chain if error._chain[: len(running)] == running else running + error._chain
        raise bare(error) from None
    known.add(variant, instead_of=outdated)
    if profiler is not None:
        variant.profiler, profiler.on_revision = profiler, variant.retire
    return variant, variant.entry(callee, args, kwargs)


_ON_A_RECEIVER = runtime.call_method, getattr, operator.getitem


def _is_users(value: Any) -> bool:
    """A library of values keeps no derivative in its globals, and its registry of units is slow to search."""
    return not (is_library(value) or holds_values(value))


def _is_own(value: Any) -> bool:
    file = getattr(sys.modules.get(module_name(value)), "__dict__", {}).get("__file__")
    return not (is_library(value) or (isinstance(file, str) and is_installed(file)))


_JUDGE, _ON_CONSTANTS = (opaque.Judge(each, _is_own, trees.unanswered) for each in (_is_users, _is_own))


def _is_on_constants(callee: Any, args: tuple) -> bool:
    if callee is runtime.attempt:
        return _is_on_constants(args[1], args[2:])
    is_constant = callee is runtime.with_constants and "v" not in args[0]
    return is_constant and package(args[2] if args[1] is runtime.call_method else args[1]) not in packages.written


def _interrupted(interrupt: BaseException, outer: Any, operands: tuple, count: int, kwargs: dict) -> tuple[Any, tuple]:
    """Deliver an interrupt or a refusal from the compiler to the user's `try`, as if the callee had raised it."""

    def fail(*args: Any, **kwargs: Any) -> None:
        raise interrupt

    position = len(operands) - count + 1  # of the callee, after the classes
    operands = (*operands[:position], fail, *operands[position + 1 :])
    obstacle = DifferentiationError("the call was interrupted", remedy="Call it again.")
    return opaque.forward(obstacle, True, _JUDGE, outer, operands, kwargs)


def run_forward(outer: Any, operands: tuple, kwargs: dict) -> tuple[Any, tuple]:
    """Run the forward half of a split call. `forward(forward, f, x)` is `f` split twice."""
    if type(outer) is types.FunctionType:  # as in a recursion, which must be quick
        for variant in variants((id(outer.__code__), tiers.running_tier())).all:
            if variant.run is not None and (inputs := variant.entry(outer, operands, kwargs)) is not MISS:
                return variant.run(*inputs)
    callee, args, depth = outer, operands, 1
    while callee is runtime.forward:
        callee, args, depth = args[0], args[1:], depth + 1
    try:
        return _run_split(outer, operands, kwargs, callee, args, depth)
    except DifferentiationError as refusal:
        if callee is not runtime.attempt or BaseException not in args[0]:
            raise
        return _interrupted(refusal, outer, operands, len(args), kwargs)  # so that the function's cleanup runs


def run_if_pure(callee: Any, args: tuple, kwargs: dict) -> Any:
    if only_computes(callee, args, kwargs):
        return callee(*args, **kwargs)
    return runtime.forward(callee, *args, **kwargs)[0]


def _labelled(callee: Any, args: tuple, kwargs: dict, variant: _Variant, is_careful: bool) -> tuple | None:
    """(variant, inputs, the callee and its arguments, whether it only reads) for a call on data such as a Series."""
    call = [callee, *args]
    function, given = unwrapped(callee, args)
    place = len(args) - len(given)
    if (staged := stage(function, given, kwargs)) is None:
        return None
    if staged.callee is None:
        variant, inputs = replace(variant, obstacle=staged.refusal or variant.obstacle), ()
    else:
        call[place], tag = staged.callee, given[1] if function is runtime.call_method else callee_key(function)
        variant, inputs = _resolve(call[0], tuple(call[1:]), kwargs, is_careful, tag)
    return replace(variant, is_repeatable=staged.is_repeatable), inputs, tuple(call), staged.reads_only


def _with_labels(result: Any, label: Callable[[Any], Any], depth: int) -> Any:
    return (_with_labels(result[0], label, depth - 1), result[1]) if depth else label(result)


def _run_plain(plain: Plain, depth: int) -> tuple[Any, tuple]:
    """The labels go on afterwards, since the result's derivative is found by address."""
    if any(getattr(each, "nbytes", 0) >= 1 << 17 for each in plain.args):  # which no signature has shown
        reserve_room()
    outer, *operands = (runtime.forward,) * (depth - 1) + (plain.callee, *plain.args)
    with np.errstate(all="ignore" if plain.is_quiet else None):
        pair = _run_split(outer, tuple(operands), {}, plain.callee, plain.args, depth)
    return _with_labels(pair, plain.labelled, depth) if plain.axes else pair


def _run_split(outer: Any, operands: tuple, kwargs: dict, callee: Any, args: tuple, depth: int) -> tuple[Any, tuple]:
    is_careful, reads_only, found, judge = tiers.is_careful(), callee is runtime.backward, None, _JUDGE
    if callee is runtime.backward:
        half, inputs = getattr(args[1][0], "half", None), args
        obstacle = args[1][1].error if half is None else None
        if type(args[0]) is runtime.DeviceShadows:
            inputs = (*args[:2], args[0].prepare(args[1][0], args[2]))
    elif _is_on_constants(callee, args):
        if not only_computes(callee, args, kwargs):
            tiers.give_up(is_hopeless=True)
        half, obstacle = None, foreign.no_rule(*unwrapped(callee, args))
        judge = _JUDGE if packages.may_hold_derivatives else _ON_CONSTANTS
    elif isinstance(callee, Half):
        half, inputs, obstacle = callee, args, None
    else:
        try:
            variant, inputs = _resolve(callee, args, kwargs, is_careful)
            if variant.half is None and not kwargs and (plain := as_plain(callee, args)):
                return _run_plain(plain, depth)
            if variant.half is None and (found := _labelled(callee, args, kwargs, variant, is_careful)):
                variant, inputs, call, reads_only = found
                whole = (runtime.forward,) * (depth - 1) + call
                callee, args, outer, operands = call[0], call[1:], whole[0], whole[1:]
        except KeyboardInterrupt as interrupt:
            if callee is not runtime.attempt or not isinstance(interrupt, args[0]):
                raise
            return _interrupted(interrupt, outer, operands, len(args), kwargs)
        half, obstacle = variant.half, variant.obstacle
        if not (is_careful or variant.is_repeatable or (half is None and only_computes(callee, args, kwargs))):
            tiers.give_up(is_hopeless=True)
        if variant.needs_rows:
            hooks.note_reverse_only()
        elif half is not None and variant.run is None and type(outer) is types.FunctionType and not is_library(outer):
            if (is_careful or variant.is_repeatable) and not (variant.is_outdated or found):
                variant.run = half.forward(is_careful).run
                variants((id(outer.__code__), tiers.running_tier())).add(variant)
    if half is None:
        assert obstacle is not None
        reads_only = reads_only or foreign.reads_only(callee, args, kwargs)
        function, given = unwrapped(callee, args)
        receiver = given[0] if given and any(function is each for each in _ON_A_RECEIVER) else None
        if holds_values(type(receiver)) and only_computes(callee, args, kwargs):
            reads_only = opaque.ON_VALUES
        written = opaque.backward if outer is runtime.backward else outer
        return opaque.forward(obstacle, reads_only, judge, written, operands, kwargs)
    for _ in range(depth):
        half = half.forward(is_careful)
    return half.run(*inputs)
