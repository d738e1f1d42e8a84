"""Finds the differentiated arguments and replaces their leaves with seeds: variables whose cotangents are wanted."""

from __future__ import annotations

import collections
import functools
import inspect
import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from ...analysis.aliases import is_call, is_load
from ...frontend.calls.intrinsics import map_tree
from ...frontend.context import Context
from ...frontend.layers.columns import find_runs, input_runs
from ...frontend.layers.runs import ROLLING
from ...frontend.objects import classes, heap
from ...frontend.objects.identity import object_key, origin
from ...frontend.signals import Restart
from ...frontend.values import (
    CELL,
    MISSING,
    Access,
    Bound,
    Closure,
    Contents,
    Derived,
    Method,
    Partial,
    Ref,
    is_numeric,
    is_stand_in,
    parts_of,
    rebuild,
)
from ...ir.nodes import Node, Op, Var, is_op, numeric_type, operations, type_of, uses
from ...ir.primitive import Aliasing
from ...ir.types import FLOAT, FLOAT64, Speculation, describe, is_array_type
from ...rules.core import arithmetic, objects, rows
from ...rules.python import builtin
from ...runtime.errors import BadArgument, running_chain
from ...runtime.objects import is_plain_data


def parameter_names(cx: Context, callee: Any) -> list[str]:
    """The names of the parameters that can be given by position, as far as they are known."""
    if isinstance(callee, Derived):
        names = parameter_names(cx, callee.primal)
        if callee.options.kind == "hvp":
            return [*(names[:1] or ["x"]), "v", *names[1:]]
        return ["args", "tangents"] if callee.options.kind == "jvp" else names
    if isinstance(callee, Partial) and callee.function is builtin.under_errstate:
        return parameter_names(cx, callee.args[1])
    if isinstance(callee, (Bound, Partial)):
        return parameter_names(cx, callee.function)[1 if isinstance(callee, Bound) else len(callee.args) :]
    if isinstance(callee, Ref) and (method := classes.special_method(cx, callee, "__call__")) is not MISSING:
        return parameter_names(cx, method)
    if isinstance(callee, Closure):
        if callee.source is None or callee.code.co_argcount:
            return list(callee.code.co_varnames[: callee.code.co_argcount])
        callee = callee.source.example  # a wrapper that passes its arguments on
    try:
        parameters = inspect.signature(callee).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def refuse(cx: Context, problem: str, remedy: str) -> NoReturn:
    raise BadArgument(problem, cx.chain() or running_chain(), remedy=remedy)


def locate(cx: Context, callee: Any, targets: tuple, args: tuple, kwargs: dict) -> list[int | str]:
    """Where each differentiated argument is: its position, or its keyword."""
    names, places = parameter_names(cx, callee), list[Any]()
    for target in targets:
        if isinstance(target, str):
            place = names.index(target) if target in names[: len(args)] else target
        else:
            place = target + len(args) if target < 0 else names[target] if len(args) <= target < len(names) else target
        if place not in kwargs and place not in range(len(args)):
            given = f"{len(args)} positional argument{'s' * (len(args) != 1)}" + f" and {', '.join(kwargs)}" * bool(
                kwargs
            )
            chooser = "argnames" if isinstance(target, str) else "argnums"
            refuse(
                cx,
                f"{chooser} asks for argument {target!r}, but the call has {given}",
                f"Pass that argument, or correct {chooser}.",
            )
        places.append(place)
    if len(set(places)) < len(places):
        refuse(cx, f"argnums={targets} names one argument twice", "Name each argument once.")
    return places


def _may_hold_floats(leaf: Any) -> bool:
    cls = classes.class_of(leaf) or object
    looks_numeric = any(hasattr(cls, name) for name in ("__array__", "__float__", "toarray")) and not issubclass(
        cls, int
    )
    return isinstance(leaf, Var) and (looks_numeric or issubclass(cls, (list, tuple, dict, collections.deque)))


def is_cached(cls: type, name: str) -> bool:
    return isinstance(inspect.getattr_static(cls, name, None), functools.cached_property)


def _only_appended_to(items: Ref) -> Speculation:
    return Speculation((items.source and items.source.path, "log"))


class Seeds:
    def __init__(self, cx: Context, widens: bool, has_runs: bool = False) -> None:
        """With `widens`, a long list of floats gets a single vector as its seed. For runs, see `frontend.layers`."""
        self._cx, self._widens = cx, widens
        self._read = self._read_around_runs if has_runs else heap.read
        self._members: dict[Ref, dict[int, Any]] = {}
        self._vectors: dict[Ref, Var] = {}
        self._logs: dict[Ref, Var | None] = {}  # {list that the function is taken only to append to: its gradient}
        self.seeds: dict[Var, Op] = {}
        self.originals: dict[Any, Any] = {}  # {seed or seeded container: the original}
        self.initial: dict[Ref, dict] = {}  # what each seeded container held at first
        self.relinked: set[Access] = set()  # arrays of the argument that its own closures hold too
        self.has_converted = False
        self.is_plain = True  # every seed is an unconverted leaf, and no container caches a derived value

    def make(self, tree: Any, name: str, converts: bool = True, must_be_numeric: bool = True) -> Any:
        """An argument with seeds for its leaves, or MISSING if only run time knows its structure.

        With `converts`, an argument that holds numbers but no float is differentiated as float64.
        """
        cx, leaves, copies = self._cx, list[Any](), dict[Ref, Ref]()
        known = len(cx.rolling.runs)
        if map_tree(cx, leaves.append, tree, branches := dict[Ref, Ref](), self._is_long, self._read) is MISSING:
            return MISSING
        if not self._widens and any(map(is_stand_in, branches.values())):
            problem = f"the argument `{name}` holds a sparse matrix, which only grad and value_and_grad differentiate"
            refuse(cx, problem, "Pass its `data`, and build the matrix in the function.")
        kinds = {numeric_type(leaf).dtype.kind for leaf in leaves if is_numeric(leaf)}
        kinds.update("f" for leaf in leaves if isinstance(leaf, Ref) and leaf not in self._logs)
        kinds.update("f" for _ in cx.rolling.runs[known:])
        has_floats = not kinds.isdisjoint("fc")
        for leaf in leaves:
            if not has_floats and isinstance(leaf, Ref):  # whether its integers are converted depends on this list
                raise Restart(_only_appended_to(leaf))
            if not is_numeric(leaf) and _may_hold_floats(leaf):
                what = f"the argument `{name}` {'is' if leaf is tree else 'holds'} a {describe(leaf.type)}"
                remedy = "Convert it with np.asarray, list or dict."
                if describe(leaf.type) == "MaskedArray":
                    remedy += " That drops the mask, so pass `x.mask` too, and select with it or with np.where."
                refuse(cx, f"{what}, which cannot be differentiated", remedy)
        if must_be_numeric and not kinds and len(leaves) == 1 and leaves[0] is tree:
            what = (classes.class_of(tree) or object).__name__
            refuse(
                cx,
                f"the argument `{name}` is not a number, an array or a container of them, but a {what}",
                "Choose another with argnums.",
            )
        if not must_be_numeric and not (has_floats or (converts and kinds)):
            return tree
        wanted = "fc" if has_floats else "iub"
        self.has_converted |= not has_floats

        def seeded(value: Any) -> Any:
            if cx.rolling.run_of(value) in cx.rolling.runs[known:]:
                return value
            if isinstance(value, Ref) and value in self._logs:
                self._logs[value] = cx.emit(objects.zeros_for, heap.real(cx, value))
                return value
            if isinstance(value, Ref):
                seed = self._seed(cx.call(np.array, value), name, value is tree)
                self._vectors[made := Ref(list, label=value.label)] = seed
                self.originals[made] = value
                return made
            return (
                self._seed(value, name, value is tree)
                if is_numeric(value) and numeric_type(value).dtype.kind in wanted
                else value
            )

        whole = map_tree(cx, seeded, tree, copies, self._is_long, self._read)
        relink = _Relinker(cx, copies, {self.originals[seed]: seed for seed in self.seeds}, self.relinked)
        for original, copy in copies.items():
            items = heap.contents(cx, copy).items
            if copy.has_attributes:
                copy.cached = {key: heap.read(cx, original, key) for key in items if is_cached(copy.cls, key)}
            self.is_plain &= not (copy.cached or is_stand_in(copy))
            items = {key: relink(item) for key, item in items.items() if key not in copy.cached}
            cx.state.heap[copy] = replace(heap.contents(cx, copy), items=items)
            copy.label, copy.is_changed, self.originals[copy], self.initial[copy] = (
                original.label,
                False,
                original,
                items,
            )
        self.is_plain &= has_floats and not self._vectors
        return relink(whole)

    def _read_around_runs(self, cx: Context, ref: Ref, key: Any) -> Any:
        if ref.cls not in (list, tuple) or ref.source is None:
            return heap.read(cx, ref, key)
        if ref not in self._members:
            self._members[ref] = {}
            spans = find_runs(cx, ref.source.path, ref.source.example)
            for span, run in input_runs(cx, ref.source, spans, is_seeded=True) if spans else ():
                cx.rolling.runs.append(run)
                self._members[ref].update(zip(span, run.members, strict=True))
        if key in (members := self._members[ref]):
            return members[key]
        if members and key > max(members):  # counted from the end, so that the code is the same for any depth
            ref.source.children[int, key] = cx.inputs.entry_source(ref, key - len(ref.source.example))
        return heap.read(cx, ref, key)

    def _is_long(self, value: Any) -> bool:
        cx = self._cx
        if not (self._widens and isinstance(value, Ref) and value.cls is list):
            return False
        if (source := value.source) and not (cx.stack or cx.transforming or cx.inputs.shared):
            if _only_appended_to(value) not in cx.failed and cx.inputs.keeps_changing(
                source, "log", len(source.example)
            ):
                is_plain = is_plain_data(source.example)
                cx.inputs.guard.require(f"{cx.inputs.guard.constant(is_plain_data)}({source.expression}) is {is_plain}")
                if is_plain:
                    self._logs.setdefault(value)
                    return True
        return heap.keys(cx, value) is None and heap.element_type(cx, value) in (FLOAT, FLOAT64)

    def check_logs(self, nodes: list[Node]) -> None:
        """Restart if the function may read a list whose items have been given no seeds."""
        ops = operations(nodes) if self._logs else []
        is_blind = any(op.primitive.aliasing is Aliasing.ESCAPE and (is_call(op) or is_load(op)) for op in ops)
        for log in self._logs:
            assert log.source is not None
            harmless = sum(is_op(op, objects.append, objects.length) and op.args[0] is log.source.var for op in ops)
            names = [each for each in self._cx.inputs.accesses if each.example is log.source.example]
            if is_blind or names[1:] or log.source.children or uses(nodes).count(log.source.var) > harmless:
                raise Restart(_only_appended_to(log))

    def fill_long_lists(self) -> None:
        """Fill each long list from its seed vector. This is the first code to be differentiated."""
        for made, seed in self._vectors.items():
            self._cx.state.heap[made] = heap.contents(self._cx, self._as_list(seed))

    def _as_list(self, vector: Any) -> Any:
        return self._cx.call(builtin.floats_of, vector)

    def _seed(self, leaf: Any, name: str, is_whole: bool) -> Var:
        cx, value = self._cx, leaf
        if not numeric_type(leaf).inexact:
            value = (
                cx.emit(arithmetic.cast, leaf, np.dtype(float))
                if is_array_type(type_of(leaf))
                else cx.emit(arithmetic.to_float, leaf)
            )
        seed = cx.emit(arithmetic.identity, value, type_=replace(numeric_type(value), length=None))
        seed.name, seed.named = name if is_whole else getattr(leaf, "name", None) or name, is_whole
        seed.path = getattr(leaf, "path", ())
        self.seeds[seed], self.originals[seed] = cx.builder.definitions[seed], leaf
        return seed

    def is_converted(self, seed: Var) -> bool:
        return not numeric_type(self.originals[seed]).inexact

    def mirrored(self, value: Any, leaves: dict[Any, Any], made: dict[Ref, Ref], initial: dict | None = None) -> Any:
        """A tree with the argument's initial structure, with `leaves` for its seeds and runs, and None for the rest."""
        cx, initial = self._cx, self.initial if initial is None else initial
        items = value if isinstance(value, tuple) else initial.get(value, {}).values() if isinstance(value, Ref) else ()
        if any(cx.rolling.run_of(item) in leaves for item in items):
            parts = [
                leaves[run] if run else [heap.box(cx, self.mirrored(each, leaves, made, initial)) for each in group]
                for run, group in itertools.groupby(items, cx.rolling.run_of)
            ]
            cls = tuple if isinstance(value, tuple) else list
            return parts[0] if len(parts) == 1 and cls is list else cx.emit(rows.chain, cls, parts)
        if isinstance(value, tuple):
            return rebuild(value, [self.mirrored(part, leaves, made, initial) for part in value])
        if not isinstance(value, Ref):
            return leaves.get(value) if isinstance(value, Var) else None
        if value in self._logs:
            return self._logs[value]
        if value in self._vectors:
            return self._as_list(leaves[self._vectors[value]])
        if value not in made and value in initial:
            made[value] = heap.new(cx, value.cls, {}, value.option)
            entries = {key: self.mirrored(item, leaves, made, initial) for key, item in initial[value].items()}
            heap.replace_all(cx, made[value], entries.values() if value.is_sequence else entries)
        return made.get(value)

    def refill_long_lists(self) -> None:
        for made in self._vectors:
            if made.is_changed or heap.contents(self._cx, made).exposed:
                self._cx.call(builtin.refill, self.originals[made], made)


class _Relinker:
    """Rebinds the methods and closures that an argument holds to its seeded containers and arrays."""

    def __init__(self, cx: Context, seeded: dict[Ref, Ref], seeds: dict[Any, Var], found: set[Access]) -> None:
        self._cx, self._seeds, self._found = cx, seeds, found
        self._seeded = {object_key(original): (original, made) for original, made in reversed(seeded.items())}
        self._classes = {original.cls for original in seeded}
        self._cells: dict[Ref, Ref] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return _with_parts(value, map(self, value))
        return self._inside(value) if isinstance(value, (Closure, Bound, Partial, Method, Derived)) else value

    def _inside(self, value: Any) -> Any:
        if isinstance(value, Closure):
            return self._closure(value)
        if isinstance(value, Ref):
            if self._cx.rolling.runs and object_key(value) not in self._seeded:  # it may be in a run
                raise Restart(ROLLING)
            if value.source is not None and value.cls in self._classes:
                others = [origin(each).source for each, _ in self._seeded.values() if each.cls is value.cls]
                self._cx.inputs.compare(value.source, *filter(None, others))
            return self._seeded.get(object_key(value), (None, value))[1]
        if isinstance(value, Var):
            return self._seed_of(value) if is_array_type(value.type) else value
        return _with_parts(value, map(self._inside, parts_of(value) or ()))

    def _seed_of(self, array: Var) -> Var:
        inputs = self._cx.inputs
        if self._cx.rolling.runs:
            raise Restart(ROLLING)
        if (source := inputs.source_of(array)) is None:
            return self._seeds.get(array, array)
        pairs = [
            (inputs.source_of(self._cx.identities.outward(leaf, True)), seed) for leaf, seed in self._seeds.items()
        ]
        known = {each: seed for each, seed in pairs if each is not None and is_array_type(seed.type)}
        inputs.compare(source, *(each for each in known if type(each.example) is type(source.example)))
        seed = next((seed for each, seed in known.items() if each.example is source.example), array)
        self._found.update([source] * (seed is not array))
        return seed

    def _cell(self, cell: Ref) -> Ref:
        if cell not in self._cells:
            self._cells[cell] = cell
            held = heap.read(self._cx, cell, CELL)
            if (found := self._inside(held)) is not held:
                self._cells[cell] = made = Ref(cell.cls, None, cell.label, cell.rebindable)
                self._cx.state.heap[made] = Contents({CELL: found})
                heap.pair(cell, made)
        return self._cells[cell]

    def _closure(self, closure: Closure) -> Closure:
        defaults, named = closure.defaults, closure.keyword_defaults
        if (source := closure.source) is not None:
            default, function = self._cx.inputs.default, source.example
            count = len(function.__defaults__ or ())
            defaults = tuple(default(source, "default", position) for position in range(-count, 0))
            named = tuple((name, default(source, name, None)) for name in function.__kwdefaults__ or ())
        given = closure.cells, defaults, named
        found = _with_parts(closure.cells, map(self._cell, closure.cells)), self._inside(defaults), self._inside(named)
        is_same = all(new is old for new, old in zip(found, given, strict=True))
        return closure if is_same else Closure(closure.code, closure.scope, *found)


def _with_parts(value: Any, parts: Iterable[Any]) -> Any:
    found = list(parts)
    is_same = all(new is old for new, old in zip(found, parts_of(value) or (), strict=True))
    return value if is_same else rebuild(value, found)
