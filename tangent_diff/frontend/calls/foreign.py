"""Calls that are not inlined: those resolved at run time, and those that have no rule."""

from __future__ import annotations

import contextlib
import enum
import io
import logging
import os
import random
import sys
import time
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from ... import runtime
from ...ir.builder import TO_DEVICE, on_device
from ...ir.nodes import If, Var, map_operand, type_of, variables
from ...ir.types import FLOAT, INT, UNKNOWN, Dim, Kind, Numeric, Object, fresh_length, is_array_type, type_of_value
from ...rules import exclusions
from ...rules.core import logic, objects
from ...rules.core.shapes import as_dim
from ...runtime import call_method
from ...runtime.calls.channels import is_installed
from ...runtime.errors import NO_RULE_REMEDY
from ...runtime.objects import unwrapped
from ..context import Context
from ..flow.variation import may_vary, taint
from ..objects import heap
from ..parsing.origins import is_library, module_name, package, qualified_name
from ..signals import OverBudget, Unsupported
from ..values import MISSING, Bound, Closure, Ref, is_constant, is_text, is_unknown
from . import purity

_REPORTERS = {
    print,
    warnings.warn,
    time.sleep,
    logging.debug,
    logging.info,
    logging.warning,
    logging.error,
    logging.log,
}
_REPORTING_METHODS = {"debug", "info", "warning", "error", "critical", "log", "exception", "write", "flush"}
_REPORTING_PACKAGES = {"matplotlib", "seaborn", "plotly", "tqdm", "rich", "logging", "pprint", "IPython", "wandb"}
_WRITERS = (np.save, np.savez, np.savez_compressed, np.savetxt)
_CLOCKS = {time.time, time.perf_counter, time.process_time, time.monotonic}
_SHAPE_FOLLOWS = {"argmax", "argmin", "argsort", "round", "around", "eye", "identity", "tri", "isclose", "tril", "triu"}
_ABOUT_MEMORY = ("shares_memory", "may_share_memory", "isfortran")
_STATIC_KEYWORDS = ("axis", "axes", "keepdims", "dtype", "mode", "ord")


def _generators() -> tuple[type, ...]:
    """The random generator classes. This is a function because np.random is slow to import."""
    return np.random.Generator, np.random.RandomState, random.Random, *_device_generators()


def _device_generators() -> tuple[type, ...]:
    return (sys.modules["cupy.random"].Generator,) if "cupy.random" in sys.modules else ()


def _name(callee: Any, args: tuple) -> str:
    return args[1] if callee is call_method else getattr(callee, "__name__", "")


def _receiver(callee: Any, args: tuple) -> Any:
    if callee is not call_method:
        return type(getattr(callee, "__self__", None))
    found = type_of(args[0])
    return np.ndarray if isinstance(found, Numeric) else getattr(found, "cls", None) or object


def describe(callee: Any, args: tuple) -> str:
    if callee is call_method:
        return f"{getattr(args[0], 'cls', _receiver(callee, args)).__name__}.{args[1]}"
    if callee is runtime.keys_of:
        return "the keys of a dict"
    if isinstance(callee, Var):
        return f"calling a {(getattr(callee.type, 'cls', None) or object).__name__}"
    return qualified_name(callee)


def is_numerical(callee: Any, args: tuple, kwargs: dict) -> bool:
    """Whether this is a function of NumPy or SciPy that only reads its arguments. It may read or write files."""
    if purity.may_write(_name(callee, args), kwargs):
        return False
    if callee is call_method:
        return issubclass(_receiver(callee, args), (np.ndarray, *_generators()))
    numerical = package(callee) in ("numpy", "scipy", "math", "cmath") or _receiver(callee, args) is np.ufunc
    return numerical or _is_draw(callee, args)


def is_pure_call(callee: Any, args: tuple, kwargs: dict) -> bool:
    if callee is call_method:
        return _receiver(callee, args) is np.ndarray and purity.is_pure_method(args[1], kwargs)
    return not _is_draw(callee, args) and purity.is_pure(callee, args, kwargs)


def _can_be_tried(callee: Any, args: tuple, kwargs: dict) -> bool:
    """Whether a trial call on made-up values has no side effects. A draw is tried on a scratch generator."""
    if _receiver(callee, args) in _generators():
        return not purity.may_write(_name(callee, args), kwargs)
    return _makes_generator(callee) or is_pure_call(callee, args, kwargs)


def _makes_generator(callee: Any) -> bool:
    if package(callee) != "numpy":
        return callee is random.Random
    return getattr(callee, "__name__", "") in ("default_rng", "RandomState")


def is_progress_bar(cls: Any) -> bool:
    return isinstance(cls, type) and package(cls) == "tqdm" and hasattr(cls, "set_postfix")


def _is_draw(callee: Any, args: tuple) -> bool:
    return issubclass(_receiver(callee, args), _generators()) or module_name(callee).startswith("numpy.random")


def reads_only(callee: Any, args: tuple, kwargs: dict) -> bool:
    """For actual objects at run time: whether the call is known to change none of its arguments."""
    callee, args = unwrapped(callee, args)
    if purity.only_moves_items(callee, args) or purity.only_inspects(callee, args):
        return True
    if callee is call_method and isinstance(args[0], (str, logging.Logger, io.IOBase)):
        return True
    if any(callee is known for known in (*_REPORTERS, *purity.BUILTINS, *_WRITERS, getattr)):
        return True
    if package(args[0] if callee is call_method else callee) in _REPORTING_PACKAGES:
        return True
    if callee is call_method and module_name(type(args[0])).startswith("scipy.spatial"):  # trees, hulls and meshes
        return args[1] not in ("add_points", "__setitem__")
    return is_numerical(callee, args, kwargs) and not any(map(callable, args))


def at_runtime(
    cx: Context, callee: Any, args: tuple, kwargs: dict, writes: bool = True, site: Any = None, is_followed: bool = True
) -> Any:
    """Leave a call to run time, where it re-enters the compiler if it needs a derivative.

    `site` names it for type feedback. Without `is_followed`, a lean run could not tell what the call changes.
    """
    if cx.inputs.shared and all(frame.code.co_filename.startswith(_RUNTIME) for frame in cx.stack):
        if not any(frame.code is runtime.apply.__code__ for frame in cx.stack):  # which only spreads the arguments
            raise no_rule(callee, args)  # this is already a run-time call, so deferring again would not help
    if budget := next((each for each in cx.budgets if each.forbids_calls), None):
        raise OverBudget(budget)
    cx.feedback.require_hope(is_followed)
    writes = writes and not (is_followed and cx.feedback.assume_pure())
    name = args[1] if callee is call_method and is_constant(args[1]) else getattr(callee, "__name__", None)
    site = site or cx.feedback.site(name if type(name) is str else None)
    if not cx.regions:  # a call that has only ever raised has run all the same
        cx.feedback.skip_if_cold(site)
    roles = _roles(cx, callee, (*args, *kwargs.values()))
    boxed = heap.box(cx, callee), tuple(heap.box(cx, a) for a in args), {k: heap.box(cx, v) for k, v in kwargs.items()}
    if writes and "v" in roles:
        taint(cx, (*variables(boxed),))
    if "c" in roles:
        boxed = runtime.with_constants, (roles, boxed[0], *boxed[1]), boxed[2]
    recovers = bool(cx.regions) and cx.regions[-1].recovers
    if recovers:
        boxed = runtime.attempt, (cx.regions[-1].classes, boxed[0], *boxed[1]), boxed[2]
    result = cx.emit(objects.call if writes else objects.query, *boxed)
    if writes:
        heap.unknown_code_ran(cx)
    if cx.regions and not recovers:  # half of a call need not be reversed, so the callee need not catch for itself
        cx.try_last(cx.builder.definitions[result])
    if not recovers:
        return _typed_by_feedback(cx, result, site, writes)
    error = cx.builder.emit(objects.field, result, 1, False, type_=UNKNOWN)  # no number, so it needs no slot
    result = cx.builder.emit(objects.load, result, 0, False)
    node = If(cx.emit(logic.same_object, error, None), [], [], [], cx.builder.location)
    cx.open_exit(node, node.otherwise, cx.leaving(error), cx.state.copy())
    return _typed_by_feedback(cx, result, site, writes)


def _roles(cx: Context, callee: Any, operands: tuple) -> str:
    """For `runtime.with_constants`. Only a package's calls get an estimate, as a wrong one leads to a refusal."""
    function = callee.function if isinstance(callee, Bound) else callee
    is_in_package = cx.frame.is_installed if cx.stack and not isinstance(function, Closure) else False
    is_in_package |= isinstance(function, Closure) and is_installed(function.code.co_filename)
    roles = "".join("v" if may_vary(cx, each) else "c" for each in (callee, *operands)) if cx.is_lazy else ""
    is_telling = "v" not in roles or isinstance(function, Closure) or callee is call_method or is_unknown(callee)
    return roles if is_in_package and is_telling else "v" * ("v" in roles)


def _typed_by_feedback(cx: Context, result: Var, site: Any, writes: bool) -> Any:
    found = cx.feedback.typed(result, site)
    cx.surprises += writes or found is result
    return found


_RUNTIME = os.path.join(runtime.__path__[0], "")


def no_rule(callee: Any, args: tuple, reason: str = "") -> Unsupported:
    name = describe(callee, args)
    reason = reason or exclusions.REFUSED.get(name, "")
    return Unsupported(f"no derivative is known for {name}{reason and f' ({reason})'}", remedy=NO_RULE_REMEDY)


def as_written(cx: Context, callee: Any, args: tuple, kwargs: dict, reason: str = "") -> Any:
    """Run a call that has no rule. It is refused later, if a derivative turns out to need it."""
    folded = _fold(cx, callee, args, kwargs)
    if folded is not MISSING:
        return folded
    name, owner = _name(callee, args), _receiver(callee, args)
    reports = issubclass(owner, (logging.Logger, io.TextIOBase)) and name in _REPORTING_METHODS
    reports |= is_progress_bar(owner) and name.startswith(("set_", "update", "close", "refresh", "write", "reset"))
    if callee is print and isinstance(kwargs.get("file"), Ref):  # the user's own `write` runs
        return at_runtime(cx, callee, args, kwargs)
    if is_constant(callee) and (reports or any(callee is known for known in (*_REPORTERS, *_CLOCKS))):
        if name == "write" and cx.inputs.shared and all(frame.internal for frame in cx.stack):
            raise no_rule(callee, args)  # the caller knows better whether the text has a derivative
        result = (
            INT
            if name == "write" and not is_progress_bar(owner)
            else FLOAT
            if any(callee is clock for clock in _CLOCKS)
            else ()
        )
        primitive = objects.observe if result is FLOAT or callee is time.sleep else objects.report
        return cx.emit(primitive, callee, *_literals(cx, args, kwargs), type_=result) or None
    if callee is np.seterr or callee is warnings.simplefilter or callee is warnings.filterwarnings:
        cx.watches_errors |= any(how not in ("ignore", "warn") for how in (*args[:1], *kwargs.values()))
    if callee is logging.getLogger:
        return cx.emit(objects.observe, callee, *_literals(cx, args, kwargs), type_=Object(logging.Logger))
    if name == "default_rng" and package(callee) == "cupy" and _device_generators():
        return cx.emit(objects.observe, callee, *_literals(cx, args, kwargs), type_=Object(_device_generators()[0]))
    if name == "view" and owner is np.ndarray:
        cx.unsupported("ndarray.view", "Use reshape, astype or x[...] instead.")
    if is_constant(callee) and _can_be_tried(callee, args, kwargs):
        mark = cx.mark()
        typed = _typed(cx, callee, args, kwargs, no_rule(callee, args, reason)._problem)
        if typed is not MISSING:
            return typed
        cx.rollback(mark)
    if cx.inputs.shared and all(frame.internal for frame in cx.stack):
        raise no_rule(callee, args, reason)
    if all(is_constant(each) and not callable(each) or is_text(each) for each in (*args, *kwargs.values())):
        return at_runtime(cx, callee, args, kwargs, writes=not (is_constant(callee) and _is_sealed(callee)))
    return at_runtime(cx, callee, args, kwargs)


def _is_sealed(callee: Any) -> bool:
    """Whether `callee`, given only constants and text, cannot reach the program's memory."""
    return callee is call_method or package(callee) in ("numpy", "scipy", "math", "builtins", "_operator", "time", "os")


def _literals(cx: Context, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    return tuple(heap.literal(cx, arg) for arg in args), {key: heap.literal(cx, arg) for key, arg in kwargs.items()}


def _fold(cx: Context, callee: Any, args: tuple, kwargs: dict) -> Any:
    operands = (*args, *kwargs.values())
    if not (is_constant((callee, *operands)) and purity.is_inert(operands)):
        return MISSING
    is_method = callee is call_method and not isinstance(args[0], (type, np.generic, enum.Enum))
    if not (is_method or purity.is_pure_builtin(callee) or is_pure_call(callee, args, kwargs)):
        return MISSING
    if any(isinstance(each, type) for each in kwargs.values()) and callee is sorted:  # the key would be called
        return MISSING
    try:
        with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
            value = callee(*args, **kwargs)
    except Exception:
        return MISSING
    if type(value) is list and all(map(purity.is_immutable, value)):
        return heap.new(cx, list, value)
    return value if purity.is_immutable(value) else MISSING


def _typed(cx: Context, callee: Any, args: tuple, kwargs: dict, problem: str) -> Any:
    """Learn the result's type by calling the function on examples, twice, with different lengths."""
    kwargs = {k: v if k not in _STATIC_KEYWORDS or (c := cx.specialise(v)) is MISSING else c for k, v in kwargs.items()}
    args, kwargs = _literals(cx, args, kwargs)
    operands = variables((args, kwargs))
    generators = [var for var in operands if issubclass(getattr(var.type, "cls", None) or object, _generators())]
    if any(not isinstance(var.type, Numeric) and var not in generators for var in operands):
        return MISSING
    if _holds_code((args, kwargs)):
        return MISSING
    if generators and not _is_draw(callee, args):  # it is handed a generator, and will advance it
        return MISSING
    name, draws = _name(callee, args), _is_draw(callee, args)
    if _makes_generator(callee):
        cls = np.random.Generator if name == "default_rng" else callee
        return cx.emit(objects.observe, callee, args, kwargs, type_=Object(cls))
    for distinct, pinned in ((True, False), (False, False), (True, True)):
        if pinned:
            args, kwargs = map_operand(lambda v: v if (c := cx.specialise(v)) is MISSING else c, (args, kwargs))
        trials = [_Trial(callee, args, kwargs, base, distinct) for base in (3, 5)]
        found = _result_types(trials, distinct and (draws or name in _SHAPE_FOLLOWS))
        if found is not None:
            break
    else:
        return MISSING
    draws_on_device = issubclass(_receiver(callee, args), _device_generators())
    device = draws_on_device or (any(map(on_device, operands)) and not draws)
    found = tuple(
        replace(each, device=device, kind=Kind.SCALAR if device and not each.ndim else each.kind) for each in found
    )
    example = trials[0].result
    is_single = not isinstance(example, (tuple, list))
    wanted = found[0] if is_single else found
    if name in _ABOUT_MEMORY:
        result = cx.emit(objects.about_memory, callee, args, kwargs, type_=wanted)
    elif exclusions.ZERO.get(describe(callee, args)) is exclusions.STEPS:
        result = cx.emit(objects.discrete, callee, args, kwargs, type_=wanted)
    else:
        result = cx.emit(objects.draw if draws else objects.foreign, callee, args, kwargs, problem, type_=wanted)
    if cx.builder.device and not draws_on_device and (draws or not any(is_array_type(var.type) for var in operands)):
        result = map_operand(lambda var: cx.emit(TO_DEVICE, var) if is_array_type(var.type) else var, result)
    if is_single:
        return result
    return heap.new(cx, list, result) if isinstance(example, list) else tuple.__new__(type(example), result)


def _holds_code(operand: Any) -> bool:
    """Whether a function that is passed `operand` may run user code."""
    if type(operand) in (tuple, list, dict):
        return any(map(_holds_code, operand.values() if type(operand) is dict else operand))
    if isinstance(operand, type):
        return not is_library(operand)
    return not (isinstance(operand, (Var, slice)) or purity.is_inert(operand))


class _Trial:
    """One call on made-up values."""

    def __init__(self, callee: Any, args: tuple, kwargs: dict, base: int, distinct: bool) -> None:
        self.lengths: dict[Dim, int] = {}
        self._base, self._step = base, int(distinct)
        self._random = np.random.default_rng(0)
        self._arrays: list[tuple[np.ndarray, np.ndarray]] = []
        self.result: Any = MISSING
        owner = getattr(callee, "__self__", None)
        if isinstance(owner, _generators()):  # leave the global generators alone
            callee = getattr(self._generator(type(owner)), callee.__name__)
        with contextlib.suppress(Exception), warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            args, kwargs = map_operand(self._example, (args, kwargs))
            result = callee(*args, **kwargs)
            is_whole = not getattr(result, "__dict__", None)  # a tuple's attributes would be lost
            if is_whole and all(np.array_equal(array, before) for array, before in self._arrays):
                self.result = result

    @staticmethod
    def _generator(cls: Any) -> Any:
        return cls(0) if cls in (np.random.RandomState, random.Random) else np.random.default_rng(0)

    def _length(self, dim: Dim) -> int:
        return (
            dim if isinstance(dim, int) else self.lengths.setdefault(dim, self._base + self._step * len(self.lengths))
        )

    def _example(self, var: Var) -> Any:
        found = var.type
        if not isinstance(found, Numeric):
            return self._generator(getattr(found, "cls", object))
        if found.kind is not Kind.ARRAY and found.dtype.kind in "iu":
            value = found.dtype.type(self._length(as_dim(var)))
        elif found.dtype.kind == "b" and not found.ndim:
            raise ValueError("a flag may decide the type of the result")
        else:
            shape = tuple(map(self._length, found.shape))
            value = np.array(self._random.uniform(0.3, 0.7, shape) if found.inexact else np.ones(shape), found.dtype)
        if found.kind is Kind.ARRAY:
            self._arrays.append((value, value.copy()))
            return value
        return value.item() if found.kind is Kind.PYTHON else value[()]


def _result_types(trials: list[_Trial], trust_lengths: bool) -> tuple[Numeric, ...] | None:
    first, second = (list(t.result) if isinstance(t.result, (tuple, list)) else [t.result] for t in trials)
    if len(first) != len(second) or not first or type(trials[0].result) is not type(trials[1].result):
        return None
    symbols: dict[Any, Dim] = {
        (length, trials[1].lengths[dim]): dim for dim, length in trials[0].lengths.items() if dim in trials[1].lengths
    }
    found = []
    for one, other in zip(map(type_of_value, first), map(type_of_value, second), strict=True):
        if not (isinstance(one, Numeric) and isinstance(other, Numeric)) or (one.dtype, one.ndim) != (
            other.dtype,
            other.ndim,
        ):
            return None
        pairs = zip(one.shape, other.shape, strict=True)
        dims = [
            symbols.get((a, b), a if a == b else fresh_length()) if trust_lengths else fresh_length() for a, b in pairs
        ]
        found.append(replace(one, shape=tuple(dims)))
    return tuple(found)


def text(cx: Context, parts: list) -> Any:
    """An f-string. A part is a string, or (value, conversion, format)."""
    if is_constant(tuple(parts)) and purity.is_inert(tuple(parts)):
        convert: dict[str, Any] = {"": lambda value: value, "r": repr, "s": str, "a": ascii}
        with contextlib.suppress(ValueError, TypeError):
            return "".join(p if isinstance(p, str) else format(convert[p[1]](p[0]), p[2]) for p in parts)
    return cx.emit(objects.text, [p if isinstance(p, str) else (heap.literal(cx, p[0]), *p[1:]) for p in parts])
