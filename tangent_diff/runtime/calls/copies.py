"""The copies of differentiated containers and arrays that are passed to uncompiled code."""

from __future__ import annotations

import types
from collections import deque
from typing import Any

import numpy as np

from ..arrays import INEXACT, address, byte_range, is_array, namespace, shares_memory
from ..errors import DifferentiationError, running_chain
from ..objects import entries
from .bytecode import names_in

_REMEDY = "Use one name for it throughout the function, or pass a copy.deepcopy of it."


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    is_plain = isinstance(first, (int, str, *INEXACT)) and isinstance(second, (int, str, *INEXACT))
    return is_plain and bool(first == second or (first != first and second != second))


def _differ(old: dict, new: dict) -> bool:
    return list(old) != list(new) or not all(map(_same, old.values(), new.values()))


def _second_reference() -> DifferentiationError:
    return DifferentiationError(
        "a differentiated argument is changed by a call at run time, and the function has a second reference to it",
        running_chain(),
        "What is changed through one of the two would not be seen through the other.",
        _REMEDY,
    )


def require_held(container: Any, key: Any, expected: Any) -> None:
    """Refuse if a run-time call has changed this entry through an alias. A key of None checks the list of keys."""
    held = entries(container)
    if not (list(held) == expected if key is None else key in held and _is_or_copies(held[key], expected)):
        raise _second_reference()


def _is_or_copies(held: Any, expected: Any) -> bool:
    """Accepts an equal array too: an entry that a loop replaces starts as the caller's array, which was copied."""
    if held is expected or not (is_array(held) and is_array(expected)):
        return _same(held, expected)
    return _form(held) == _form(expected) and bool(namespace(held).array_equal(held, expected, equal_nan=True))


def require_alike(held: Any, expected: Any) -> None:
    """Refuse if a run-time call has changed the kind, dtype or shape of a model's attribute."""
    if held is not expected and _form(held) != _form(expected):
        raise _second_reference()


def _form(value: Any) -> tuple:
    is_number = is_array(value) or isinstance(value, (int, *INEXACT))
    return is_array(value), is_number and np.result_type(value), getattr(value, "shape", ())


def are_apart(own: list, others: list) -> bool:
    """Whether none of the arrays in `own` shares memory with another array of either list."""
    arrays = own + others
    if all(each.base is None for each in arrays):
        ids = {id(each) for each in own}
        return len(ids) == len(own) and not any(id(each) in ids for each in others)
    spans = sorted((*[address(each) + end for end in byte_range(each)], k) for k, each in enumerate(arrays))
    reaching: list[tuple[int, int]] = []
    for start, stop, k in spans:
        reaching = [(end, j) for end, j in reaching if end > start]
        if any(min(j, k) < len(own) and shares_memory(arrays[j], arrays[k]) for _, j in reaching):
            return False
        reaching.append((stop, k))
    return True


def _reaches(roots: tuple, targets: set[int]) -> bool:
    """Whether code can reach an object in `targets` from `roots`, through the globals and attributes that it names."""
    pending, seen, names, named = list(roots), set(), {"__call__"}, list[Any]()
    while pending:
        while pending:
            value = pending.pop()
            if id(value) in targets:
                return True
            if id(value) in seen or is_array(value) or isinstance(value, (int, str, *INEXACT)):
                continue
            seen.add(id(value))
            if isinstance(value, types.FunctionType):
                used, scope = set(names_in(value.__code__)), value.__globals__
                names |= used
                pending += [*(value.__closure__ or ()), value.__defaults__, *(scope.get(name) for name in used)]
            elif isinstance(value, (list, tuple, dict, deque, types.CellType)):
                pending += entries(value).values()
            elif isinstance(value, type):
                named += map(vars, value.__mro__)
            elif not isinstance(value, types.ModuleType):
                parts = ("__self__", "__func__", "func", "args", "keywords", "fget")
                pending += [type(value), *(getattr(value, name) for name in parts if hasattr(type(value), name))]
                named.append(entries(value))
        pending = [each[name] for each in named for name in names if name in each and id(each[name]) not in seen]
        pending = [each for each in pending if not (is_array(each) or isinstance(each, (int, str, *INEXACT)))]
    return False


class Copies:
    """A context manager that leaves the originals as a plain call would, even one that raises."""

    def __init__(self, arrays: tuple[tuple[Any, Any], ...], models: tuple, *others: Any) -> None:
        """`others` are the roots to search for aliases. An alias of one of `models` would lose its derivative."""
        ids = set(map(id, models))
        if models and _reaches(tuple(each for each in others if id(each) not in ids), ids):
            raise DifferentiationError(
                "a call at run time may use a differentiated model through a second reference",
                running_chain(),
                "That call gets a copy of the model, which is passed twice, or shares arrays or caches values.",
                "Reach the model through its argument alone.",
            )
        self._arrays, self._others = arrays, others
        self._containers: list[tuple[Any, Any, dict, dict]] = []  # (original, copy, what each held)

    def add(self, original: Any, copy: Any) -> None:
        self._containers.append((original, copy, entries(original), entries(copy)))

    def _changed(self) -> list[tuple[Any, Any, dict, dict]]:
        return [each for each in self._containers if _differ(each[3], entries(each[1]))]

    def any_changed(self) -> bool:
        return bool(self._changed())

    def __enter__(self) -> None:
        pass

    def __exit__(self, cls: type | None, *error: Any) -> None:
        if cls is not None:
            for original, copy in self._arrays:
                if getattr(original.flags, "writeable", True) and (original != copy).any():
                    original[...] = copy
            return self.hand_back()
        changed = {id(original) for original, *_ in self._changed()}
        is_bypassed = any(_differ(held, entries(original)) for original, _, held, _ in self._containers)
        if is_bypassed or (changed and _reaches(self._others, changed)):
            raise _second_reference()
        return None

    def hand_back(self) -> None:
        """Give each original container the contents of its copy."""
        originals = {id(each[1]): each[0] for each in (*self._arrays, *self._containers)}
        for _, _, held, copied in self._containers:
            originals |= {id(value): held[key] for key, value in copied.items() if key in held}

        def restore(value: Any) -> Any:
            if id(value) not in originals and isinstance(value, tuple):
                parts = list(map(restore, value))
                return value if all(map(_same, parts, value)) else tuple.__new__(type(value), parts)
            return value if isinstance(value, (int, *INEXACT)) else originals.get(id(value), value)

        for original, copy, held, copied in self._changed():
            now = entries(copy)
            contents = {
                key: held[key] if key in held and value is copied.get(key) else restore(value)
                for key, value in now.items()
            }
            if isinstance(original, (list, deque, dict)):
                original.clear()
                original.update(contents) if isinstance(original, dict) else original.extend(contents.values())
                continue
            for name in copied.keys() - contents.keys():
                object.__delattr__(original, name)
            for name, value in contents.items():
                object.__setattr__(original, name, value)
