"""Makes the state, which is a tree like the parameters and records what is trained.

| place | state |
|---|---|
| a trained leaf | a dict of `step` and the buffers |
| one that no forward method reads, and that `train` does not name | the same, and `UNREAD: None` |
| a later place of a tied leaf | `{(TIED, path of the first, whether transposed): None}` |
| anything else | None |

These marks are keys, so they are no leaves: `tree.map`, `tree.save` and the collectives pass over them.
"""

from typing import Any

import numpy as np

from ..driver.modes.trees import is_branch, is_float, rebuilt
from ..tree.layers import has_identity, is_layer, is_one_object, is_within, stored_paths
from ..tree.mapping import as_differentiated, children, inlined, is_back_reference
from ..tree.paths import extended
from .numbers import working, zeros
from .selection import Leaf, first_path, select
from .sharing import shared_pairs

TIED, UNREAD = "tied to", "unread"


def tie_of(state: Any) -> Any:
    """(path of the first place, whether transposed), or None if this is not the state of a tied place."""
    if not isinstance(state, dict) or len(state) != 1:
        return None
    (key,) = tuple(state)
    return key[1:] if isinstance(key, tuple) and key[:1] == (TIED,) else None


def is_slots(state: Any) -> bool:
    return isinstance(state, dict) and "step" in state and state["step"] is not None and not is_branch(state["step"])


def described_floats(tree: Any) -> list[tuple[Any, Leaf]]:
    """Each floating-point leaf, with its place."""
    found: list = []
    layers: list = []

    def visit(node: Any, path: str, steps: tuple, holders: tuple, stored: tuple, repeats: tuple) -> None:
        steps = (*steps, (path, type(node)))
        if is_float(node):
            is_in_layer = any([is_layer(type(holder)) for holder in holders])
            found.append((node, Leaf(path, first_path(path, repeats), steps, is_in_layer, is_within(path, stored))))
        elif is_branch(node) and not is_back_reference(node, path, holders):
            if has_identity(type(node)) and not is_within(path, stored):
                repeats = (*repeats, *[(path, earlier) for layer, earlier in layers if is_one_object(layer, node)][:1])
                layers.append((node, path))
            own, stored = children(node), (*stored, *stored_paths(type(node), path))
            for key in own:
                visit(own[key], extended(path, type(node), key), steps, (*holders, node), stored, repeats)

    visit(tree, "", (), (), (), ())
    return found


def _as_tuples(patterns: Any) -> Any:
    is_collection = isinstance(patterns, (list, tuple, set, frozenset))
    return tuple([_as_tuples(each) for each in patterns]) if is_collection else patterns


def _mirrored(node: Any, states: dict, path: str, holders: tuple) -> Any:
    if not is_branch(node):
        return states.get(path)
    if is_back_reference(node, path, holders):
        return None
    own, holders = children(node), (*holders, node)
    return rebuilt(node, {key: _mirrored(own[key], states, extended(path, type(node), key), holders) for key in own})


@inlined
def init(slots: tuple, params: Any, *, train: Any = None, freeze: Any = None, tie: Any = None) -> Any:
    params = as_differentiated(params)
    found = described_floats(params)
    leaves, described = tuple([leaf for leaf, _ in found]), tuple([each for _, each in found])
    error, roles, copies = select(
        described, shared_pairs(leaves), _as_tuples(train), _as_tuples(freeze), _as_tuples(tie)
    )
    if error is not None:
        raise error[0](error[1])
    if not found and is_layer(type(params)):
        raise ValueError(f"this {type(params).__name__} has nothing to train: make its weights first")
    for j, k in copies:
        if not np.array_equal(leaves[j], leaves[k]):
            raise ValueError(
                f"params{described[j].path} and params{described[k].path} are tied, but differ: make them one array"
            )
    states: dict = {}
    for leaf, place, role in zip(leaves, described, roles, strict=True):
        if place.path in states:
            raise ValueError(f"two leaves have the path params{place.path}: use names or positions as keys")
        if role is not None and role[0] == place.path:
            states[place.path] = {"step": 0, **{name: zeros(working(leaf)) for name in slots}}
            if not role[2]:
                states[place.path][UNREAD] = None
        elif role is not None:
            states[place.path] = {(TIED, *role[:2]): None}
    return _mirrored(params, states, "", ())


def replaced(state: Any, slots: dict, path: str = "", holders: tuple = ()) -> Any:
    """A copy of the state, with new `slots` by path."""
    if path in slots:
        return slots[path]
    if not is_branch(state) or is_back_reference(state, path, holders):
        return None if is_branch(state) else state
    own, holders = children(state), (*holders, state)
    return rebuilt(state, {key: replaced(own[key], slots, extended(path, type(state), key), holders) for key in own})
