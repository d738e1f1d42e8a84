"""Arithmetic of pandas that needs no plan: with like labels and plain doubles, it is NumPy's on the same memory."""

import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...runtime import call_method
from ...runtime.arrays import on_device
from ..table import RULES
from .kinds import PANDAS, Kind, holds, kind_of, parts, same_labels

_OPERATORS = (operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.neg, abs)
_TOTALS = {"sum": lambda x, *name: x.sum(-1), "mean": lambda x, *name: x.mean(-1)}
_SQUARE, _PRODUCT = (lambda x, two: np.square(x)), (lambda columns, weights: weights @ columns)


class Plain(NamedTuple):
    """The same call on plain arrays, with each argument in its place. A frame is transposed, as pandas stores it."""

    callee: Callable[..., Any]
    args: tuple
    axes: list  # of the result
    name: Any = None
    is_quiet: bool = False  # pandas ignores floating-point errors in it

    def labelled(self, values: Any) -> Any:
        if len(self.axes) == 2:
            return sys.modules["pandas"].DataFrame(values.T, *self.axes, copy=False)
        return sys.modules["pandas"].Series(values, *self.axes, name=self.name, copy=False)


def _values(x: Any) -> Any:
    """The number or the array that an operand stands for. None if it is more than that."""
    if kind_of(x) in PANDAS:
        is_bare = x.size and not x.attrs and x.flags.allows_duplicate_labels
        if not is_bare or (x.ndim == 1 and not isinstance(x.name, (str, int, type(None)))):
            return None
        x = found[0][1] if (found := parts(x))[0][1].shape == x.shape else None
    return x.T if holds(x, "fi") and x.itemsize == 8 else x if type(x) in (int, float, np.float64) else None


def _bare_index(key: Any) -> Any:
    is_labelled = kind_of(key) in (Kind.SERIES, Kind.INDEX, Kind.DATA_ARRAY, Kind.ARRAY)
    return bare if is_labelled and holds(bare := np.asarray(key), "biu") else key


def _beside_the_device(callee: Any, args: tuple) -> Plain | None:
    """A device array cannot take labels, so this covers only the calls whose numbers do not depend on them."""
    if callee is operator.getitem and on_device(args[0]):
        key = args[1] if type(args[1]) is tuple else args[1:]
        plain = tuple(map(_bare_index, key))
        return Plain(callee, (args[0], plain), []) if any(map(operator.is_not, key, plain)) else None
    is_ufunc = type(callee) is np.ufunc and len(args) == callee.nin
    if is_ufunc or any(callee is each for each in (*_OPERATORS, operator.matmul)):
        plain = tuple(np.asarray(x) if kind_of(x) is Kind.ARRAY else x for x in args)
        return Plain(callee, plain, []) if any(map(operator.is_not, args, plain)) else None
    return None


def as_plain(callee: Any, args: tuple) -> Plain | None:
    """None for any other call. It has no keywords."""
    if any(map(on_device, args)):
        return _beside_the_device(callee, args)
    if callee is call_method or callee is np.sum or callee is np.mean:
        name, count = (args[1], 2) if callee is call_method else (callee.__name__, 1)
        if name not in _TOTALS or len(args) != count or kind_of(x := args[0]) not in PANDAS or x.ndim > count:
            return None
        is_whole = holds(values := _values(x), "f") and not np.isnan(values).any()
        return Plain(_TOTALS[name], (values, *args[1:]), x.axes[1:]) if is_whole else None
    is_ufunc = type(callee) is np.ufunc and callee.nargs == 2 and len(args) == 1 and callee in RULES
    if not (is_ufunc or callee is operator.matmul or any(callee is each for each in _OPERATORS)):
        return None
    labelled, plain = [x for x in args if kind_of(x) in PANDAS], tuple(map(_values, args))
    if not labelled or any(each is None for each in plain) or np.result_type(*plain).kind != "f":
        return None
    x, y = labelled[0], labelled[-1]
    if callee is operator.matmul:
        is_linear = x.ndim == 2 and holds(args[1], "f") and args[1].shape == x.shape[1:]
        return Plain(_PRODUCT, plain, [x.index]) if is_linear else None
    if (x is not y and not same_labels(x, y)) or any(np.shape(a) not in ((), x.shape, x.shape[-1:]) for a in args):
        return None
    if callee is operator.pow and type(args[1]) is int and args[1] == 2:
        callee = _SQUARE
    if x.ndim == 2:
        return Plain(callee, tuple(a[:, None] if np.ndim(a) == 1 else a for a in plain), x.axes, None, not is_ufunc)
    return Plain(callee, plain, x.axes, x.name if x.name == y.name else None, not is_ufunc)
