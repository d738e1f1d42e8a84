"""Functions of SciPy that have no rule but are written in Python. They are inlined as the user's are."""

from __future__ import annotations

import inspect
import sys
import types
import warnings
from typing import Any

import numpy as np

from ...ir.nodes import Var, map_operand, numeric_type, type_of, variables
from ...ir.primitive import Aliasing
from ...ir.types import Numeric, Object, is_array_type, sample, type_of_value
from ...rules import exclusions
from ...rules.core import objects
from ...rules.scipy import shortcuts
from ...runtime.errors import DifferentiationError
from ...runtime.libraries import is_scipys
from ..context import Context
from ..flow.variation import may_vary
from ..inputs import CACHED
from ..objects import heap
from ..parsing.followed import is_followed
from ..parsing.origins import package
from ..signals import Declined, NeedsRuntime, Raised, Unreachable, Unsupported
from ..values import MISSING, Partial, is_constant, is_text, parts_of, rebuild
from . import foreign, functions, numerics, purity
from .operators import INTRINSICS, intrinsic

# Their answers depend only on the classes and dtypes of their arguments.
_ABOUT_TYPES = set(
    """array_namespace can_cast common_type device finfo iinfo isMaskedArray isdtype iscomplexobj isrealobj issubdtype
    iterable promote_types result_type xp_default_dtype xp_result_device xp_result_type is_array_api_obj
    is_array_api_strict is_cupy is_dask is_jax is_lazy_array is_marray is_masked is_numpy is_torch""".split()
)
_FAILURES = (TypeError, ValueError, LookupError, AttributeError, AssertionError)
_GIVING_UP = (DifferentiationError, Declined, NeedsRuntime, Unreachable, Raised, *_FAILURES)


def _home(callee: Any) -> str:
    return str(getattr(callee, "__module__", ""))


def _is_inside(cx: Context) -> bool:
    """Whether the innermost code that is not a rule's is SciPy's."""
    frame = next((f for f in reversed(cx.stack) if not f.internal or f.scope is vars(shortcuts)), None)
    return frame is not None and (frame.internal or is_scipys(frame.code.co_filename))


def call(cx: Context, callee: Any, args: tuple, kwargs: dict) -> Any:
    """The result, or MISSING if the call is left to run as written."""
    if package(callee) not in ("scipy", "numpy") or cx.builder.device:
        return MISSING
    operands, is_inside = (*args, *kwargs.values()), _is_inside(cx)
    if is_inside or _home(callee).startswith(exclusions.SCIPY_HELPERS):
        for attempt in (_answer, _evaluate, _shortcut, _construct):
            if (result := attempt(cx, callee, args, kwargs)) is not MISSING:
                return result
    if not isinstance(callee, types.FunctionType) or not is_followed(callee):
        return MISSING
    is_helper = is_inside and not foreign.is_pure_call(callee, args, kwargs)  # or its result's type would be lost
    if not (is_helper or may_vary(cx, operands)):
        return MISSING
    if numerics.holds_unknown(cx, operands):
        return foreign.at_runtime(cx, callee, args, kwargs)
    return _enter(cx, callee, args, kwargs) if is_inside else _enter_or_defer(cx, callee, args, kwargs)


def _enter(cx: Context, callee: Any, args: tuple, kwargs: dict) -> Any:
    if callee.__code__.co_name == "axis_nan_policy_wrapper":
        return _with_axis_and_nans(cx, callee, args, dict(kwargs))
    name = f"{_home(callee)}.{callee.__qualname__}"
    caller = cx.frame.code.co_name.lstrip(".") if _is_inside(cx) else ""
    if body := shortcuts.SHORTCUTS.get(name) or shortcuts.SHORTCUTS.get(f"{callee.__name__} in {caller}"):
        return cx.apply(body, args, kwargs)
    if name in shortcuts.PRELUDES:
        args, kwargs = cx.apply(shortcuts.PRELUDES[name], args, kwargs), {}
    root = cx.inputs.root(callee, callee.__name__)
    if "source" not in root.children:
        root.type = type_of_value(callee)
        root.children["source"] = cx.inputs._closure(root)
    return functions.inline(cx, root.children["source"], args, kwargs)


def _enter_or_defer(cx: Context, callee: Any, args: tuple, kwargs: dict) -> Any:
    """Whatever goes wrong in SciPy's source, the call still runs, and is refused only if its derivative is needed."""
    mark = cx.mark()
    try:
        return _enter(cx, callee, args, kwargs)
    except _GIVING_UP as error:
        cx.rollback(mark)
        if not isinstance(error, DifferentiationError):
            return foreign.as_written(cx, callee, args, kwargs, str(error) if isinstance(error, Declined) else "")
        if cx.inputs.shared and all(frame.internal for frame in cx.stack):
            raise Unsupported(error._problem, error._chain or cx.chain_of(error), error._why, error._remedy) from None
        return foreign.at_runtime(cx, callee, args, kwargs)


def _answer(cx: Context, callee: Any, args: tuple, kwargs: dict) -> Any:
    name = getattr(callee, "__name__", "")
    if name not in _ABOUT_TYPES and not (name.startswith("is_") and name.endswith(("_array", "_namespace"))):
        return MISSING
    if name == "array_namespace" and not getattr(sys.modules.get(_home(callee)), "SCIPY_ARRAY_API", True):
        return callee()
    try:
        given = numerics.operand(cx, args), {key: numerics.operand(cx, each) for key, each in kwargs.items()}
        if not all(isinstance(var.type, Numeric) for var in variables(given)):
            return MISSING
        cx.exactly(*variables(given))
        args, kwargs = map_operand(lambda var: sample(numeric_type(var)), given)
        return callee(*args, **kwargs)
    except (Declined, NeedsRuntime, *_FAILURES):
        return MISSING


def _setting(cx: Context, value: Any) -> Any:
    """An option as a constant, or MISSING. Lengths stay symbols, so that another one compiles nothing."""
    if isinstance(value, Var):
        return cx.specialise(value) if value in cx.inputs.sources else MISSING
    if type(value) is tuple:
        parts = tuple(_setting(cx, part) for part in value)
        return MISSING if any(part is MISSING for part in parts) else parts
    is_plain = is_constant(value) and (purity.is_inert(value) or isinstance(value, types.ModuleType))
    return value if is_plain else MISSING


def _evaluate(cx: Context, callee: Any, args: tuple, kwargs: dict) -> Any:
    """Compute a table such as a window or quadrature nodes while compiling, which also gives its type."""
    is_function = isinstance(callee, (types.FunctionType, CACHED)) and _home(callee).startswith(exclusions.SCIPY_TABLES)
    if not is_function or not purity._DRAWS.isdisjoint(inspect.signature(callee).parameters):
        return MISSING
    if (given := _setting(cx, (*args, *kwargs.values()))) is MISSING:
        return MISSING
    try:
        with warnings.catch_warnings(action="error"):
            result = callee(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))
    except Exception:
        return MISSING
    return _as_value(cx, result, callee.__name__.strip("_")) if _is_table(result) else MISSING


def _is_table(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_table, value))
    return isinstance(type_of_value(value), Numeric) or purity.is_immutable(value)


def _as_value(cx: Context, value: Any, name: str) -> Any:
    if type(value) is tuple:
        return rebuild(value, [_as_value(cx, part, name) for part in parts_of(value) or ()])
    if not isinstance(value, np.ndarray):
        return value
    return cx.call(np.copy, cx.inputs.value(cx.inputs.root(value.copy(), name)))


def _in_numpy(callee: Any) -> Any:
    """The function of NumPy that one of `array_api_compat` wraps, or None."""
    name, (prefix, found, _) = callee.__name__, _home(callee).partition("array_api_compat.")
    for path, module in (("", np), (".linalg", np.linalg), (".fft", sys.modules.get("numpy.fft"))) if found else ():
        if getattr(sys.modules.get(f"{prefix}{found}numpy{path}"), name, None) is callee:
            return getattr(module, name, None)
    return None


def _shortcut(cx: Context, callee: Any, args: tuple, kwargs: dict) -> Any:
    if not _home(callee).startswith(exclusions.SCIPY_HELPERS) or not hasattr(callee, "__qualname__"):
        return MISSING
    if (body := shortcuts.SHORTCUTS.get(callee.__qualname__) or _in_numpy(callee)) is None:
        return MISSING
    named, mark = {key: each for key, each in kwargs.items() if key != "device"}, cx.mark()
    try:
        return cx.apply(body, args, named)
    except (Declined, NeedsRuntime) as reason:
        cx.rollback(mark)
        if isinstance(reason, NeedsRuntime) or numerics.holds_unknown(cx, (*args, *kwargs.values())):
            return foreign.at_runtime(cx, callee, args, kwargs)
        return foreign.as_written(cx, callee, args, kwargs, str(reason))


def _construct(cx: Context, callee: Any, args: tuple, kwargs: dict) -> Any:
    if not inspect.isclass(callee):
        return MISSING
    if issubclass(callee, Warning) and all(map(is_text, args)) and not kwargs:
        return cx.emit(objects.format_call, callee, args, {}, type_=Object(callee))
    if not _is_inside(cx):  # a stand-in is being made real
        return MISSING
    if callee.__name__ == "at" and len(args) in (1, 2):
        return heap.new(cx, shortcuts.Update, {"parts": (callee, *args, None)[:3]})
    return _result(cx, callee, args, kwargs) if hasattr(callee, "_extra_fields") else MISSING


def _result(cx: Context, callee: Any, args: tuple, kwargs: dict) -> Any:
    if len(args) > len(callee._fields) or not kwargs.keys() >= {*callee._extra_fields}:
        return MISSING
    parameters = list(inspect.signature(callee.__init__).parameters.values())[1:]
    # With its defaults filled in, the results of two branches are alike.
    given = {each.name: each.default for each in parameters if each.kind is not each.VAR_KEYWORD}
    given |= dict(zip(callee._fields, args, strict=False)) | dict(sorted(kwargs.items()))
    for name in (*callee._fields, *callee._extra_fields):
        shortcuts.declare_field(name)
    later = given["statistic"] if callee.__name__ == "PearsonRResult" else None, None
    return heap.new(cx, shortcuts.Result, {"kind": callee, "names": (*given,), "values": (*given.values(), *later)})


@intrinsic(shortcuts.realise)
def _realise(cx: Context, kind: Any, names: tuple, values: tuple) -> Any:
    """The items keep their derivatives. What `__init__` adds is stored where an uncompiled call is seen to write it."""
    made = cx.emit(objects.new, kind, {k: heap.box(cx, values[k]) for k in range(len(kind._fields))})
    later = {key: each for key, each in zip(shortcuts.LATER, values[len(names) :], strict=True) if each is not None}
    arguments = dict(zip(names, values, strict=False))
    extras = {name: arguments[name] for name in kind._extra_fields}
    cx.emit(objects.store, made, "__dict__", True, heap.box(cx, heap.new(cx, dict, extras | later)))
    if package(kind.__init__) == "scipy":  # it was not generated, so it stores more
        copies = {k: cx.call(np.copy, v) if is_array_type(type_of(v)) else v for k, v in arguments.items()}
        foreign.at_runtime(cx, kind.__init__, (made,), copies)  # it would be taken to write into the arrays
    return made


@intrinsic(shortcuts.is_read_only)
def _is_read_only(cx: Context, array: Any) -> bool:
    while (op := cx.builder.definitions.get(array)) and op.primitive.aliasing in (Aliasing.VIEW, Aliasing.MAYBE_VIEW):
        if op.primitive.overlaps:
            return True
        array = op.args[0]
    return False


def _with_axis_and_nans(cx: Context, wrapper: Any, args: tuple, named: dict) -> Any:
    """Sort the arguments as the decorator in `scipy.stats` does. Its settings are in its closure."""
    settings = inspect.getclosurevars(wrapper).nonlocals
    function, count = settings["hypotest_fun_in"], settings["n_samples"]
    if named.pop("_no_deco", False) is True:
        return cx.apply(function, args, named)
    names = list(inspect.signature(function).parameters)
    names = [f"sample {k}" for k in range(len(args))] + names[1:] if count is None else names
    if len(args) > len(names) or not named.keys().isdisjoint(names[: len(args)]):
        raise Declined("its arguments do not fit")
    named |= zip(names, args, strict=False)
    count = count(named) if callable(count) else count or len(args)
    extras = [name for name in settings["kwd_samples"] if named.get(name) is not None]
    samples = tuple(named.pop(name) for name in names[:count] + extras)
    options = {"axis": settings["default_axis"], "nan_policy": "propagate", "keepdims": False}
    options = {key: numerics.constant(cx, named.pop(key, default)) for key, default in options.items()}

    def compute(ready: Any, axis: Any) -> Any:
        given = heap.items(cx, ready) or []
        keywords = named | dict(zip(extras, given[count:], strict=True)) | ({} if axis is None else {"axis": axis})
        return cx.apply(function, tuple(given[:count]), keywords)

    def is_too_small(ready: Any) -> Any:
        return _enter(cx, settings["is_too_small"], (ready, heap.new(cx, dict, named)), {})

    takes_axis = "axis" in names and not settings["override"]["vectorization"]
    traits = settings["paired"], takes_axis, settings["override"]["nan_propagation"]
    steps = (Partial(_run_step, (step,), ()) for step in (compute, is_too_small))
    return cx.apply(shortcuts.with_axis_and_nans, (*steps, traits, samples), options)


def _run_step(step: Any, *args: Any) -> Any:
    """Lets traced code call back into this module."""
    return step(*args)


INTRINSICS[_run_step] = lambda cx, step, *args: step(*args)
