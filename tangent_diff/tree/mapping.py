"""Walks over trees. This code runs as plain Python, and the compiler inlines it too."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..driver.modes.arguments import is_cached
from ..driver.modes.trees import form, is_branch, is_complex, is_float, listed, rebuilt
from ..frontend.calls import foreign, functions
from ..frontend.calls.operators import INTRINSICS
from ..frontend.context import Context
from ..frontend.signals import NeedsRuntime
from ..rules.table import static
from ..runtime.arrays import namespace
from ..runtime.objects import entries
from ..runtime.roles import Role
from . import linking_values
from .layers import has_identity, is_one_object
from .linking_objects import relinked
from .paths import extended

_ROLE = Role.INLINED


def inlined(function: Any) -> Any:
    """Have the compiler leave a call to run time if it cannot yet tell the structure of a tree."""

    def call(cx: Context, /, *args: Any, **kwargs: Any) -> Any:
        mark = cx.mark()
        try:
            return functions.inline(cx, functions.own_closure(cx, function), args, kwargs)
        except NeedsRuntime:
            cx.rollback(mark)
            return foreign.at_runtime(cx, function, args, kwargs)

    INTRINSICS[function] = call
    return function


_is_derived = static(functools.lru_cache(maxsize=4096)(is_cached))


def _require_only_items(collection: Any) -> None:
    if getattr(collection, "__dict__", None):
        raise TypeError(f"a {type(collection).__name__} that has attributes beside its items is not a tree")


INTRINSICS[_require_only_items] = lambda cx, collection: None  # the compiler does not open such a collection
INTRINSICS[relinked] = linking_values.relinked


def is_back_reference(branch: Any, path: str, holders: tuple) -> bool:
    """Whether this is an attribute, such as `parent`, that leads to one of the containers on the way to it."""
    if isinstance(branch, tuple) or not any([is_one_object(branch, holder) for holder in holders]):
        return False
    if _is_item(path):
        raise ValueError(f"the tree holds itself, at {path}")
    return True


@static
def _is_item(path: str) -> bool:
    return path.endswith("]")


def children(tree: Any) -> dict:
    """The entries of a branch, without cached properties: gradients omit those, and a copy must recompute them."""
    if form(tree) != "object":
        _require_only_items(tree)
        return entries(tree)
    return {key: child for key, child in entries(tree).items() if not _is_derived(type(tree), key)}


def counterparts(tree: Any, keys: tuple, other: Any, path: str, name: str) -> dict:
    if other is None:
        return {key: None for key in keys}
    if form(other) != form(tree):
        raise ValueError(f"{name}{path} is a {type(other).__name__}, but should be a {type(tree).__name__}")
    found = children(other)
    if len(found) != len(keys) or any([key not in found for key in keys]):
        raise ValueError(f"{name}{path} has the entries {listed(tuple(found))}, but should have {listed(keys)}")
    return found


def walk(visit: Any, tree: Any, rest: tuple = (), names: tuple = (), path: str = "", keeps_layers: bool = False) -> Any:
    """A tree like `tree` of `visit(path, leaf, *others)`, with whatever each tree of `rest` has in the leaf's place.

    None in one of `rest` stands for a subtree of Nones. Errors call those trees by their `names`.
    What referred to a node of `tree` refers to the new node.
    With `keeps_layers`, a layer at two paths stays one object if its new leaves are the same at both.
    """
    passed: list = []
    _walk(visit, tree, rest, names, path, (), passed, {} if keeps_layers else None)
    return relinked(passed)


def _is_same(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    if not is_branch(first):
        return isinstance(first, (int, float, complex, str, np.generic)) and bool(first == second)
    return all([_is_same(*pair) for pair in zip(children(first).values(), children(second).values(), strict=True)])


def _reused(old: Any, new: Any, layers: dict) -> Any:
    """The copy that was made of this layer at an earlier path, if it holds the same."""
    earlier = layers.setdefault(id(old), new)
    return earlier if _is_same(earlier, new) else new


INTRINSICS[_reused] = lambda cx, old, new, layers: new  # only run time knows whether two arrays are one


def _walk(
    visit: Any, tree: Any, rest: tuple, names: tuple, path: str, holders: tuple, passed: list, layers: Any
) -> Any:
    if not is_branch(tree):
        new = visit(path, tree, *rest)
    elif is_back_reference(tree, path, holders):
        new = tree
    else:
        own, holders = children(tree), (*holders, tree)
        others = [counterparts(tree, tuple(own), other, path, name) for other, name in zip(rest, names, strict=True)]
        visited = {}
        for key in own:
            beside = tuple([other[key] for other in others])
            inner = extended(path, type(tree), key)
            visited[key] = _walk(visit, own[key], beside, names, inner, holders, passed, layers)
        new = rebuilt(tree, visited)
        if layers is not None and has_identity(type(tree)):
            new = _reused(tree, new, layers)
    passed.append((path, tree, new))
    return new


def named_leaves(tree: Any, path: str = "", holders: tuple = ()) -> list[tuple[str, Any]]:
    """(path, leaf) for each leaf, None included."""
    if not is_branch(tree):
        return [(path, tree)]
    if is_back_reference(tree, path, holders):
        return []
    own, holders = children(tree), (*holders, tree)
    return [pair for key in own for pair in named_leaves(own[key], extended(path, type(tree), key), holders)]


def is_number(leaf: Any) -> bool:
    return form(leaf) == "number"


def is_scalar(number: Any) -> bool:
    return isinstance(number, (int, float, complex, np.generic))


def cast_like(value: Any, like: Any) -> Any:
    """`value` as the same kind of number as `like`, with its dtype."""
    if is_complex(value) and not is_complex(like):
        value = value.real
    if namespace(like) is np and namespace(value) is not np:
        value = value.get()
    if not is_scalar(like):
        return namespace(like).asarray(value, like.dtype)
    return type(like)(value if is_scalar(value) else value.item())


def as_differentiated(tree: Any) -> Any:
    """A tree with no float in it is differentiated as float64."""
    if any([is_float(leaf) for leaf in leaves(tree)]):
        return tree
    return walk(lambda path, leaf: leaf * 1.0 if is_number(leaf) else leaf, tree)


@static
def _argument_names(count: int) -> tuple:
    return tuple(f"rest[{k}]" for k in range(count))


@inlined
def map(fn: Callable[..., Any], tree: Any, /, *rest: Any) -> Any:
    """Return a tree like `tree`, of `fn` applied to each leaf and to the leaves in its place in `rest`.

    Where any of the trees has None, `fn` is not called, and the result has what `tree` has.
    """
    if not callable(fn):
        raise TypeError(f"map takes a function first, not a {type(fn).__name__}")
    names = _argument_names(len(rest))

    def visit(path: str, leaf: Any, *others: Any) -> Any:
        if leaf is None or any([other is None for other in others]):
            return leaf
        for other, name in zip(others, names, strict=True):
            if is_branch(other):
                raise ValueError(f"{name}{path} is a {type(other).__name__}, but should be a leaf")
        return fn(leaf, *others)

    return walk(visit, tree, rest, names)


@inlined
def leaves(tree: Any) -> list:
    """Return the leaves other than None, in the order in which their containers hold them."""
    return [leaf for _, leaf in named_leaves(tree) if leaf is not None]


def _namespace_of(numbers: tuple) -> Any:
    found = [namespace(number) for number in numbers if namespace(number) is not np]
    return found[0] if found else np


@inlined
def ravel(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """Return the floating-point leaves as one vector, and a function that makes such a tree from a vector.

    The other leaves are left out, and put back as they are, so a tree and its gradient ravel alike.
    """
    found = []

    def visit(path: str, leaf: Any) -> Any:
        if is_float(leaf):
            found.append(leaf)
        return leaf

    like, floats = walk(visit, as_differentiated(tree)), tuple(found)
    xp = _namespace_of(floats)
    vector = xp.concatenate([xp.asarray(leaf).reshape(-1) for leaf in floats] or [np.zeros(0)])
    return vector, functools.partial(_unravel, like, floats)


@inlined
def _unravel(like: Any, floats: tuple, vector: Any) -> Any:
    vector = namespace(vector).asarray(vector)
    size = sum([np.size(leaf) for leaf in floats])
    if vector.ndim != 1 or len(vector) != size:
        raise ValueError(f"the vector has shape {vector.shape}, but the tree needs ({size},)")
    stops = [0]

    def visit(path: str, leaf: Any) -> Any:
        if not is_float(leaf):
            return leaf
        stops.append(stops[-1] + np.size(leaf))
        piece = vector[stops[-2]] if is_scalar(leaf) else vector[stops[-2] : stops[-1]].reshape(leaf.shape).copy()
        return cast_like(piece, leaf)

    return walk(visit, like)
