"""A call at run time, with its actual arguments, and the steps that read them as plain arrays."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ...runtime import call_method
from .kinds import Kind, Unplanned, behind, has_float, hides_floats, holds, home, kind_of, parts
from .steps import Given, do, listed

SCALARS = (int, float, complex, np.number, np.bool_)
_NESTING = 3  # of the lists and dicts in which labelled objects are looked for


class Operand(NamedTuple):
    value: Any
    path: tuple


class Numbers(NamedTuple):
    """How to compute a result's elements from plain arrays."""

    step: Any  # gives a vector, with one number for each live element
    live: np.ndarray  # the other elements are constant, masked or doubtful
    doubtful: np.ndarray | None = None  # elements that may come from labels, or from arguments that are not data
    origins: np.ndarray | None = None  # if the numbers are only moved: the address of each


@dataclass
class Call:
    """A method's receiver is its first argument, as is the object behind an indexer."""

    callee: Any
    given: tuple
    kwargs: dict
    name: str = field(init=False)
    operands: list[Operand] = field(init=False)
    indexer: str = ""

    def __post_init__(self) -> None:
        self.operands = [Operand(value, (0, k)) for k, value in enumerate(self.given)]
        own = str(getattr(self.callee, "__name__", type(self.callee).__name__))
        self.name = self.operands.pop(1).value if self.is_method else own
        if kind_of(receiver := getattr(self.callee, "__self__", None)):
            self.callee, self.operands = call_method, [Operand(receiver, ()), *self.operands]
        if self.callee in (operator.getitem, operator.setitem) and kind_of(self.first) is Kind.INDEXER:
            owner, self.indexer = behind(self.first)
            self.operands[0] = Operand(owner, ())

    @property
    def is_method(self) -> bool:
        return self.callee is call_method

    @property
    def is_operator(self) -> bool:
        return home(self.callee) == "_operator" or self.callee is abs

    @property
    def args(self) -> list:
        return [each.value for each in self.operands]

    @property
    def first(self) -> Any:
        return self.operands[0].value if self.operands else None

    @property
    def named(self) -> dict[str, Operand]:
        return {key: Operand(value, (1, key)) for key, value in self.kwargs.items()}

    def leaves(self) -> list[Operand]:
        return [leaf for each in (*self.operands, *self.named.values()) for leaf in leaves(each)]

    def run(self, args: list, kwargs: dict) -> Any:
        if self.is_method:
            return call_method(args[0], self.name, *args[1:], **kwargs)
        return self.callee(getattr(args[0], self.indexer), *args[1:]) if self.indexer else self.callee(*args, **kwargs)


def tried(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """If the library raises, the call is left to run as written, which raises again if the user's call is at fault."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        raise Unplanned from error


def inside(operand: Operand) -> dict[Any, Operand] | None:
    """The items of a container, unless it is a plain list of numbers."""
    value, path = operand
    if len(path) >= 2 + _NESTING or not isinstance(value, (list, tuple, dict)):
        return None
    if not isinstance(value, dict) and value and all(isinstance(each, SCALARS) for each in value):
        return None
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: Operand(item, (*path, key)) for key, item in pairs}


def leaves(operand: Operand) -> Iterator[Operand]:
    items = inside(operand)
    yield from [operand] if items is None else (leaf for item in items.values() for leaf in leaves(item))


def keyed_by_floats(operand: Operand) -> list[Operand]:
    items = inside(operand) or {}
    return [operand] * any(map(has_float, items)) + [each for item in items.values() for each in keyed_by_floats(item)]


def plain(operand: Operand) -> Any:
    """The step that gives an operand's numbers as a scalar or as a plain array, which is a view if it can be."""
    value, path = operand
    if isinstance(value, SCALARS):
        return Given(path)
    if isinstance(value, (list, tuple, range)):
        if any(kind_of(each.value) for each in leaves(operand)):
            raise Unplanned
        return do(np.array, Given(path))
    found = [part for _, part in parts(value)]
    if not all(holds(part, "biufc") for part in found) or not found:
        if any(hides_floats(part) or holds(part, "fc") for part in found):
            raise Unplanned
        return np.asarray(value)
    return found[0] if found[0].shape == value.shape else do(np.stack, listed(found), 1)


def picked(step: Any, places: np.ndarray, size: int) -> Any:
    """The step that takes these places of a flattened array of this size."""
    is_whole = len(places) == size and np.array_equal(places, np.arange(size))
    return do(np.ravel, step) if is_whole else do(operator.getitem, do(np.ravel, step), places)
