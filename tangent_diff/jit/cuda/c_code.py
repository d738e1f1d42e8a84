"""Translates the formulas of kernels, which are Python expressions, into CUDA C."""

from __future__ import annotations

import ast
import math
import re
from typing import Any, NamedTuple

import numpy as np

from ...ir.nodes import Op, Var, numeric_type, variables
from ...rules.core.arithmetic import power
from ..formulas import BOOL, FLOAT, INT, converted, formula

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
_OPERATORS: dict[type, tuple[str, int]] = {
    ast.Add: ("+", _SUM),
    ast.Sub: ("-", _SUM),
    ast.Mult: ("*", _PRODUCT),
    ast.Div: ("/", _PRODUCT),
    ast.BitAnd: ("&", _BITS),
    ast.BitOr: ("|", _BITS),
    ast.BitXor: ("^", _BITS),
    ast.Lt: ("<", _COMPARISON),
    ast.LtE: ("<=", _COMPARISON),
    ast.Gt: (">", _COMPARISON),
    ast.GtE: (">=", _COMPARISON),
    ast.Eq: ("==", _COMPARISON),
    ast.NotEq: ("!=", _COMPARISON),
}
_NESTED_WIDTH = 44


class Code(NamedTuple):
    text: str
    dtype: np.dtype
    precedence: int = _ATOM

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def element(op: Op, spell: Any = lambda var: "x") -> str | None:
    """The formula for one element of an operation, or None if C has none."""
    dtype = numeric_type(op.result).dtype
    if op.primitive is power and dtype.kind == "f" and not isinstance(op.args[1], Var) and op.args[1] == -0.5:
        return f"{converted(op.args[0], dtype, spell)} ** -0.5"  # a root differs at -0 and -inf
    return formula(op, spell, on_gpu=True)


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


def _cast(value: Any, dtype: np.dtype) -> Code:
    if not isinstance(value, Code):
        return _literal(value, dtype)
    if value.dtype == dtype:
        return value
    if " " in C_TYPES[dtype]:
        return Code(f"({C_TYPES[dtype]}){value.within(_UNARY)}", dtype, _UNARY)
    return Code(f"{C_TYPES[dtype]}({value.text})", dtype)


def _promoted(*values: Any) -> list[Code]:
    dtype = np.result_type(*(value.dtype if isinstance(value, Code) else value for value in values))
    return [_cast(value, dtype) for value in values]


def _binary(operator: type, left: Any, right: Any) -> Code:
    symbol, precedence = _OPERATORS[operator]
    left, right = _promoted(left, right)
    first = left.within(precedence if precedence >= _SUM else _SUM)
    text = f"{first} {symbol} {right.within(max(precedence + 1, _SUM))}"
    return Code(text, BOOL if precedence == _COMPARISON else left.dtype, precedence)


def _power(base: Any, exponent: Any) -> Code:
    if type(exponent) is not int:
        return _call("pow", [base, exponent])
    product = base if exponent else _literal(1, base.dtype)
    for _ in range(abs(exponent) - 1):
        product = _binary(ast.Mult, product, base)
    return _binary(ast.Div, 1, product) if exponent < 0 else product


def _call(name: str, values: list) -> Code:
    if name in ("bool", *(dtype.name for dtype in C_TYPES)):
        return _cast(values[0], np.dtype(name))
    args = _promoted(*values)
    dtype, name = args[0].dtype, name.replace("arc", "a")
    name = name if name != "abs" else "fabs" if dtype.kind == "f" else "llabs"
    name += "f" * (name in _OF_FLOATS and dtype == _SINGLE)
    # A template takes its type from all its arguments, and a plain literal is an `int`.
    texts = [f"{arg.text}LL" if dtype == INT and arg.text.lstrip("-").isdigit() else arg.text for arg in args]
    return Code(f"{name}({', '.join(texts)})", BOOL if name in _TESTS else dtype)


def _translate(node: Any, operands: dict[str, Code]) -> Any:
    """C code, or a Python number, which has no dtype until it meets a variable."""
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        return operands[node.id]
    if isinstance(node, ast.Attribute):
        return getattr(np, node.attr)
    if isinstance(node, ast.Call):
        name = node.func.attr if isinstance(node.func, ast.Attribute) else node.func.id  # type: ignore[attr-defined]
        return _call(name, [_translate(arg, operands) for arg in node.args])
    parts = [_translate(part, operands) for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
    if isinstance(node, ast.IfExp):
        then, otherwise = _promoted(*parts[1:])
        text = f"{_cast(parts[0], BOOL).within(_COMPARISON)} ? {then.within(_BITS)} : {otherwise.within(_BITS)}"
        return Code(text, then.dtype, _CHOICE)
    if isinstance(node, ast.Compare):
        return _binary(type(node.ops[0]), *parts)
    if isinstance(node, ast.BinOp):
        return _power(*parts) if isinstance(node.op, ast.Pow) else _binary(type(node.op), *parts)
    if isinstance(node.op, ast.Not):
        return Code(f"!{_cast(parts[0], BOOL).within(_ATOM)}", BOOL, _UNARY)
    return Code(f"-{parts[0].within(_ATOM)}", parts[0].dtype, _UNARY) if isinstance(parts[0], Code) else -parts[0]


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
        formulas = {op: element(op, lambda var: f"v{id(var)}") or "" for op in ops}
        text = " ".join([*formulas.values(), *(f"v{id(var)}" for var in kept)])
        repeated = {var for op in ops if "**" in formulas[op] for var in variables(op.args)}
        for op in ops:
            var, dtype = op.result, numeric_type(op.result).dtype
            operands = {f"v{id(each)}": self._values[each] for each in variables(op.args)}
            code = _cast(_translate(ast.parse(formulas[op], mode="eval").body, operands), dtype)
            is_shared = var in repeated or text.count(f"v{id(var)}") > 1
            # An integer literal would give a nested expression a narrower C type than its dtype.
            is_nested = not (var.named or is_shared) and dtype in (BOOL, _SINGLE, FLOAT)
            if var in self._values:
                self.lines.append(f"{self._values[var].text} = {code.text};")
            elif is_nested and len(code.text) <= _NESTED_WIDTH and not (dtype == BOOL and code.precedence == _BITS):
                self._values[var] = code
            else:
                self.lines.append(f"{C_TYPES[dtype]} {self.declare(var)} = {code.text};")

    def helpers(self) -> list[str]:
        """The helper definitions and includes that the statements need."""
        return [
            line
            for word, line in _HELPERS.items()
            if any(re.search(rf"\b{re.escape(word)}", each) for each in self.lines)
        ]
