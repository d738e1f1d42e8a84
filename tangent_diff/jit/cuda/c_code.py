"""Prints the instructions of the kernel IR as CUDA C."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np

from ...ir.nodes import Op, Var, numeric_type, variables
from ..formulas import formula
from ..instructions import BOOL, COMPARISONS, FLOAT, INT, SYMBOLS, Instructions, dtype_of, scalar

C_TYPES = {
    np.dtype(name): spelled
    for name, spelled in {
        "bool": "bool",
        "int8": "signed char",
        "int16": "short",
        "int32": "int",
        "int64": "long long",
        "uint8": "unsigned char",
        "uint16": "unsigned short",
        "uint32": "unsigned int",
        "float32": "float",
        "float64": "double",
    }.items()
}
_SINGLE = np.dtype(np.float32)
_OF_FLOATS = """sqrt cbrt floor ceil trunc rint exp exp2 expm1 log log1p log2 log10 sin cos tan asin acos atan atan2
    sinh cosh tanh asinh acosh atanh hypot copysign erf erfc normcdf fabs pow""".split()
_TESTS = ("isnan", "isinf", "isfinite")
_HELPERS = {  # as in NumPy, a NaN wins
    "maximum(": "template <class T> __device__ T maximum(T a, T b) { return a > b || a != a ? a : b; }",
    "minimum(": "template <class T> __device__ T minimum(T a, T b) { return a < b || a != a ? a : b; }",
    "sign(": "template <class T> __device__ T sign(T a) { return a != a ? a : T((a > 0) - (a < 0)); }",
    "CUDART_": "#include <cupy/math_constants.h>",
}
_RESERVED = {
    *"""alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class
    co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default
    delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch
    template this thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile
    wchar_t while xor xor_eq assert errno linux unix stdin stdout stderr ptrdiff_t size_t i n llabs maximum minimum
    sign""".split(),
    *_TESTS,
    *(name + suffix for name in _OF_FLOATS for suffix in ("", "f")),
}
# C's precedence, from the loosest to the tightest.
_CHOICE, _BITS, _COMPARISON, _SUM, _PRODUCT, _UNARY, _ATOM = range(7)
_LEVELS = {"+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "&": _BITS, "|": _BITS, "^": _BITS}
_LEVELS |= dict.fromkeys(COMPARISONS.values(), _COMPARISON)
_NESTED_WIDTH = 44


class Code(NamedTuple):
    text: str
    dtype: np.dtype
    precedence: int = _ATOM

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def _literal(value: Any, dtype: np.dtype) -> Code:
    if dtype == BOOL:
        return Code(str(bool(value)).lower(), dtype)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            value = dtype.type(value)
    if dtype.kind != "f":
        text = str(abs(int(value)))
    elif math.isfinite(value):
        text = str(abs(value)) + "f" * (dtype == _SINGLE)
    else:
        text = ("CUDART_INF" if math.isinf(value) else "CUDART_NAN") + "_F" * (dtype == _SINGLE)
    return Code(f"-{text}", dtype, _UNARY) if math.copysign(1, value) < 0 else Code(text, dtype)


def _cast(value: Code, dtype: np.dtype) -> Code:
    if value.dtype == dtype:
        return value
    if " " in C_TYPES[dtype]:
        return Code(f"({C_TYPES[dtype]}){value.within(_UNARY)}", dtype, _UNARY)
    return Code(f"{C_TYPES[dtype]}({value.text})", dtype)


def _binary(symbol: str, left: Code, right: Code) -> Code:
    precedence = _LEVELS[symbol]
    text = f"{left.within(max(precedence, _SUM))} {symbol} {right.within(max(precedence + 1, _SUM))}"
    return Code(text, BOOL if precedence == _COMPARISON else left.dtype, precedence)


def _product(base: Code, exponent: int) -> Code:
    product = base if exponent else _literal(1, base.dtype)
    for _ in range(abs(exponent) - 1):
        product = _binary("*", product, base)
    return _binary("/", _literal(1, base.dtype), product) if exponent < 0 else product


def _call(name: str, args: list[Code]) -> Code:
    dtype = args[0].dtype
    name = "pow" if name == "power" else name if name != "abs" else "fabs" if dtype.kind == "f" else "llabs"
    name += "f" * (name in _OF_FLOATS and dtype == _SINGLE)
    # A template takes its type from all its arguments, and a plain literal is an `int`.
    texts = [f"{arg.text}LL" if dtype == INT and arg.text.lstrip("-").isdigit() else arg.text for arg in args]
    return Code(f"{name}({', '.join(texts)})", BOOL if name in _TESTS else dtype)


def _is_product(op: Op) -> bool:
    return op.args[0] == "power" and type(op.args[2]) is int


def _instruction(op: Op, args: list[Code]) -> Code:
    name, first = op.args[0], args[0]
    if name == "cast":
        return _cast(first, dtype_of(op.result))
    if name == "where":
        text = f"{first.within(_COMPARISON)} ? {args[1].within(_BITS)} : {args[2].within(_BITS)}"
        return Code(text, args[1].dtype, _CHOICE)
    if name in ("negative", "logical_not"):
        return Code(f"{'-' if name == 'negative' else '!'}{first.within(_ATOM)}", first.dtype, _UNARY)
    if _is_product(op):
        return _product(first, op.args[2])
    return _binary(SYMBOLS[name], *args) if SYMBOLS.get(name) in _LEVELS else _call(name, args)


class Body:
    """The statements for one element. A value that is used once, and that the user did not name, is nested."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._values: dict[Var, Code] = {}
        self._taken: set[str] = set()

    def declare(self, var: Var) -> str:
        """Give `var` a C name that clashes with no keyword, macro or function of C or CuPy."""
        base = re.sub("[^0-9A-Za-z]+", "_", var.name or "z").strip("_")
        base = base if base[:1].isalpha() else f"z{base}"
        name, count = base, 1
        while (spelled := name if name.islower() and name not in _RESERVED else f"{name}_") in self._taken:
            count += 1
            name = f"{base}_{count}"
        self._taken.add(spelled)
        self._values[var] = Code(spelled, numeric_type(var).dtype)
        return spelled

    def value(self, var: Var, dtype: np.dtype) -> str:
        return _cast(self._values[var], dtype).text

    def compute(self, ops: list[Op], kept: list[Var]) -> None:
        """Emit statements for `ops`, assigning to results that are declared already. `kept` are read afterwards."""
        code, elements = Instructions(), {var: Var(scalar(dtype_of(var))) for var in self._values}
        self._values |= {element: self._values[var] for var, element in elements.items()}
        stored = {op.result for op in ops if op.result in self._values}
        ends: dict[int, list[Var]] = defaultdict(list)  # {a count of instructions: the results that they complete}
        for op in ops:
            elements[op.result] = formula(code, op, elements.__getitem__, on_gpu=True)
            ends[len(code.nodes)].append(op.result)
        steps: list[Any] = code.nodes
        again = [step.args[1] for step in steps if _is_product(step)]
        counts = Counter(variables(([step.args for step in steps], again, [elements[var] for var in kept])))
        for place, step in enumerate([None, *steps]):
            own = [var for var in ends[place] if step and elements[var] is step.result]
            if step is not None:
                self._values[step.result] = _instruction(step, list(map(self._code, step.args[1:])))
                if not (own and own[0] in stored):
                    self._name(step.result, own[0] if own else step.result, counts[step.result] > 1)
            for var in ends[place]:
                if var in stored:
                    self.lines.append(f"{self._values[var].text} = {self._code(elements[var]).text};")
                    self._values |= {elements[var]: self._values[var]} if var in own else {}
                else:
                    self._values[var] = self._code(elements[var])

    def _code(self, operand: Any) -> Code:
        return self._values[operand] if isinstance(operand, Var) else _literal(operand, dtype_of(operand))

    def _name(self, element: Var, var: Var, is_shared: bool) -> None:
        """Give an element of `var` a statement of its own, unless it reads better inside its use."""
        code = self._values[element]
        # An integer literal would give a nested expression a narrower C type than its dtype.
        is_nested = not (var.named or is_shared) and code.dtype in (BOOL, _SINGLE, FLOAT)
        is_short = len(code.text) <= _NESTED_WIDTH and not (code.dtype == BOOL and code.precedence == _BITS)
        if not (is_nested and (is_short or var is element)):
            self.lines.append(f"{C_TYPES[code.dtype]} {self.declare(var)} = {code.text};")
            self._values[element] = self._values[var]

    def helpers(self) -> list[str]:
        """The helper definitions and includes that the statements need."""
        return [
            line
            for word, line in _HELPERS.items()
            if any(re.search(rf"\b{re.escape(word)}", each) for each in self.lines)
        ]
