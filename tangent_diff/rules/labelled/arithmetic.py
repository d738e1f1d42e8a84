"""Elementwise functions, reductions and products. Each formula gets the call, and the library's result for it."""

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..table import RULES
from .calls import SCALARS, Call, Numbers, Operand, picked, plain, tried
from .kinds import ALIGNED, PANDAS, Kind, Unplanned, dense, home, kind_of, like, mask_of, same_labels
from .steps import do

BINARY = "add sub mul truediv floordiv mod pow and_ or_ xor".split()
_OPERATORS = {name: getattr(operator, name) for name in (*BINARY, *"lt le gt ge eq ne neg pos abs invert".split())}
IN_PLACE = {f"i{name.rstrip('_')}": _OPERATORS[name] for name in BINARY}
_OF_PANDAS = {"div": "truediv", "divide": "truediv", "multiply": "mul", "subtract": "sub"}
_BOUNDS = ("lower", "min", "a_min"), ("upper", "max", "a_max")
_SPELLINGS = {"amax": "max", "amin": "min", "product": "prod"}
_RUNNING = ("cumsum", "cumprod")
_REDUCTIONS = (*_RUNNING, *"sum prod mean var std min max median".split())
_OPTIONS = {"axis", "dim", "skipna", "ddof", "keepdims", "keep_attrs", "numeric_only"}

Formula = Callable[[Any], Numbers]


def _numbered(x: Any) -> np.ndarray:
    return np.arange(float(math.prod(np.shape(x)))).reshape(np.shape(x))


def _places(values: list, k: int, result: Any, add: Callable[..., Any]) -> np.ndarray:
    """Which element of operand `k` meets the others at each element of the result. NaN where a label is missing."""
    twins = [like(x, _numbered(x) * (j == k)) for j, x in enumerate(values)]
    aligned = tried(functools.reduce, add, twins)
    if not same_labels(aligned, result):
        raise Unplanned
    return dense(aligned)


def _elementwise(function: Any, operands: list[Operand], add: Callable[..., Any], result: Any) -> Numbers:
    arrays = [k for k, each in enumerate(operands) if not (each.value is None or isinstance(each.value, SCALARS))]
    steps = [None if each.value is None else plain(each) for each in operands]
    values = [operands[k].value for k in arrays]
    differs = kind_of(result) is not None and not all(same_labels(x, result) for x in values if kind_of(x) in ALIGNED)
    if differs or (len(values) > 1 and add not in (np.add, operator.add)):  # a method may broadcast by another axis
        places = [_places(values, j, result, add) for j in range(len(values))]
    elif mask_of(result).any():
        places = [tried(np.broadcast_to, _numbered(x), np.shape(result)) for x in values]
    else:
        return Numbers(do(np.ravel, do(function, *steps)), ~mask_of(result))
    is_missing = np.isnan(places).any(axis=0)
    if not np.isnan(dense(result)[is_missing]).all():  # as for np.fmax, which keeps the operand that is there
        raise Unplanned
    live = ~(is_missing | mask_of(result))
    for k, value, place in zip(arrays, values, places, strict=True):
        steps[k] = picked(steps[k], place[live].astype(np.intp), math.prod(np.shape(value)))
    return Numbers(do(function, *steps), live)


def _pandas_operator(call: Call) -> Formula | None:
    """A method such as `frame.sub(series, axis=0)`."""
    name = _OF_PANDAS.get(call.name, call.name)
    is_reflected = name not in _OPERATORS
    name = _OF_PANDAS.get(name[1:], name[1:]) if is_reflected and name.startswith("r") else name
    if name not in _OPERATORS or len(call.operands) > 2 or not call.kwargs.keys() <= {"axis", "level"}:
        return None

    def add(left: Any, right: Any) -> Any:
        return right.add(left, **call.kwargs) if is_reflected else left.add(right, **call.kwargs)

    return functools.partial(_elementwise, _OPERATORS[name], call.operands[:: -1 if is_reflected else 1], add)


def elementwise(call: Call) -> Formula | None:
    function, operands = call.callee, call.operands
    add: Any = np.add
    if call.name == "clip" and (call.is_method or home(function) == "numpy"):
        if len(operands) > 3 or not call.kwargs.keys() <= {*_BOUNDS[0], *_BOUNDS[1]}:
            return None
        named = [[call.named[key] for key in keys if key in call.kwargs] or [Operand(None, ())] for keys in _BOUNDS]
        function, operands = np.clip, operands + [each[0] for each in named[len(operands) - 1 :]]
    elif call.name in ("round", "around") and (call.is_method or home(function) in ("numpy", "builtins")):
        function, operands = np.round, operands + list(call.named.values())
        if not call.kwargs.keys() <= {"decimals"} or not all(isinstance(x.value, int) for x in operands[1:]):
            return None
    elif call.is_method:
        return _pandas_operator(call) if kind_of(call.first) in PANDAS else None
    elif call.is_operator:
        function, add = _OPERATORS.get(call.name) or IN_PLACE.get(call.name), operator.add
        if not all(kind_of(x) or isinstance(x, (*SCALARS, np.ndarray, list, tuple, str)) for x in call.args):
            return None
    else:
        if str(getattr(function, "__module__", "")).startswith("numpy.ma"):
            function = getattr(np, call.name, None)
        is_simple = isinstance(function, np.ufunc) and function.signature is None and function.nout == 1
        if not is_simple or function not in RULES or call.kwargs or len(operands) != function.nin:
            return None
    return function and functools.partial(_elementwise, function, operands, add)


def _reduced_axes(x: Any, axis: Any, result: Any, is_running: bool) -> Any:
    if kind_of(x) is Kind.MASKED:
        return axis
    if kind_of(x) in PANDAS:
        return int(axis in (1, "columns")) if np.ndim(result) else None
    if not is_running:
        return tuple(k for k, dim in enumerate(x.dims) if dim not in result.dims)
    if x.ndim > 1 and axis not in x.dims and not isinstance(axis, int):  # xarray then runs along each in turn
        raise Unplanned
    return x.dims.index(axis) if axis in x.dims else axis


def _reduction(call: Call, name: str, result: Any) -> Numbers:
    x, options = call.first, call.kwargs
    given = call.args[1] if len(call.args) > 1 else options.get("dim", options.get("axis"))
    axis = _reduced_axes(x, given, result, name in _RUNNING)
    is_sample = call.is_method and kind_of(x) in PANDAS
    ddof = {"ddof": call.named["ddof"].value if "ddof" in options else int(is_sample)} if name in ("var", "std") else {}
    skips = kind_of(x) is not Kind.MASKED and options.get("skipna") in (None, True)
    kept, values, live = ~np.isnan(dense(x)) if skips else ~mask_of(x), plain(call.operands[0]), ~mask_of(result)
    if name in _RUNNING:
        live &= kept if skips and kind_of(x) in PANDAS else True
    else:
        is_defined = tried(np.sum, kept, axis, keepdims=True) > ddof.get("ddof", 0)
        live &= tried(np.reshape, is_defined, live.shape)
    if not kept.all():  # an empty slice is filled, so that NumPy does not warn of it
        filler = np.nan if name in _RUNNING or is_defined.all() else np.where(is_defined, np.nan, _numbered(x))
        name, values = f"nan{name}", do(np.where, kept, values, filler)
    return Numbers(picked(do(getattr(np, name), values, axis, **ddof), np.flatnonzero(live), live.size), live)


def reduction(call: Call) -> Formula | None:
    name = _SPELLINGS.get(call.name, call.name)
    if name not in _REDUCTIONS or kind_of(call.first) not in (*ALIGNED, Kind.MASKED) or len(call.operands) > 2:
        return None
    if not call.is_method and (home(call.callee) != "numpy" or call.callee is np.median):  # that one skips nothing
        return None
    options = {key for key, value in call.kwargs.items() if value is not None}
    is_plain = options <= _OPTIONS and not isinstance(call.kwargs.get("ddof"), (float, np.floating))
    return functools.partial(_reduction, call, name) if is_plain else None


def _matrix_product(call: Call, result: Any) -> Numbers:
    (left, right), steps = call.args, [plain(each) for each in call.operands]
    if kind_of(left) in PANDAS and kind_of(right) in PANDAS and not right.index.equals(left.axes[-1]):
        steps[1] = do(operator.getitem, steps[1], tried(right.index.get_indexer, left.axes[-1]))
    for k, each in enumerate(call.args):
        steps[k] = do(np.where, mask_of(each), 0, steps[k]) if kind_of(each) is Kind.MASKED else steps[k]
    live = ~mask_of(result)
    return Numbers(picked(do(np.dot, *steps), np.flatnonzero(live), live.size), live)


def _named_product(call: Call, result: Any) -> Numbers:
    twins = tried(sys.modules["xarray"].align, *[like(x, _numbered(x)) for x in call.args], join="inner")
    letters = {dim: chr(ord("a") + k) for k, dim in enumerate(dict.fromkeys(d for x in twins for d in x.dims))}
    *inputs, output = ["".join(letters[dim] for dim in x.dims) for x in (*twins, result)]
    steps = [
        do(operator.getitem, do(np.ravel, plain(operand)), twin.data.astype(np.intp))
        for operand, twin in zip(call.operands, twins, strict=True)
    ]
    return Numbers(do(np.ravel, do(np.einsum, f"{','.join(inputs)}->{output}", *steps)), ~mask_of(result))


def product(call: Call) -> Formula | None:
    kinds = {kind_of(each) for each in call.args}
    if call.name not in ("matmul", "dot") or call.callee is np.dot:  # np.dot ignores labels
        return None
    if kinds == {Kind.DATA_ARRAY} and call.callee is not np.matmul and call.kwargs.keys() <= {"dim"}:
        return functools.partial(_named_product, call)
    is_pandas = call.name == "matmul" or (call.is_method and kind_of(call.first) in PANDAS)
    known = {*PANDAS, None} if is_pandas else {Kind.MASKED, None}
    if call.is_method and kind_of(call.first) is None:  # nor does an array's own method heed a mask
        return None
    is_dense = all(kind_of(x) in PANDAS or isinstance(x, (np.ndarray, list)) for x in call.args)
    if len(call.args) == 2 and is_dense and kinds <= known and not call.kwargs:
        return functools.partial(_matrix_product, call)
    return None
