"""Methods of arrays, lists, dicts and other built-in types."""

from __future__ import annotations

import copy
import operator
from collections import Counter, deque
from typing import Any

import numpy as np

from ...ir.builder import TO_HOST
from ...ir.nodes import Var, type_of
from ...ir.types import BOOL, Object, is_array_type
from ...rules.core import objects
from ...rules.python import builtin, stdlib
from ...rules.table import METHODS
from ...runtime import Copies, Generator, Shadows, call_method
from ..context import Context
from ..objects import elements, heap, stand_ins
from ..objects.subscripts import position
from ..values import MISSING, DictView, Ref, is_constant, is_numeric, is_text, is_unknown
from . import foreign, numerics
from .operators import settled

_OPERATORS = {f"__{name}__": getattr(operator, name) for name in ("getitem", "setitem", "delitem", "contains")}
_OF_NUMBERS: dict[str, Any] = {f"__{each.__name__}__": each for each in (float, int, complex, bool, len, iter, round)}
_OF_NUMBERS |= {"__array__": np.asarray, "__copy__": copy.copy}
_OF_SEQUENCES: dict[str, Any] = {
    "extend": builtin.extend,
    "index": builtin.index,
    "count": builtin.count,
    "remove": builtin.remove,
}
_OF_SEQUENCES |= {"reverse": builtin.reverse}
_IN_PYTHON: dict[type, dict[str, Any]] = {
    list: _OF_SEQUENCES | {"sort": builtin.sort, "copy": list},
    deque: _OF_SEQUENCES | stdlib.DEQUE_METHODS,
    Counter: stdlib.COUNTER_METHODS,
    dict: {"get": builtin.get, "setdefault": builtin.setdefault, "update": builtin.update, "popitem": builtin.pop_item},
    tuple: {"index": builtin.index, "count": builtin.count},
    Generator: {"send": builtin.send, "__next__": next, "__iter__": iter},
}


def _of_list(cx: Context, ref: Ref, name: str, args: tuple) -> Any:
    if name == "append" and len(args) == 1:
        if ref.option is not None and cx.call(stdlib.make_room, ref, 0) is False:
            return None
        return heap.append(cx, ref, args[0])
    if name == "popleft":
        name, args = "pop", (0,)
    if name == "appendleft" and len(args) == 1:
        if ref.option is not None and cx.call(stdlib.make_room, ref, -1) is False:
            return None
        name, args = "insert", (0, *args)
    items = heap.items(cx, ref) if name in ("pop", "insert") else None
    if name == "clear":
        return heap.replace_all(cx, ref, [])
    if name == "insert" and len(args) == 2:
        if items is None or (place := cx.wish_constant(args[0])) is MISSING:
            return cx.call(builtin.insert, ref, *args)
        items.insert(place, args[1])
        return heap.replace_all(cx, ref, items)
    if name != "pop" or len(args) > 1:
        return MISSING
    key = args[0] if args else -1
    if items is not None and not heap.exists(cx, ref) and (place := position(cx, len(items), key)) is not MISSING:
        item = items.pop(place)
        heap.replace_all(cx, ref, items)
        return item
    if not is_constant(key) or key != -1:
        return cx.call(builtin.pop_at, ref, key)
    item = cx.cannot_fail(heap.load(cx, ref, -1))
    cx.emit(objects.remove, heap.forget(cx, ref), -1)
    return item


def _of_dict(cx: Context, ref: Ref, name: str, args: tuple) -> Any:
    if name in ("keys", "values", "items") and not args:
        return DictView(ref, name)
    if name == "copy":
        return cx.call(copy.copy, ref)
    if name == "move_to_end" and len(args) == 1:
        return cx.call(builtin.move_to_end, ref, *args)
    keys = heap.keys(cx, ref) if name == "pop" else None
    if name == "clear":
        return heap.replace_all(cx, ref, {})
    if name != "pop" or len(args) not in (1, 2):
        return MISSING
    if keys is None or (key := cx.wish_constant(args[0])) is MISSING:
        if len(args) == 2:
            return cx.call(builtin.pop_or, ref, *args)
        item = cx.cannot_fail(heap.load(cx, ref, args[0]))
        cx.emit(objects.remove, heap.forget(cx, ref), heap.box(cx, args[0]))
        return item
    entries = {each: heap.read(cx, ref, each) for each in keys}
    if key not in entries:
        return args[1] if len(args) == 2 else cx.throw(KeyError, key)
    item = entries.pop(key)
    heap.replace_all(cx, ref, entries)
    return item


def _of_record(cx: Context, record: Any, name: str, kwargs: dict) -> Any:
    fields = dict(zip(record._fields, record, strict=True))
    if name == "_asdict":
        return heap.new(cx, dict, fields)
    if name == "_replace" and kwargs.keys() <= fields.keys():
        return tuple.__new__(type(record), (fields | kwargs).values())
    return MISSING


def _is_subclass(*given: Any) -> bool:
    """Whether `view` is given only a subclass of `ndarray`. The result finds its derivative by address."""
    is_class = len(given) == 1 and isinstance(given[0], type)
    return is_class and issubclass(given[0], np.ndarray) and given[0] not in (np.ndarray, np.memmap)


def call_builtin_method(cx: Context, receiver: Any, name: str, args: tuple, kwargs: dict) -> Any:
    written = (receiver, name, *args)
    if is_unknown(receiver):
        return foreign.at_runtime(cx, call_method, written, kwargs)
    if stand_ins.has_method(receiver, name):
        return stand_ins.call(cx, name, (receiver, *args), kwargs, (call_method, written))
    if name in ("add", "discard", "remove") and isinstance(receiver, Var) and receiver in cx.layouts.sets:
        if len(args) == 1 and elements.is_discrete(
            element := elements.stored_type(cx, heap.opened(cx, args[0])), is_constant(args)
        ):
            cx.layouts.add_to_set(receiver, element)
            return (
                cx.emit(objects.observe, call_method, (receiver, name, heap.literal(cx, args[0])), {}, type_=()) or None
            )
    if isinstance(receiver, np.ufunc):
        return cx.apply(getattr(receiver, name), args, kwargs)
    if is_numeric(receiver) and name.startswith("__") and hasattr(operator, name) and not kwargs:
        return cx.call(getattr(operator, name), receiver, *args)
    if is_numeric(receiver) and name.startswith("__r") and hasattr(operator, f"__{name[3:]}") and len(args) == 1:
        return cx.call(getattr(operator, f"__{name[3:]}"), args[0], receiver)
    if is_numeric(receiver) and name in _OF_NUMBERS:
        return cx.apply(_OF_NUMBERS[name], (receiver, *args), kwargs)
    if is_numeric(receiver) and name == "__array_namespace__":
        return np
    if is_numeric(receiver) and name in ("as_integer_ratio", "hex"):
        cx.unsupported(f"float.{name}", "Keep the value a float.")
    if name == "view" and is_array_type(type_of(receiver)) and _is_subclass(*args, *kwargs.values()):
        return cx.emit(objects.query, call_method, written, kwargs, type_=Object((*args, *kwargs.values())[0]))
    if is_numeric(receiver) and name in METHODS:
        return numerics.call_rule(cx, METHODS[name], (receiver, *args), kwargs, (call_method, written))
    if is_numeric(receiver) and name == "get" and receiver.type.device:
        return cx.emit(TO_HOST, receiver)
    if type_of(receiver) == Object(Copies) and name != "hand_back":
        operands = [heap.box(cx, each) for each in written]
        return cx.emit(objects.observe, call_method, (*operands,), {}, type_=() if args else BOOL) or None
    if type_of(receiver) == Object(Shadows):
        operands = [heap.literal(cx, arg) for arg in args]
        return (
            cx.emit(objects.refuse, receiver, *operands)
            if name == "refuse"
            else cx.emit(objects.check_gradients, receiver, operands)
        )
    if (member := numerics.method_rule(receiver, name)) is not None:
        return numerics.call_rule(cx, member, (receiver, *args), kwargs, (call_method, written))
    receiver, result = settled(cx, receiver), MISSING
    if isinstance(receiver, Ref) and not receiver.has_attributes and name in _OPERATORS:
        return cx.call(_OPERATORS[name], receiver, *args)
    cls = receiver.cls if isinstance(receiver, Ref) else type(receiver)
    for base, table in _IN_PYTHON.items():
        if issubclass(cls, base) and name in table:
            return cx.apply(table[name], (receiver, *args), kwargs)
    if isinstance(receiver, Ref) and not kwargs:
        result = (
            _of_list(cx, receiver, name, args)
            if issubclass(cls, (list, deque))
            else _of_dict(cx, receiver, name, args)
            if issubclass(cls, dict)
            else MISSING
        )
    elif hasattr(cls, "_fields") and not args:
        result = _of_record(cx, receiver, name, kwargs)
    elif is_text(receiver) and name in ("format", "join") and not is_constant((receiver, *args, *kwargs.values())):
        args = tuple(cx.call(list, arg) for arg in args) if name == "join" else args
        literals = tuple(heap.literal(cx, arg) for arg in args), {k: heap.literal(cx, v) for k, v in kwargs.items()}
        result = cx.emit(objects.format_call, call_method, (receiver, name, *literals[0]), literals[1])
    return foreign.as_written(cx, call_method, (receiver, name, *args), kwargs) if result is MISSING else result
