"""Python objects that emitted code builds, calls or walks."""

from __future__ import annotations

import contextlib
import functools
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

from .arrays import is_array
from .errors import DifferentiationError


def call_method(receiver: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(receiver, name)(*args, **kwargs)


def apply(callee: Any, groups: tuple, mappings: tuple) -> Any:
    """A call whose `*` and `**` arguments have lengths known only at run time."""
    keywords: dict[str, Any] = {}
    for mapping in mappings:
        keywords = dict(**keywords, **mapping)
    args: tuple = ()
    for group in groups:
        args = (*args, *group)  # the compiler specialises on the length of what is starred
    return callee(*args, **keywords)


def attempt(classes: tuple, callee: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    """(result, None), or (None, exception). What the call did before it raised can then be reversed."""
    try:
        return callee(*args, **kwargs), None
    except (*classes,) as error:  # starred, so that the compiler takes them for constants
        # A refusal is not one of the function's own exceptions, which its handlers were written for.
        if isinstance(error, DifferentiationError) and DifferentiationError not in classes:
            raise
        return None, error


def manage(generator: Any, /, *args: Any, **kwargs: Any) -> Any:
    return contextlib.contextmanager(generator)(*args, **kwargs)


def make_function(code: Any, scope: dict, cells: tuple, defaults: Any, keyword_defaults: Any) -> Any:
    function = types.FunctionType(code, scope, None, defaults, cells)
    function.__kwdefaults__ = keyword_defaults
    return function


class Pullback(functools.partial):
    """Maps a cotangent of a function's output to a tuple with one for each argument."""

    def __repr__(self) -> str:
        return "<pullback>"


def make_partial(function: Any, args: tuple, keywords: dict) -> Any:
    """A `functools.partial` that holds this very tuple and dict."""
    made: Any = getattr(function, "partial_class", functools.partial)(function)
    made.__setstate__((function, args, keywords, None))
    return made


def instance(cls: Any, values: dict[str, Any]) -> Any:
    """An object with these attributes or items, made without running its `__init__`."""
    made: Any
    if issubclass(cls, (list, dict)):
        base: Any = list if issubclass(cls, list) else dict
        made = base.__new__(cls)
        made.extend(values.values()) if issubclass(cls, list) else made.update(values)
        return made
    if issubclass(cls, BaseException):
        made = cls(*values["args"])
    else:
        made = cls.__new__(cls) if cls is types.SimpleNamespace else object.__new__(cls)
    for name, value in values.items():
        object.__setattr__(made, name, value)
    return made


def ranking(keys: list, reverse: bool) -> list[int]:
    """The positions of `keys` in sorted order."""
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)


def check_length(length: int, wanted: int, starred: bool = False) -> None:
    """Raise what unpacking `length` items into `wanted` targets raises."""
    if length < wanted:
        raise ValueError(f"not enough values to unpack (expected {'at least ' * starred}{wanted}, got {length})")
    if length > wanted and not starred:
        raise ValueError(f"too many values to unpack (expected {wanted})")


def attributes(value: Any) -> dict[str, Any]:
    """The attributes that an instance holds itself, in `__dict__` or in `__slots__`."""
    found = {"args": value.args} if isinstance(value, BaseException) else {}
    for cls in type(value).__mro__[-2::-1]:
        for name, member in vars(cls).items() if "__slots__" in vars(cls) else ():
            if isinstance(member, types.MemberDescriptorType) and hasattr(value, name):
                found[name] = getattr(value, name)
    return found | getattr(value, "__dict__", {})


def entries(container: Any) -> dict[Any, Any]:
    """What a container holds, by index, key or attribute name."""
    if isinstance(container, dict):
        return dict(container)
    if isinstance(container, (list, tuple, deque)):
        return dict(enumerate(container))
    if isinstance(container, slice):
        return {"start": container.start, "stop": container.stop, "step": container.step}
    if isinstance(container, types.CellType):
        try:
            return {"cell_contents": container.cell_contents}
        except ValueError:
            return {}
    return attributes(container)


def _changes(pairs: tuple[tuple[Any, Any], ...]) -> Iterator[tuple[Any, dict]]:
    """(original, new contents) for each container whose stand-in the function has changed."""
    originals = {id(stand_in): original for original, stand_in in pairs}

    def restore(value: Any) -> Any:
        if isinstance(value, tuple) and any(restore(item) is not item for item in value):
            return tuple.__new__(type(value), map(restore, value))
        return originals.get(id(value), value)

    def same(first: Any, second: Any) -> bool:
        if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
            return all(map(same, first, second))
        return first is second

    for original, stand_in in pairs:
        if not is_array(original):
            old, new = entries(original), {key: restore(value) for key, value in entries(stand_in).items()}
            if list(old) != list(new) or not all(map(same, old.values(), new.values())):
                yield original, new


def any_changed(*pairs: tuple[Any, Any]) -> bool:
    return any(True for _ in _changes(pairs))


def copy_back(*pairs: tuple[Any, Any]) -> None:
    """Give each original container the contents of the stand-in that the function was given."""
    for original, contents in list(_changes(pairs)):
        if isinstance(original, (list, deque)):
            original.clear()
            original.extend(contents.values())
        elif isinstance(original, dict):
            original.clear()
            original.update(contents)
        else:
            for name in attributes(original).keys() - contents.keys():
                object.__delattr__(original, name)
            for name, value in contents.items():
                object.__setattr__(original, name, value)
