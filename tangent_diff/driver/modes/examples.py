"""Takes the examples of `vmap` out of its arguments, and stacks its results. The compiler inlines this code."""

from typing import Any

import numpy as np

from ...rules.table import static
from ...runtime.arrays import namespace
from ...runtime.errors import BadArgument, running_chain
from ...runtime.objects import entries
from ...runtime.roles import Role
from .trees import filled, form, inside, is_branch, listed, mapped, numbers, rebuilt

_ROLE = Role.INLINED

_UNMAPPED = "Give None in in_axes for what all examples share, as in vmap(f, in_axes=(None, 0))."


def reject(problem: str, remedy: str) -> None:
    raise BadArgument(problem, running_chain(), remedy=remedy)


@static
def _keys(axes: tuple) -> tuple:
    return tuple(key for key, _ in axes)


@static
def _axes_at(axes: Any, key: Any) -> Any:
    return dict(axes)[key] if isinstance(axes, tuple) else axes


@static
def _have_same_keys(axes: tuple, keys: tuple) -> bool:
    return set(_keys(axes)) == set(keys)


@static
def _is_passed_on(cls: type) -> bool:
    """Whether an object of this class cannot be meant to have examples in it."""
    return not hasattr(cls, "__len__") or issubclass(cls, (str, bytes))


def _children(tree: Any, axes: Any, name: str, option: str) -> dict:
    children = entries(tree) if is_branch(tree) else {}
    if isinstance(axes, tuple) and not (is_branch(tree) and _have_same_keys(axes, tuple(children))):
        has = f"has {listed(tuple(children))}" if is_branch(tree) else "is no container"
        problem = f"{option} has the entries {listed(_keys(axes))} for {name}, which {has}"
        reject(problem, f"Build {option} like it, or give one axis for all of it.")
    return children


def mapped_arrays(tree: Any, axes: Any, name: str) -> tuple:
    """The name of each array that has examples, and that array with them along its first axis."""
    if axes is None:
        return ()
    children = _children(tree, axes, name, "in_axes")
    if is_branch(tree):
        found = [
            mapped_arrays(child, _axes_at(axes, key), inside(name, key, form(tree))) for key, child in children.items()
        ]
        return tuple([pair for pairs in found for pair in pairs])
    if form(tree) != "number":
        if not _is_passed_on(type(tree)):
            reject(
                f"{name} is a {type(tree).__name__}, which cannot be mapped", f"Convert it with np.asarray. {_UNMAPPED}"
            )
        return ()
    if not -np.ndim(tree) <= axes < np.ndim(tree):
        problem = f"in_axes asks for axis {axes} of {name}, which has {np.ndim(tree)} axes"
        reject(problem, _UNMAPPED + " A list is mapped item by item, so convert one of numbers with np.asarray.")
    return ((name, np.moveaxis(tree, axes, 0) if axes else tree),)


def require_same_length(name: str, length: int, other_name: str, other: int) -> None:
    if length != other:
        reject(f"the mapped axis has length {length} in {name}, but {other} in {other_name}", _UNMAPPED)


def _skeleton(tree: Any, axes: Any, shared: list, taken: list) -> Any:
    if axes is not None and form(tree) == "number":
        taken.append(None)
        return len(taken) - 1
    if axes is None or not is_branch(tree):
        shared.append(tree)
        return -len(shared)
    parts = {key: _skeleton(child, _axes_at(axes, key), shared, taken) for key, child in entries(tree).items()}
    return rebuilt(tree, parts)


def prepared_call(function: Any, args: tuple, kwargs: dict, axes: Any) -> tuple:
    """The arguments become trees of positions: from the front for an example's items, from the end for the rest."""
    shared: list = []
    taken: list = []
    skeleton = _skeleton(args, axes, shared, taken), _skeleton(kwargs, 0, shared, taken)
    return function, skeleton, tuple(shared[::-1])


def call_on(call: tuple, items: tuple) -> Any:
    function, skeleton, shared = call
    args, kwargs = filled(skeleton, items + shared)
    return function(*args, **kwargs)


def _call_at(call: tuple, stacks: tuple, k: int) -> Any:
    return call_on(call, tuple([stack[k] for stack in stacks]))


def _stack(items: list) -> Any:
    return namespace(items[0]).array(items)


def _require_examples(count: int) -> None:
    if count == 0:
        reject("there is no example, so the shape of the result is unknown", "Test for an empty batch before the call.")


def loop_for_array(call: tuple, stacks: tuple) -> Any:
    _require_examples(len(stacks[0]))
    results = []
    for k in range(len(stacks[0])):
        results.append(_call_at(call, stacks, k))
    return _stack(results)


def loop_for_tree(call: tuple, stacks: tuple) -> Any:
    """The first example shows how the result is built."""
    _require_examples(len(stacks[0]))
    first = _call_at(call, stacks, 0)
    columns = tuple([[leaf] for leaf in numbers(first)])
    for k in range(1, len(stacks[0])):
        for column, leaf in zip(columns, numbers(_call_at(call, stacks, k)), strict=True):
            column.append(leaf)
    return with_numbers(first, tuple([_stack(column) for column in columns]))


def loop_for_anything(call: tuple, stacks: tuple) -> list:
    _require_examples(len(stacks[0]))
    return [_call_at(call, stacks, k) for k in range(len(stacks[0]))]


def plain_loop(call: tuple, stacks: tuple, axes: Any) -> Any:
    return stack_trees(loop_for_anything(call, stacks), axes)


def stack_trees(results: list, axes: Any) -> Any:
    rows = [numbers(result) for result in results]
    if any([len(row) != len(rows[0]) for row in rows]):
        reject("the results of the examples are built differently", "Return the same containers for each.")
    return placed(
        with_numbers(results[0], tuple([_stack([row[j] for row in rows]) for j in range(len(rows[0]))])), axes
    )


def with_numbers(like: Any, values: tuple) -> Any:
    left = list(values)[::-1]
    return mapped(lambda leaf: left.pop() if form(leaf) == "number" else leaf, like)


def placed(tree: Any, axes: Any, name: str = "the result") -> Any:
    """A tree of stacks, with the examples along the axes that `out_axes` asks for."""
    children = _children(tree, axes, name, "out_axes")
    if is_branch(tree):
        parts = {
            key: placed(child, _axes_at(axes, key), inside(name, key, form(tree))) for key, child in children.items()
        }
        return rebuilt(tree, parts)
    if form(tree) != "number":
        if not _is_passed_on(type(tree)):
            reject(f"{name} is a {type(tree).__name__}, which cannot be stacked", "Convert it with np.asarray.")
        return tree
    if axes is None:
        if np.any((tree != tree[0]) & ((tree == tree) | (tree[0] == tree[0]))):
            reject(f"out_axes is None for {name}, which differs from example to example", "Give it an axis.")
        return tree[0]
    if not -tree.ndim <= axes < tree.ndim:
        reject(
            f"out_axes asks for axis {axes} of {name}, which has {tree.ndim} with the mapped one", "Give a smaller one."
        )
    return np.moveaxis(tree, 0, axes) if axes else tree
