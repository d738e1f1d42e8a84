"""Finds the gradient and the state of each trained leaf.

Plain containers must match. A layer need not: the state mirrors it as it was at `init`, the gradient as it was before
the forward pass, and the parameters as it is now.
"""

from typing import Any, NamedTuple

import numpy as np

from ..driver.modes.trees import form, is_branch, is_float, listed
from ..rules.table import static
from ..tree.layers import is_layer, is_one_object, is_within, stored_paths
from ..tree.mapping import children, counterparts, is_back_reference, is_number, leaves
from ..tree.paths import extended
from .states import is_slots, tie_of


class Place(NamedTuple):
    path: str
    leaf: Any
    gradient: Any
    state: Any
    is_in_layer: bool
    slot: tuple  # the container and key at which the gradient was found


def is_idle(gradient: Any) -> Any:
    """Whether the loss is flat in all of a subtree, as it is in whatever the forward pass overwrites."""
    return not any([bool(np.any(leaf != 0)) for leaf in leaves(gradient) if is_float(leaf)])


def _is_trained(state: Any) -> bool:
    if not is_branch(state) or is_slots(state) or tie_of(state) is not None:
        return state is not None
    return any([_is_trained(child) for child in children(state).values()])


def _other_entries(name: str, path: str, found: dict, own: dict) -> ValueError:
    return ValueError(f"{name}{path} has the entries {listed(tuple(found))}, but should have {listed(tuple(own))}")


def _in_layer(node: Any, gradient: Any, state: Any, path: str, stored: tuple) -> list:
    """(key, gradient, state) for each entry of a branch in a layer. Parts with no slope may differ in any way."""
    if is_within(path, stored) and not _is_trained(state):
        return []
    if form(state) != form(node) or is_slots(state) or (is_layer(type(node)) and not _is_akin(type(state), type(node))):
        if is_idle(gradient):
            return []
        made_for = "leaf" if is_slots(state) else type(state).__name__
        raise ValueError(f"state{path} was made for a {made_for}, not a {type(node).__name__}: use opt.init(params)")
    if gradient is not None and form(gradient) != form(node):
        if is_idle(gradient) or not _is_trained(state):
            return []
        raise ValueError(f"gradient{path} is a {type(gradient).__name__}, but should be a {type(node).__name__}")
    own, held = children(node), children(state)
    given = {} if gradient is None else children(gradient)
    for key in {**given, **held}:
        if (key in own and key in held and key in given) or is_within(extended(path, type(node), key), stored):
            continue
        if key not in given:
            if gradient is not None and _is_trained(held[key]) and not is_idle(gradient):
                raise (
                    _other_entries("gradient", path, given, own)
                    if key in own
                    else _other_entries("state", path, held, own)
                )
        elif key not in own:
            if not is_idle(given[key]):
                raise _other_entries("gradient", path, given, own)
        elif (is_layer(type(own[key])) or form(node) != "object") and not is_idle(given[key]):
            raise _other_entries("state", path, held, own)
    return [(key, given.get(key), held[key]) for key in own if key in held]


@static
def _is_akin(first: type, second: type) -> bool:
    """A notebook's cell that is run again makes a new class of the same name."""
    return first.__name__ == second.__name__


def places(params: Any, gradient: Any, state: Any) -> list[Place]:
    """The places that have a state, with None for a gradient that is absent."""
    found: list = []

    def visit(node: Any, d_node: Any, held: Any, path: str, holders: tuple, stored: Any, slot: tuple) -> None:
        """`stored` is None outside layers."""
        if held is None:
            return
        if not is_branch(node):
            if stored is None or is_number(node) or not is_idle(d_node):
                found.append(Place(path, node, d_node, held, stored is not None, slot))
            return
        if is_back_reference(node, path, holders):
            return
        own, holders = children(node), (*holders, node)
        if stored is None and not is_layer(type(node)):
            given = counterparts(node, tuple(own), d_node, path, "gradient")
            states = counterparts(node, tuple(own), held, path, "state")
            entries = [(key, given[key], states[key]) for key in own]
        else:
            stored = (*(stored or ()), *stored_paths(type(node), path))
            entries = _in_layer(node, d_node, held, path, stored)
        for key, d_child, child_state in entries:
            visit(own[key], d_child, child_state, extended(path, type(node), key), holders, stored, (d_node, key))

    if state is None and any([is_float(leaf) for leaf in leaves(params)]):
        raise ValueError("state is None: make it with opt.init(params)")
    visit(params, gradient, state, "", (), None, ())
    return found


def tied_groups(found: list[Place]) -> list[tuple[Place, list[tuple[Place, bool]]]]:
    """Each parameter's first place, and its others, with whether each is transposed."""
    groups: dict = {place.path: (place, []) for place in found if tie_of(place.state) is None}
    for place in found:
        if (tie := tie_of(place.state)) is not None:
            if tie[0] not in groups:
                raise ValueError(f"state{place.path} is tied to {tie[0]}, which has no state: pass the whole tree")
            groups[tie[0]][1].append((place, tie[1]))
    return list(groups.values())


def total_gradient(first: Place, others: list[tuple[Place, bool]]) -> Any:
    """The sum over a parameter's places, or None if none has a gradient."""
    total, counted = first.gradient, [first.slot]
    for place, is_transposed in others:
        # Inside a derivative, the gradient of a repeated layer may be one object too, which already holds the sum.
        holder, key = place.slot
        is_counted = place.is_in_layer and any([key == name and is_one_object(holder, at) for at, name in counted])
        if place.gradient is not None and not is_counted:
            part = place.gradient.T if is_transposed else place.gradient
            total = part if total is None else total + part
            counted.append(place.slot)
    return total
