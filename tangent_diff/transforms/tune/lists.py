"""Stores a list of floats, or of same-shaped arrays, in one array, if one loop fills it and it does not escape.

Its cotangent is then an array too, not a shadow found at run time, and the loops over it can be kernels.
"""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...analysis.aliases import closure
from ...ir.nodes import (
    If,
    Loop,
    Node,
    Op,
    Var,
    free_variables,
    is_op,
    numeric_type,
    operations,
    type_of,
    uses,
    variables,
    walk,
)
from ...ir.primitive import Effect
from ...ir.types import INT, Kind, Numeric, is_array_type, is_fixed
from ...rules.core import arithmetic, creation, indexing, logic, objects, shapes
from ...rules.core.custom_rules import is_marker
from ..rewriter import Rewriter

_USES = (objects.load, objects.store, objects.append, objects.length)
_MOST_LISTS = 16  # each takes a pass over the function
_MOST_IDLE_TRIPS, _MOST_IDLE_ELEMENTS = 1 << 16, 16  # that an array may have room for in vain


class _StaysAList(Exception):
    pass


def _require(condition: Any) -> None:
    if not condition:
        raise _StaysAList


@dataclass
class _List:
    made: Op
    home: list[Node]
    names: set[Var]  # its aliases through merges and carries
    uses: list[Op]
    filler: Loop | None = None
    is_regular: bool = True  # each iteration appends once, so the index tells the length
    element: Numeric = field(init=False)

    def having(self, primitive: Any) -> list[Op]:
        return [op for op in self.uses if op.primitive is primitive]

    @property
    def first_items(self) -> list:
        return list(self.made.args[1].values())


class _Survey:
    """Finds the lists that an array can replace."""

    def __init__(self, rw: Rewriter) -> None:
        self._aliases, self._kept = rw.aliases, {*rw.reachable, *variables(rw.function.result)}
        self._auxiliary = {*rw.reachable}.difference(variables(rw.function.result))
        self._handed_to: dict[Var, list[Var]] = defaultdict(list)
        self._sources: dict[Var, list] = defaultdict(list)
        self._users: dict[Var, list[Op]] = defaultdict(list)
        self._indices = {node.index for node in rw.every_node if isinstance(node, Loop)}
        self._written = {op.args[0] for op in self._aliases.writes if op.primitive.effect is Effect.WRITE}
        for node in rw.every_node:
            for source, target in node.transfers:
                self._sources[target].append(source)
                for var in variables(source):
                    self._handed_to[var].append(target)
            for var in dict.fromkeys(variables(node.args)) if isinstance(node, Op) else ():
                self._users[var].append(node)  # type: ignore[arg-type]
            self._kept.update(variables([r.value for r in node.records]) if isinstance(node, Loop) else ())

    def examine(self, made: Op, home: list[Node]) -> _List:
        names = closure([made.result], self._handed_to)
        _require(names.isdisjoint(self._kept) and not made.derived and not made.tried)
        _require(all(isinstance(source, Var) and source in names for var in names for source in self._sources[var]))
        found = _List(made, home, names, list(dict.fromkeys(op for var in names for op in self._users[var])))
        for op in found.uses:
            _require(op.primitive in _USES and not op.tried and names.isdisjoint(variables(op.args[1:])))
            if op.primitive in (objects.load, objects.store):
                key = type_of(op.args[1])
                _require(
                    isinstance(key, Numeric) and key.dtype.kind == "i" and not is_array_type(key) and not key.device
                )
        self._find_filler(found)
        self._find_element(found)
        self._limit_room(found)
        return found

    def _find_filler(self, found: _List) -> None:
        later, appends = found.home[found.home.index(found.made) + 1 :], found.having(objects.append)
        if not appends:
            return _require(found.first_items)
        first = next(node for node in later if not found.names.isdisjoint(uses([node])))
        _require(isinstance(first, Loop) and first.bounds and type(first.bounds[2]) is int and not first.backward)
        assert isinstance(first, Loop) and first.bounds
        inner = operations([node for node in walk(first.body) if isinstance(node, Loop)])
        _require(set(operations(first.body)).difference(inner).issuperset(appends))
        is_counted = abs(first.bounds[2]) == 1 and first.enter is first.go_on is True
        found.is_regular = is_counted and len(appends) == 1 and appends[0] in first.body
        found.filler = first
        return None

    def _find_element(self, found: _List) -> None:
        stored = [*found.first_items, *(op.args[-1] for op in found.uses if op.primitive.effect is Effect.STORE)]
        loaded = [op.result for op in found.having(objects.load)]
        _require(loaded and all(isinstance(type_of(each), Numeric) for each in (*stored, *loaded)))
        _require(not any(var.optional or numeric_type(var).device for var in variables((stored, loaded))))
        found.element = element = numeric_type(loaded[0])
        if element == INT and all(isinstance(each, Var) and each in self._indices for each in stored):
            return None
        for each in (*stored, *loaded):
            have = numeric_type(each)
            is_whole_number = type(each) is int and abs(each) < 2**53 and element.dtype == np.float64
            _require(have.dtype == element.dtype or is_whole_number)
            _require(have.shape == element.shape and is_array_type(have) == bool(element.ndim) and element.inexact)
        if not element.ndim:
            return _require(element.dtype.kind == "f" and not (element.guess and self._shows_classes()))
        # The list aliases its items where the array copies them, so no item may be written.
        aliases = self._aliases
        _require(found.filler and not found.having(objects.store) and all(map(is_fixed, element.shape)))
        _require(not any(map(aliases.is_mutable, stored)))
        seen = closure(loaded, aliases.children)
        _require(seen.isdisjoint(self._written) and seen.isdisjoint(self._kept))
        return _require(not any(map(aliases.is_mutable, seen & aliases.escaping)))

    def _limit_room(self, found: _List) -> None:
        """The array has room for the most that the loop can append, which may be far more than the list would hold."""
        if (loop := found.filler) is None:
            return
        may_stop = not (loop.enter is loop.go_on is True)
        if may_stop or any(op not in loop.body for op in found.having(objects.append)):
            shape: Any = found.element.shape
            _require(all(type(dim) is int for dim in shape) and math.prod(shape) <= _MOST_IDLE_ELEMENTS)
        _require(not may_stop or all(map(self._is_modest, loop.bounds or ())))

    def _is_modest(self, bound: Any) -> bool:
        """Whether it is a small constant, or about the length of an array that exists."""
        if not isinstance(bound, Var):
            return abs(bound) <= _MOST_IDLE_TRIPS
        op = self._aliases.definition.get(bound)
        if is_op(op, arithmetic.add, arithmetic.subtract):
            return all(map(self._is_modest, op.args))
        return is_op(op, *shapes.MEASURES)

    def _shows_classes(self) -> bool:
        """Whether it would show that the array has turned Python's numbers into NumPy's."""
        mixed = [var for var in self._aliases.definition if getattr(var.type, "guess", None)]
        users = [op for var in mixed for op in self._users.get(var, ())]
        is_seen = not self._auxiliary.isdisjoint(mixed) or any(op.primitive is objects.new for op in users)
        return is_seen or any(is_array_type(var.type) for var in mixed)


class _Converter:
    def __init__(self, rw: Rewriter, found: _List) -> None:
        self._rw, self._emit, self._list, self._definitions = rw, rw.emit, found, rw.definition
        self._uses, self._measures = set(found.uses), {op.result for op in found.having(objects.length)}
        self._lengths = self._item_lengths()

    def _item_lengths(self) -> list:
        """For each axis of the items, its length, or an array that exists before the loop and the axis that has it."""
        found = self._list
        known = variables(found.first_items) + (free_variables([found.filler]) if found.filler else [])
        arrays = [var for var in known if is_array_type(var.type) and not var.optional]
        axes = {dim: (var, k) for var in arrays for k, dim in enumerate(numeric_type(var).shape)}
        _require(all(isinstance(dim, int) or dim in axes for dim in found.element.shape))
        return [dim if isinstance(dim, int) else axes[dim] for dim in found.element.shape]

    def _plus(self, value: Any, number: Any) -> Any:
        return value if type(number) is int and number == 0 else self._emit(arithmetic.add, value, number)

    def _store(self, index: Any, value: Any, array: Any = None) -> None:
        self._emit(indexing.assign, array or self._array, (index,), value)

    def _allocate(self) -> None:
        found, count = self._list, len(self._list.first_items)
        self._length: Any = count
        if found.filler and found.filler.bounds:
            start, stop, step = found.filler.bounds
            low, high = (start, stop) if step > 0 else (stop, start)
            trips = high if type(low) is int and low == 0 else self._emit(arithmetic.subtract, high, low)
            is_length = isinstance(trips, Var) and numeric_type(trips).length is not None
            trips, each = trips if is_length else self._emit(shapes.larger, trips, 0), len(found.having(objects.append))
            if abs(step) > 1:
                trips = self._emit(arithmetic.floor_divide, self._plus(trips, abs(step) - 1), abs(step))
            self._length = self._plus(trips if each == 1 else self._emit(arithmetic.multiply, trips, each), count)
        if not found.is_regular:  # the array has room for the most that the loop can append
            self._filled = self._emit(creation.filled, count, (1,), INT.dtype)
            self._filled.name, self._filled.named = "count", True
        lengths = [n if isinstance(n, int) else self._emit(shapes.dimension, *n) for n in self._lengths]
        self._array = self._emit(creation.empty, (self._length, *lengths), found.element.dtype)
        self._array.name, self._array.named = found.made.result.name, found.made.result.named
        for k, item in enumerate(found.first_items):
            self._store(k, item)

    def _count(self, added: int) -> Any:
        loop = self._list.filler
        assert loop is not None and loop.bounds is not None
        if not self._list.is_regular:
            return self._emit(arithmetic.to_int, self._emit(indexing.gather, self._filled, (0,)))
        start, _, step = loop.bounds
        added += len(self._list.first_items)
        if step == 1 and type(start) is int:
            return self._plus(loop.index, added - start)
        return self._plus(self._emit(arithmetic.subtract, *(loop.index, start)[::step]), added)

    def _use(self, op: Op, added: int | None) -> None:
        """`added` is None once the list is full. Before that, it tells whether this iteration has appended."""
        if op.primitive is objects.length:
            return self._define(op.result, self._length if added is None else self._count(added))
        if op.primitive is objects.append:
            self._store(self._count(0), op.args[1])
            if not self._list.is_regular:
                self._emit(indexing.accumulate, self._filled, (0,), 1)
            return None
        array, key = self._array, op.args[1]
        if added is not None:
            least = len(self._list.first_items) + added
            if type(key) is not int or not -least <= key < least or not self._list.is_regular:
                array = self._emit(indexing.view, array, (slice(None, self._count(added)),))
            elif key < 0:
                key = self._count(added + key)
        if op.primitive is objects.store:
            return self._store(key, op.args[3], array)
        item = self._emit(indexing.read((key,), array), array, (key,))
        is_python = numeric_type(op.result).kind is Kind.PYTHON
        to_python = arithmetic.to_float if numeric_type(item).inexact else arithmetic.to_int
        return self._define(op.result, self._emit(to_python, item) if is_python else item)

    def _define(self, var: Var, value: Any) -> None:
        self._rw.nodes.append(Op(arithmetic.identity, (value,), [var], self._rw.location))

    def block(self, nodes: list[Node], added: int | None) -> None:
        found, rw = self._list, self._rw
        for node in rw.walk(nodes, descends=False):
            rw.derived = 0
            if node is (found.filler or found.made):
                self._allocate()
            if isinstance(node, Op) and node in self._uses:
                self._use(node, added)
                added = 1 if node.primitive is objects.append else added
            elif node is not found.made and not (added is None and self._copy(node)):
                if isinstance(node, If):
                    node.merges = [merge for merge in node.merges if merge.result not in found.names]
                elif isinstance(node, Loop):
                    node.carries = [carry for carry in node.carries if carry.param not in found.names]
                    if added is None and node is not found.filler:
                        self._count_over(node)
                for block in node.blocks:
                    self.block(block, 0 if node is found.filler else added)
                if node is found.filler and not found.is_regular:
                    self._trim(node)
                continue
            rw.put(node)

    def _trim(self, filler: Node) -> None:
        whole, name = self._array, (self._array.name, self._array.named)
        with self._rw.into([]) as after:
            self._length = self._count(0)
            self._array = self._emit(indexing.view, whole, (slice(None, self._length),))
        (self._array.name, self._array.named), whole.name = name, f"{whole.name or 'items'}_room"
        self._rw.put(filler, filler, *after)

    def _is_length(self, operand: Any) -> bool:
        return isinstance(operand, Var) and operand in self._measures

    def _copy(self, loop: Node) -> bool:
        """Replaces the loop with which `np.array` copies the items."""
        if not (isinstance(loop, Loop) and loop.bounds and not loop.carries and loop.enter is loop.go_on is True):
            return False
        if [getattr(op, "primitive", None) for op in loop.body] != [objects.load, indexing.assign]:
            return False
        load, write = operations(loop.body)
        start, stop, step = loop.bounds
        is_copy = load in self._uses and load.args[1] is loop.index and write.args[1:] == ((loop.index,), load.result)
        made = self._definitions.get(write.args[0])
        if not (is_copy and (start, step) == (0, 1) and self._is_length(stop) and made in self._rw.nodes):
            return False
        assert made is not None
        have, want = numeric_type(self._array), numeric_type(made.result)
        is_alike = (have.dtype, have.shape[1:]) == (want.dtype, want.shape[1:]) and not write.tried
        if not (made.primitive is creation.empty and is_alike and self._is_length(made.args[0][0])):
            return False
        if made.result in uses(self._rw.nodes):
            return False
        self._rw.nodes.remove(made)
        self._rw.nodes.append(Op(arithmetic.snapshot, (self._array,), made.results, made.location))
        return True

    def _count_over(self, loop: Loop) -> None:
        """Turn a loop that tests the finished list's length in each iteration into a counted loop."""
        enter, go_on = (
            self._definitions.get(test) if isinstance(test, Var) else None for test in (loop.enter, loop.go_on)
        )
        if loop.bounds or not (enter and go_on and enter.primitive is go_on.primitive is logic.less):
            return
        counter = next((carry for carry in loop.carries if carry.next is go_on.args[0]), None)
        step = self._definitions.get(counter.next) if counter else None
        if not (counter and step and step.primitive is arithmetic.add and step.args == (counter.param, 1)):
            return
        if counter.initial == enter.args[0] == 0 and self._is_length(enter.args[1]) and self._is_length(go_on.args[1]):
            loop.carries.remove(counter)
            loop.bounds, loop.index, loop.enter, loop.go_on = (0, self._length, 1), counter.param, True, True
            self._define(counter.result, self._length)


def lists_to_arrays(rw: Rewriter) -> None:
    if (rw.first_call and rw.first_call.device) or any(map(is_marker, rw.ops)):
        return
    for _ in range(_MOST_LISTS):
        homes = rw.blocks()[::-1]
        made = [(op, home) for home in homes for op in home if is_op(op, objects.new) and op.args[0] is list]
        survey = _Survey(rw) if made else None
        for op, home in made:
            with contextlib.suppress(_StaysAList):
                _Converter(rw, survey.examine(op, home)).block(home, None)  # type: ignore[union-attr]
                break
        if not rw.has_changed:
            return
        rw.commit()
