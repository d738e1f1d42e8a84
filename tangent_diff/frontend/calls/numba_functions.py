"""Functions that Numba compiles. Their source is inlined, and each call checks that the machine code agrees with it."""

from __future__ import annotations

import inspect
import sys
from typing import Any

import numpy as np

from ...analysis.aliases import Aliases, closure
from ...ir.nodes import Function, Var, numeric_type, operations, type_of
from ...ir.types import Kind, Numeric, is_array_type, sample
from ...rules.core import objects
from ...rules.python.numba_functions import over_elements
from ...runtime import require_as_compiled
from ...runtime.calls.numba_functions import dispatcher_of
from ..context import Context
from ..flow.variation import may_vary
from ..objects import heap
from ..parsing.origins import package
from ..signals import Declined
from ..values import MISSING, is_numeric, is_text, rebuild, variables_in
from . import foreign, intrinsics, numerics

_INSIDE = object()  # among `Context.transforming`: the outermost call checks those that it makes too
_MAY_RAISE = "acos acosh asin atanh cosh exp expm1 log log10 log1p log2 sinh sqrt".split()
_AS_PYTHON: dict[str, Any] = {"f": float, "c": complex, "i": int, "u": int, "b": bool}


def is_inside(cx: Context) -> bool:
    return any(each is _INSIDE for each in cx.transforming)


def as_numba_means(callee: Any, args: tuple, kwargs: dict) -> tuple[Any, tuple, dict]:
    """A call in a compiled function, in NumPy's terms: Numba's types are dtypes, and `math` gives NaN, not errors."""
    number = sys.modules["numba"].types.Number

    def plain(value: Any) -> Any:
        return np.dtype(value.name).type if isinstance(value, number) else value

    if package(callee) == "math" and callee.__name__ in _MAY_RAISE and len(args) == 1:
        callee = getattr(np, callee.__name__)
    return plain(callee), tuple(map(plain, args)), {key: plain(each) for key, each in kwargs.items()}


def call(cx: Context, callee: Any, args: tuple, kwargs: dict) -> Any:
    """The result, or MISSING if the callee is not Numba's or can run as it is."""
    if package(callee) != "numba" and dispatcher_of(callee) is None:
        return MISSING
    numba, is_inner = sys.modules["numba"], is_inside(cx)
    if callee is numba.prange:
        return cx.apply(range, args, kwargs)
    if callee is numba.literal_unroll and len(args) == 1:
        return args[0]
    if dispatcher_of(callee) is None or not (is_inner or may_vary(cx, (*args, *kwargs.values(), _source(cx, callee)))):
        return MISSING
    # Inlined in a device program, it would make its arrays on the device.
    if not is_inner and (cx.builder.device or numerics.holds_unknown(cx, (*args, *kwargs.values()))):
        return foreign.at_runtime(cx, callee, args, kwargs)
    mark = cx.mark()
    cx.transforming.append(_INSIDE)
    try:
        return (_inlined if is_inner else _checked)(cx, callee, _positional(cx, callee, args, kwargs))
    except Declined as reason:
        if is_inner:
            raise
        cx.rollback(mark)
        return foreign.as_written(cx, callee, args, kwargs, str(reason))
    finally:
        cx.transforming.pop()


def _source(cx: Context, callee: Any) -> Any:
    path = ".py_func" if dispatcher_of(callee) is callee else "._dispatcher.py_func"
    root = cx.inputs.root(callee, callee.__name__)
    return cx.inputs.value(cx.inputs.part(root, path, dispatcher_of(callee).py_func, callee.__name__))


def _positional(cx: Context, callee: Any, args: tuple, kwargs: dict) -> tuple:
    signature = inspect.signature(dispatcher_of(callee).py_func)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise Declined(str(error)) from None
    if not bound.kwargs:
        return args if not kwargs else bound.args
    if any(each.kind is not each.POSITIONAL_OR_KEYWORD for each in signature.parameters.values()):
        raise Declined("pass its arguments by position")
    return tuple(
        bound.arguments[name] if name in bound.arguments else cx.inputs.value(cx.inputs.root(each.default, name))
        for name, each in signature.parameters.items()
    )


def _inlined(cx: Context, callee: Any, args: tuple) -> Any:
    if dispatcher_of(callee) is not callee:
        args = tuple(numerics.as_number(cx, each) for each in args)
        *dtypes, result = _loop_of(callee, args)
        casts = [_cast(cx, each, dtype) for each, dtype in zip(args, dtypes, strict=True)]
        return cx.call(over_elements, _source(cx, callee), result, *casts)
    if callee._can_compile:
        return cx.apply(_source(cx, callee), args, {})
    signature = _declared(callee, args)
    casts = [_as_declared(cx, each, kind) for each, kind in zip(args, signature.args, strict=False)]
    return _as_declared(cx, cx.apply(_source(cx, callee), tuple(casts), {}), signature.return_type)


def _loop_of(ufunc: Any, args: tuple) -> tuple[np.dtype, ...]:
    """The dtypes of the operands and the result. A call on no elements makes Numba compile a loop for them."""
    types = [numeric_type(each) for each in args]
    try:
        ufunc(*[sample(each, (0,)) if each.kind is Kind.ARRAY else np.empty(0, each.dtype) for each in types])
        weak = [_AS_PYTHON[t.dtype.kind] if t.kind is Kind.PYTHON and t.dtype != bool else t.dtype for t in types]
        return ufunc.ufunc.resolve_dtypes((*weak, None))
    except TypeError as error:
        raise Declined(str(error)) from None


def _declared(callee: Any, args: tuple) -> Any:
    """The signature that Numba picks among those that the function was declared with."""
    signatures, numba = callee.nopython_signatures, sys.modules["numba"]
    if len(signatures) > 1 and all(map(is_numeric, args)):
        kinds = [numba.typeof(sample(numeric_type(each))) for each in args]
        signatures = [callee.typingctx.resolve_overload(callee.py_func, signatures, kinds, {})]
    if len(signatures) != 1 or signatures[0] is None:
        raise Declined("which of its signatures applies is not known")
    return signatures[0]


def _cast(cx: Context, value: Any, dtype: np.dtype) -> Any:
    if numeric_type(value).dtype == dtype:
        return value
    return cx.call(np.asarray, value, dtype) if is_array_type(type_of(value)) else cx.call(dtype.type, value)


def _as_declared(cx: Context, value: Any, kind: Any) -> Any:
    types = sys.modules["numba"].types
    if isinstance(value, tuple) and isinstance(kind, types.BaseTuple):
        return rebuild(value, [_as_declared(cx, *pair) for pair in zip(value, kind, strict=False)])
    if isinstance(kind, (types.Number, types.Boolean)):
        return _cast(cx, value, np.dtype(kind.name)) if is_numeric(value) else cx.call(np.dtype(kind.name).type, value)
    return value


def _boxed(cx: Context, value: Any) -> Any:
    """Numba returns Python's numbers."""
    if isinstance(value, tuple):
        return rebuild(value, [_boxed(cx, part) for part in value])
    is_scalar = isinstance(found := type_of(value), Numeric) and found.kind is Kind.SCALAR
    return cx.call(_AS_PYTHON[found.dtype.kind], value) if is_scalar else value  # type: ignore[union-attr]


def _checked(cx: Context, callee: Any, args: tuple) -> Any:
    copies: dict[Var, Var] = {}

    def keep(value: Any) -> Any:
        if isinstance(value, Var) and is_array_type(value.type):
            return copies.setdefault(value, cx.emit(objects.remember, value))
        is_plain = all(is_numeric(var) or is_text(var) for var in variables_in(value))
        return value if is_plain else MISSING  # the check would change such an object a second time

    if (before := intrinsics.map_tree(cx, keep, args, {})) is MISSING:
        raise Declined("pass it numbers, arrays and tuples of them")
    mark = cx.mark()
    result = _inlined(cx, callee, args)
    nodes = mark.nodes[mark.length :]
    made = list(operations(nodes))
    if any(op.primitive.draws for op in made):
        raise Declined("Numba draws from a random state of its own: draw beforehand, and pass the numbers in")
    aliases = Aliases(Function(nodes, None))
    written = closure([op.args[0] for op in aliases.writes], aliases.parents)
    is_changed = aliases.has_calls or aliases.has_loads or not written.isdisjoint(copies) or _holds_lists(cx, args)
    result = _boxed(cx, result) if dispatcher_of(callee) is callee else result
    given = (callee, before, result, args) if is_changed else (callee, args, result)
    options = {"prints": True} if any(op.primitive is objects.report for op in made) else {}
    cx.emit(objects.observe, require_as_compiled, heap.literal(cx, given, None), options, type_=())
    return result


def _holds_lists(cx: Context, value: Any) -> bool:
    value = heap.opened(cx, value)
    return any(_holds_lists(cx, part) for part in value) if isinstance(value, tuple) else hasattr(value, "is_sequence")
