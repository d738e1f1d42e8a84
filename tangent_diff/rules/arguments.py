"""Helpers that rules share, for reading their arguments and emitting their calls."""

import functools
import sys
from typing import Any

import numpy as np

from ..ir.nodes import Var, map_operand, numeric_type
from ..ir.primitive import Aliasing, Primitive, RuleKind
from ..ir.types import sample
from .table import Body, inspects, is_constant, is_numeric


def numeric(value: Any) -> Any:
    """Convert a list to an array. A Python scalar is unchanged, so that it widens no dtype."""
    return value if is_numeric(value) else np.array(value)


def require_real(*values: Any) -> None:
    for value in values:
        if value.dtype.kind == "c":
            raise NotImplementedError("complex numbers are not supported")


def require_floats(*values: Any) -> None:
    """Decline a call on integers alone, which needs no derivative and so is best left to NumPy."""
    require_real(*values)
    if result_dtype(*values).kind != "f":
        raise NotImplementedError("no argument is floating-point")


def require_inexact(*values: Any) -> None:
    """As `require_floats`, for a rule that is right for complex numbers too."""
    if result_dtype(*values).kind not in "fc":
        raise NotImplementedError("no argument is floating-point")


def adjoint(a: Any) -> Any:
    """The conjugate transpose."""
    return a.conj().mT


_refused = Primitive(
    "refused",
    lambda x, problem: numeric_type(x),
    lambda py, x, problem: x,
    RuleKind.REFUSED,
    aliasing=Aliasing.MAYBE_VIEW,
)


def refused(value: Any, problem: str) -> Any:
    """`value`, but a derivative that needs to pass through it is refused."""
    return value if is_constant(value) or value.dtype.kind not in "fc" else _refused(value, problem)


@inspects
def result_dtype(*values: Any) -> np.dtype:
    return np.result_type(*(sample(numeric_type(value)) for value in values))


@inspects
def _returned(function: Body, *values: Any) -> Any:
    """The dtype that a function gives for arguments like these, or `float` if it gives Python's."""

    def example(var: Var) -> Any:
        found = numeric_type(var)
        return sample(found, (3,) * found.ndim).cumsum(-1, found.dtype) if found.ndim else sample(found)

    with np.errstate(all="ignore"):
        result = function(*map_operand(example, values))
    return float if type(result) is float else result.dtype


def as_returned(result: Any, function: Body, *values: Any) -> Any:
    """Cast `result` to the type of `function(*values)`. SciPy widens float32 in places, depending on its release."""
    kind = _returned(function, *values)
    return float(result) if kind is float else result.astype(kind, copy=False)


def along(axis: int, part: Any) -> tuple:
    """The index that has `part` at an axis, which must not be negative."""
    return (slice(None),) * axis + (part,)


def laid_along(vector: Any, axis: int, ndim: int) -> Any:
    """A view of `vector` that lies along `axis` when broadcast to `ndim` axes."""
    return vector if axis == ndim - 1 else vector[(slice(None),) + (None,) * (ndim - 1 - axis)]


def size_of_shape(shape: Any) -> Any:
    size = shape[0] if shape else 1
    for length in shape[1:]:
        size = size * length
    return size


def written(function: Body, target: Any, *args: Any, **kwargs: Any) -> Any:
    """For samples: make a call that writes into `target`, and return `target`."""
    function(target, *args, **kwargs)
    return target


def called_by_name(module: Any, name: str) -> Body:
    """For samples: a call as a program writes it, `module.name(...)`."""
    return lambda *args, **kwargs: getattr(module, name)(*args, **kwargs)


def numpy_call(path: str, *keywords: str, **defaults: Any) -> Body:
    """An emitter for a call of `np.<path>`. The last operands are keywords, omitted where they equal a default."""

    def spell(py: Any, *operands: Any) -> Any:
        return _spell_call(functools.reduce(getattr, path.split("."), py.np), operands, keywords, defaults)

    return spell


def library_call(function: Any, *keywords: str, **defaults: Any) -> Body:
    """Like `numpy_call`, for a SciPy function. SciPy's ufuncs have no `__module__`."""
    module = sys.modules[(getattr(function, "__module__", None) or "scipy.special").partition("._")[0]]
    return lambda py, *operands: _spell_call(py.module(module).member(function.__name__), operands, keywords, defaults)


def _spell_call(callee: Any, operands: tuple, keywords: tuple[str, ...], defaults: dict[str, Any]) -> Any:
    names = (*keywords, *defaults)
    count = len(operands) - len(names)
    named = dict(zip(names, operands[count:], strict=True))
    for name, default in defaults.items():
        if isinstance(named[name], (type(default), np.dtype)) and named[name] == default:
            del named[name]
    return callee(*operands[:count], **named)
