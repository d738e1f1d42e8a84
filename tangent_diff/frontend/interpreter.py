"""Dispatches calls. Every other module of the front end reaches it through `Context.call`."""

from __future__ import annotations

import enum
import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .. import runtime
from ..ir.builder import TO_HOST, Builder
from ..ir.nodes import Op, Var
from ..ir.primitive import Effect, Primitive
from ..ir.types import Numeric, Object
from ..rules.core import objects
from ..rules.on_device import host_twin
from ..rules.optional import load_optional_rules
from ..rules.table import AT_COMPILE_TIME, RULES
from ..runtime.errors import DifferentiationError
from ..runtime.roles import Role, role_of
from .calls import (
    emitted,
    foreign,
    functions,
    intrinsics,
    methods,
    numba_functions,
    numerics,
    replay,
    scipy_source,
    stdlib,
    templates,
)
from .calls.operators import INTRINSICS
from .context import Context
from .flow.feedback import Feedback
from .flow.variation import may_vary, taint
from .inputs import Inputs
from .layers import loops
from .layers.runs import Cuts
from .objects import classes, construction, heap, intercepting, reflection, stand_ins
from .objects.layouts import Layouts, LearnedTypes
from .parsing.origins import ADJOINTS, is_internal, is_library, module_name, package, rule_for
from .signals import Declined, NeedsRuntime, Restart, Unreachable
from .syntax import local_classes, managers, patterns
from .values import MISSING, Bound, Closure, Compiled, Derived, Method, Partial, Ref, Template, is_numeric, is_unknown

__all__ = [
    "Interpreter",
    "expand_rule",
    "intercepting",
    "intrinsics",
    "local_classes",
    "managers",
    "patterns",
    "reflection",
    "stdlib",
]  # the modules register handlers


INTRINSICS.update({**stand_ins.HELPERS, objects.as_pieces: loops.note_pieces})
_PLAIN_CALLABLES = {types.FunctionType, types.BuiltinFunctionType, np.ufunc, type(np.sum)}


class Driver(NamedTuple):
    """Callbacks into the driver, for the calls that the front end cannot expand alone."""

    differentiate: Callable[[Context, Derived, tuple, dict], Any]
    call_with_rule: Callable[[Context, Any, tuple, dict], Any]


@dataclass
class Lessons:
    """What one compilation attempt passes on to the next."""

    failed: set = field(default_factory=set)  # speculations
    types: LearnedTypes = field(default_factory=dict)
    cuts: Cuts = field(default_factory=dict)
    device: bool = False


class Interpreter(Context):
    def __init__(
        self, builder: Builder, inputs: Inputs, driver: Driver | None, lessons: Lessons, jit: bool = False
    ) -> None:
        super().__init__(builder, inputs, lessons.failed, jit)
        self._driver, self.layouts = driver, Layouts(self, lessons.types)
        self.feedback = Feedback(self)

    def call(self, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.apply(callee, args, kwargs)

    def apply(self, callee: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        kind = type(callee)
        if kind is types.BuiltinFunctionType and not ADJOINTS:  # most calls are of operators and `getattr`
            handler = INTRINSICS.get(callee)
            if not kwargs and len(args) in _ARITIES.get(handler, ()):
                return handler(self, *args)  # type: ignore[misc]
        if kind is Primitive:
            return numerics.emit(self, callee, args)
        if kind in _PLAIN_CALLABLES and not ADJOINTS:
            return self.apply_constant(callee, args, kwargs)
        if isinstance(callee, Closure):
            return functions.inline(self, callee, args, kwargs)
        if isinstance(callee, Bound):
            return self.apply(callee.function, (callee.receiver, *args), kwargs)
        if isinstance(callee, Method):
            return methods.call_builtin_method(self, callee.receiver, callee.name, args, kwargs)
        if isinstance(callee, Template):
            return templates.call(self, callee, *args)
        if isinstance(callee, Partial):
            return self.apply(callee.function, (*callee.args, *args), dict(callee.keywords) | kwargs)
        if isinstance(callee, Derived) and self._driver is not None:
            try:
                return self._driver.differentiate(self, callee, args, kwargs)
            finally:
                stand_ins.check_speculations(self)
        if (
            isinstance(callee, (Ref, tuple, enum.Enum))
            and (method := classes.special_method(self, callee, "__call__")) is not MISSING
        ):
            return self.apply(method, args, kwargs)
        if isinstance(callee, Ref) and stand_ins.has_method(callee, "__call__"):
            return stand_ins.call(self, "__call__", (callee, *args), kwargs, (callee, args))
        if isinstance(callee, Var) and callee.type == Object(runtime.Shadows):
            return emitted.call_shadows(self, callee, *args)
        if is_unknown(callee) or issubclass(classes.class_of(callee) or object, Compiled):
            return foreign.at_runtime(self, callee, args, kwargs)
        if (member := numerics.method_rule(callee, "__call__")) is not None:
            return numerics.call_rule(self, member, (callee, *args), kwargs, (callee, args))
        if isinstance(callee, (Var, Ref, tuple)) or not callable(callee):
            return foreign.as_written(self, callee, args, kwargs)
        in_rule = Role.PLAIN_CALLS in self.role and is_library(callee)
        if self._driver is not None and not in_rule and rule_for(callee) is not None:
            return self._driver.call_with_rule(self, callee, args, kwargs)
        return self.apply_constant(callee, args, kwargs)

    def roll(self, indices: range, body: Callable[[Any], Any], token: Any, sequences: tuple = ()) -> bool:
        return loops.roll(self, indices, body, token, sequences)

    def note_write(self, target: Any, value: Any) -> None:
        if self.is_lazy and target not in self.tainted and may_vary(self, value):
            taint(self, target, is_stored=True)

    def apply_body(self, rule: Callable, args: tuple, kwargs: dict[str, Any]) -> Any:
        found = replay.call(self, rule, args, kwargs, lambda *call: _Recorder(self).record(*call))
        return self.apply(rule, args, kwargs) if found is MISSING else found

    def apply_constant(self, callee: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
        if package(callee) in ("cupy", "cupyx") and hasattr(callee, "__name__"):
            if callee.__name__ == "get_array_module":
                return np  # new arrays go on the device in a device program anyway
            if callee.__name__ == "asnumpy" and is_numeric(args[0]):
                return self.emit(TO_HOST, args[0]) if getattr(args[0].type, "device", False) else args[0]
            callee = host_twin(callee)
        if (
            isinstance(callee, (types.MethodDescriptorType, types.WrapperDescriptorType))
            and callee not in INTRINSICS
            and args
        ):
            return self.apply(Method(args[0], callee.__name__), args[1:], kwargs)
        if self.transforming and numba_functions.is_inside(self):
            callee, args, kwargs = numba_functions.as_numba_means(callee, args, kwargs)
        load_optional_rules()
        hashable = type(callee).__hash__ is not None
        if hashable and callee in INTRINSICS:
            handler = INTRINSICS[callee]
            if not kwargs and len(args) in _ARITIES.get(handler, ()) or _accepts(handler, args, kwargs):
                return handler(self, *args, **kwargs)
            return foreign.as_written(self, callee, args, kwargs)
        if hashable and callee in AT_COMPILE_TIME:
            return numerics.call_helper(self, callee, args, kwargs)
        is_ours = isinstance(callee, types.FunctionType) and is_internal(callee)
        if hashable and callee in RULES and getattr(RULES[callee], "body", None) is not callee:
            return numerics.call_rule(self, callee, args, kwargs)
        if is_ours and _may_inline(self, callee):
            return functions.inline(self, functions.own_closure(self, callee), args, kwargs)
        if callee is runtime.forward or callee is runtime.backward:
            return foreign.at_runtime(self, callee, args, kwargs)
        if (result := stdlib.call_wrapped(self, callee, args, kwargs)) is not MISSING:
            return result
        for library in (numba_functions, scipy_source):
            if (result := library.call(self, callee, args, kwargs)) is not MISSING:
                return result
        if package(callee) == "tqdm" and (bar := stdlib.progress_bar(self, callee, args, kwargs)) is not MISSING:
            return bar
        if isinstance(callee, type) and (made := construction.construct(self, callee, args, kwargs)) is not MISSING:
            return made
        if numerics.holds_unknown(self, (*args, *kwargs.values())) and foreign.is_numerical(callee, args, kwargs):
            return foreign.at_runtime(self, callee, args, kwargs)
        return foreign.as_written(self, callee, args, kwargs)


class _Recorder(Interpreter):
    def __init__(self, outer: Interpreter) -> None:
        builder = Builder(derived=outer.builder.derived)
        super().__init__(builder, Inputs(builder, shared=False), None, Lessons())
        self.python_scalars, self.is_alone = outer.python_scalars, outer.is_alone
        self._steps: list[tuple[Op, Any]] = []
        self._types: list[tuple[Var, Any]] = []
        self._frame: Any = None

    def emit(self, primitive: Primitive, *args: Any, type_: Any = None) -> Any:
        count, result = len(self.builder.nodes), super().emit(primitive, *args, type_=type_)
        if len(self.builder.nodes) > count and isinstance(op := self.builder.nodes[-1], Op):
            if primitive.effect is not Effect.PURE or op.is_test or self.nesting or replay.holds_lengths((args, type_)):
                raise replay.NotReplayable
            self._steps.append((op, type_))
            self._types += [(var, var.type) for var in op.results]
            self._frame = self.frame
        return result

    def on_entry(self, value: Any) -> tuple[str, Any] | None:
        if (found := super().on_entry(value)) is None and not self.is_alone:
            raise replay.NotReplayable  # the real program's guard might know the value
        return found

    def cannot_fail(self, value: Any) -> Any:
        raise replay.NotReplayable

    def record(self, rule: Any, args: tuple, kwargs: dict, params: list[Var]) -> replay.Recording:
        try:
            result = functions.inline(self, functions.own_closure(self, rule), args, kwargs)
        except (Declined, NeedsRuntime, Unreachable, Restart, DifferentiationError):
            raise replay.NotReplayable from None
        is_plain = all(
            var.type is found and isinstance(found, Numeric) and not var.may_be_zero for var, found in self._types
        )
        is_straight = self.builder.nodes == [op for op, _ in self._steps] and not self.unchecked
        if not (is_plain and is_straight and _is_flat(result)) or any(var.name for var in params):
            raise replay.NotReplayable
        return replay.Recording(params, self._frame, self._steps, result)


def _is_flat(value: Any) -> bool:
    return all(map(_is_flat, value)) if isinstance(value, tuple) else value is None or is_numeric(value)


_ARITIES: dict[Any, set[int]] = {}


def _accepts(handler: Any, args: tuple, kwargs: dict) -> bool:
    try:
        inspect.signature(handler).bind(None, *args, **kwargs)
    except TypeError:
        return False
    if not kwargs:
        _ARITIES.setdefault(handler, set()).add(len(args))
    return True


def _may_inline(cx: Context, function: types.FunctionType) -> bool:
    """The runtime's helpers run as written, except those through which run time re-enters the compiler."""
    if Role.HELPER not in role_of(module_name(function)):
        return True
    is_outermost = all(frame.code is runtime.attempt.__code__ for frame in cx.stack) and len(cx.stack) < 2
    return cx.inputs.shared and (
        function is runtime.apply and is_outermost or function is runtime.attempt and not cx.stack
    )


def expand_rule(builder: Builder, rule: Callable, args: tuple, python_scalars: bool = False) -> Any:
    """Inline a rule's body on IR operands."""
    cx = Interpreter(builder, Inputs(builder, shared=False), None, Lessons())
    cx.python_scalars, cx.is_alone = python_scalars, True
    if (found := replay.call(cx, rule, args, {}, lambda *call: _Recorder(cx).record(*call))) is not MISSING:
        return found

    def value(operand: Any) -> Any:
        return heap.new(cx, list, map(value, operand)) if isinstance(operand, list) else operand

    def result(found: Any) -> Any:
        return [result(item) for item in heap.items(cx, found) or ()] if isinstance(found, Ref) else found

    return result(functions.inline(cx, functions.own_closure(cx, rule), tuple(map(value, args)), {}))  # type: ignore[arg-type]
