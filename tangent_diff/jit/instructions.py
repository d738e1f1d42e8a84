"""The kernel IR: the IR's own branches and loops, around instructions on single numbers.

Besides these primitives a kernel has views, transposes, reshapes, `dimension`, `require` and `unset`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..analysis.fusion import kernel_primitive
from ..ir.builder import Builder
from ..ir.nodes import Carry, Function, Loop, Op, Var, numeric_type
from ..ir.primitive import Aliasing, Effect
from ..ir.types import Kind, Numeric, Type

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)

# (name, *operands). The name is NumPy's, and the operands have one dtype, but for the condition of `where`.
# If the result is a Python integer, the kernel bails out where it would overflow.
compute = kernel_primitive("compute")
allocate = kernel_primitive("allocate")  # (lengths, whether it is zeroed, the axis that is contiguous)
# (array, index, the axes on which the index is checked), and perhaps a condition without which it gives zero
load = kernel_primitive("load", hint="item")
store = kernel_primitive("store", effect=Effect.WRITE)  # (array, index, axes, value, whether it adds)
disjoint = kernel_primitive("disjoint", reads_shape=True)  # (array, array): whether they lie apart in memory
# (a `Callback`, *operands). A draw is kept in order by its effect, and only some results may view their operands.
call_numpy, view_by_numpy, draw_by_numpy = CALLBACKS = (
    kernel_primitive("numpy", hint="result"),
    kernel_primitive("numpy", hint="result", aliasing=Aliasing.MAYBE_VIEW),
    kernel_primitive("numpy", hint="draw", effect=Effect.OBSERVE),
)

COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!="}
SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%"}
SYMBOLS |= {"power": "**", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^", **COMPARISONS}
SYMBOLS |= {"left_shift": "<<", "right_shift": ">>"}
_TESTS = {*COMPARISONS, "isnan", "isinf", "isfinite", "logical_not"}
_REAL_VALUED = {"abs", "real", "imag", "angle"}


@dataclass(frozen=True, eq=False)
class Callback:
    """An operation that the kernel hands to NumPy. It is the whole body of `function`."""

    function: Function


@dataclass
class Schedule:
    """How a loop with independent iterations may run."""

    guard: Any  # whether they are independent in this run
    reductions: dict[Carry, str]  # each carry, and the instruction that combines its partial results
    sums: list[Var]  # the arrays to whose elements several iterations add
    lanes: int = 0  # if it is vectorised, roughly how many iterations there are
    work: int = 0  # if threads share it, roughly the cycles of 16 iterations
    is_uneven: bool = False  # some iterations take much longer than others


@dataclass
class Program:
    function: Function
    result_types: list[Type]
    kept: set[Var] = field(default_factory=set)  # arrays whose memory may outlive an iteration, or go to Python
    nests: set[Loop] = field(default_factory=set)  # loops over the elements of arrays
    trips: dict[Loop, int] = field(default_factory=dict)  # as in the first call
    schedules: dict[Loop, Schedule] = field(default_factory=dict)
    outlined: set[Loop] = field(default_factory=set)  # long enough to be functions of their own
    sites: dict[Var, int] = field(default_factory=dict)  # arrays with one number take turns in one block of memory
    temporaries: set[Var] = field(default_factory=set)  # small arrays that outlive no iteration


def scalar(dtype: Any) -> Numeric:
    return Numeric(np.dtype(dtype), (), Kind.SCALAR)


def dtype_of(operand: Any) -> np.dtype:
    return numeric_type(operand).dtype


def is_instruction(op: Op | None, *names: str) -> bool:
    return op is not None and op.primitive is compute and op.args[0] in names


def neutral(name: str, dtype: np.dtype) -> Any:
    """The number that the instruction leaves any other unchanged with."""
    if name not in ("maximum", "minimum"):
        return dtype.type(name in ("multiply", "bitwise_and"))
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(low if name == "maximum" else high)


class Instructions(Builder):
    """Appends instructions. A constant is a NumPy scalar, or a Python number that takes the dtype of what it meets."""

    def cast(self, operand: Any, dtype: np.dtype) -> Any:
        if isinstance(operand, Var):
            return operand if dtype_of(operand) == dtype else self.emit(compute, "cast", operand, type_=scalar(dtype))
        with np.errstate(all="ignore"):
            return np.array(operand if dtype.kind in "cb" else operand.real).astype(dtype)[()]

    def apply(self, name: str, *operands: Any) -> Any:
        head = [self.cast(operands[0], BOOL)] if name == "where" else []
        numbers = operands[len(head) :]
        dtype = np.result_type(*(dtype_of(each) if isinstance(each, Var) else each for each in numbers))
        is_part = name in _REAL_VALUED and dtype.kind == "c"
        found = BOOL if name in _TESTS else np.finfo(dtype).dtype if is_part else dtype
        return self.emit(compute, name, *head, *(self.cast(each, dtype) for each in numbers), type_=scalar(found))
