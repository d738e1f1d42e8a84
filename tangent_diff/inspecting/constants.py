"""Writes the values that a derivative reads from outside as statements that make them again."""

from __future__ import annotations

import ast
import base64
import builtins
import collections
import functools
import io
import sys
import textwrap
import types
from collections.abc import Collection
from typing import Any

import numpy as np

from ..codegen.namespace import Namespace
from ..codegen.syntax import Syntax
from ..frontend.parsing.origins import is_plain_class, package, qualified_name
from ..frontend.values import Compiled
from ..runtime.arrays import on_device, shares_memory
from ..runtime.objects import attributes
from .helpers import PACKAGE, Helpers, NotPortable

_LISTED = 64  # elements; larger arrays are stored as the bytes of a .npy file
_EXACT_IN_LISTS = "?bBhHiIlLqQefd"


def decoded(text: str) -> np.ndarray:
    return np.load(io.BytesIO(base64.b64decode(text)))


def resumed(bits: Any, state: dict) -> Any:
    bits.state = state
    return bits


def is_literal(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(is_literal, value))
    return type(value) in (type(None), bool, int, str) or (type(value) is float and value - value == 0)


class Constants:
    def __init__(self, namespace: Namespace, helpers: Helpers, attributes_read: Collection[str] | None) -> None:
        """Objects keep only `attributes_read`, unless that is None."""
        self._namespace, self._helpers, self._read = namespace, helpers, attributes_read
        self._syntax = Syntax(namespace, lambda var: False, set())
        self._names: dict[int, tuple[str | None, Any]] = {}  # holding the value keeps its identity from being reused
        self._arrays: dict[str, np.ndarray] = {}
        self.statements: list[str] = []

    @functools.cached_property
    def omitted(self) -> str:
        """The name of a default that stands for no value."""
        self.statements.append(f"{(name := self._namespace.reserve('OMITTED'))} = object()")
        return name

    def name_of(self, value: Any) -> str | None:
        """The name of the module's copy of a mutable value, or None."""
        return self._names.get(id(value), (None,))[0]

    def keeps(self, attribute: str) -> bool:
        return attribute in (self._read or ())

    def _reserve(self, label: str) -> str:
        return self._namespace.reserve(f"{label}_" if hasattr(builtins, label) else label)

    def define(self, name: str, value: Any) -> None:
        if (text := self.spell(value, name, name)) != name:
            self.statements.append(f"{name} = {text}")

    def spell(self, value: Any, label: str, name: str | None = None) -> str:
        """An expression for `value`. A mutable value is bound to a name, to keep its identity."""
        if id(value) in self._names:
            if (known := self._names[id(value)][0]) is None:
                raise NotPortable(f"reads `{label}`, which holds itself")
            return known
        if (text := self._immutable(value, label)) is not None:
            return text
        self._names[id(value)] = None, value
        try:
            text = self._mutable(value, label)
        finally:
            del self._names[id(value)]
        name = name or self._reserve(label)
        self._names[id(value)] = name, value
        self.statements.append(f"{name} = {text}")
        if type(value) is np.ndarray:
            self._protect(name, value)
        return name

    def _protect(self, name: str, array: np.ndarray) -> None:
        """Make arrays that share memory read-only, since their exported copies no longer share it."""
        sharing = [other for other, held in self._arrays.items() if shares_memory(array, held)]
        self.statements += [f"{each}.flags.writeable = False" for each in (*sharing, name) if sharing]
        self._arrays[name] = array

    def _library(self, value: Any) -> str:
        return ast.unparse(self._namespace.reference(value))

    def _immutable(self, value: Any, label: str) -> str | None:
        cls = type(value)
        if cls is tuple:
            items = [self.spell(item, f"{label}_{k}") for k, item in enumerate(value)]
            return f"({', '.join(items)}{',' * (len(items) == 1)})"
        if isinstance(value, np.dtype):
            return f"{self._library(np.dtype)}({(value.name if value.isbuiltin == 1 else value.str)!r})"
        if isinstance(value, np.generic) and value.dtype.char not in _EXACT_IN_LISTS:
            return f"{self._array(np.asarray(value), label)}[()]"
        if isinstance(value, Compiled):
            raise NotPortable("makes a call that is compiled only at run time")
        if isinstance(value, (types.FunctionType, type)) and package(value) == PACKAGE:
            return self._helpers.member(value.__module__, value.__name__)
        if cls in (type(None), type(...), bool, int, float, complex, str, bytes, range, slice, np.ufunc):
            return self._checked(value, label)
        if isinstance(value, (np.generic, types.ModuleType)) or (callable(value) and hasattr(value, "__name__")):
            return self._checked(value, label)
        return None

    def _checked(self, value: Any, label: str) -> str:
        """A literal, or a path in a library."""
        count = len(self._namespace.constants)
        text = ast.unparse(self._syntax.node(value))
        if len(self._namespace.constants) == count and text not in self._namespace.constants:
            return text
        if isinstance(value, type) and is_record(value):
            return self._record_class(value)
        if value is type(None):
            return "type(None)"
        what = "class" if isinstance(value, type) else "function" if callable(value) else type(value).__name__
        raise NotPortable(f"needs the {what} {qualified_name(value)} at run time")

    def _record_class(self, cls: Any) -> str:
        if id(cls) not in self._names:
            self._names[id(cls)] = (name := self._reserve(cls.__name__)), cls
            self.statements.append(f"{name} = {self._library(collections.namedtuple)}({cls.__name__!r}, {cls._fields})")
        return self._names[id(cls)][0] or ""

    def _mutable(self, value: Any, label: str) -> str:
        cls = type(value)
        if cls is np.ndarray:
            return self._array(value, label)
        if on_device(value):
            return f"{ast.unparse(self._namespace.module('cupy'))}.asarray({self._array(value.get(), label)})"
        if cls in (dict, collections.OrderedDict) and "__builtins__" not in value:
            pairs = (f"{self.spell(key, label)}: {self.spell(item, f'{label}_{key}')}" for key, item in value.items())
            text = f"{{{', '.join(pairs)}}}"
            return text if cls is dict else f"{self._library(cls)}({text})"
        if cls is dict:
            raise NotPortable("assigns to a global, or looks one up at run time")
        if cls in (list, set, frozenset) or is_record(cls):
            text = ", ".join(self.spell(item, f"{label}_{k}") for k, item in enumerate(value))
            if is_record(cls):
                return f"{self._record_class(cls)}({text})"
            return f"[{text}]" if cls is list else f"{cls.__name__}([{text}])"
        if cls is np.random.Generator:
            return f"{self._library(cls)}({self.spell(value.bit_generator, f'{label}_bits')})"
        if isinstance(value, np.random.BitGenerator):
            resume, state = self._helpers.member(__name__, "resumed"), self.spell(value.state, f"{label}_state")
            return f"{resume}({self._library(cls)}(), {state})"
        if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value):
            return self._sparse(value, label)
        if is_plain_class(cls) and package(cls) != PACKAGE and self._read is not None:
            held = {key: item for key, item in attributes(value).items() if key in self._read}
            pairs = (f"{key}={self.spell(item, f'{label}_{key}')}" for key, item in held.items())
            return f"{self._library(types.SimpleNamespace)}({', '.join(pairs)})"
        raise NotPortable(f"reads `{label}`, a {cls.__name__}, which cannot be written as text")

    def _sparse(self, matrix: Any, label: str) -> str:
        if matrix.format in ("csr", "csc"):
            parts: tuple = matrix.data, matrix.indices, matrix.indptr
        elif matrix.format in ("coo", "dia"):
            parts = matrix.data, matrix.coords if matrix.format == "coo" else matrix.offsets
        else:
            raise NotPortable(f"reads `{label}`, a sparse matrix in the {matrix.format} format")
        return f"{self._library(type(matrix))}({self.spell(parts, label)}, shape={matrix.shape})"

    def _array(self, array: np.ndarray, label: str) -> str:
        if array.dtype.hasobject:
            raise NotPortable(f"reads `{label}`, an array of objects")
        if not (array.flags.c_contiguous or array.flags.f_contiguous):  # `order="K"` follows the axes in memory
            axes = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
            if axes != sorted(axes) and all(array.strides):
                return f"{self._array(array.transpose(axes), label)}.transpose({np.argsort(axes).tolist()})"
        is_plain = array.dtype.char in _EXACT_IN_LISTS and array.dtype.isbuiltin == 1 and array.flags.c_contiguous
        if is_plain and 0 < array.size <= _LISTED:
            items = ast.unparse(self._syntax.node(array.tolist()))
            return f"{self._library(np.array)}({items}, {self._library(array.dtype.type)})"
        np.save(stored := io.BytesIO(), array)
        text = base64.b64encode(stored.getvalue()).decode()
        lines = "\n".join(text[k : k + 96] for k in range(0, len(text), 96))
        return f'{self._helpers.member(__name__, "decoded")}("""\n{textwrap.indent(lines, "    ")}\n""")'


def is_record(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")
