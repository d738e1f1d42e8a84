"""Applies an update rule to each trained leaf of a tree."""

import warnings
from typing import Any

import numpy as np

from ..driver.modes.trees import is_complex, is_float
from ..frontend.calls.operators import INTRINSICS
from ..runtime.arrays import on_device
from ..tree.mapping import as_differentiated, cast_like, inlined, is_number, walk
from .blocks import in_blocks
from .matching import Place, is_idle, places, tied_groups, total_gradient
from .numbers import working
from .states import UNREAD, is_slots, replaced


def _unless_idle(decay: Any, d_x: Any, path: str) -> Any:
    """The decay of a leaf that no forward method reads. Only a slope shows that other code uses it as a weight."""
    if on_device(d_x):
        return _masked(decay, d_x)
    if decay == 0 or not np.size(d_x) or np.any(d_x):
        return decay
    warnings.warn(
        f"params{path} gets no weight decay, because no forward method reads it and its gradient is zero. "
        "If it is a weight, name it in opt.init's `train`; if not, in `freeze`.",
        stacklevel=4,
    )
    return None


def _masked(decay: Any, d_x: Any) -> Any:
    """Without a branch, which would wait for a GPU, and be a tie in a derivative."""
    return decay * cast_like(np.any(d_x != 0), d_x)


INTRINSICS[_unless_idle] = lambda cx, decay, d_x, path: cx.call(_masked, decay, d_x)


def _has_slots(state: Any, slots: tuple) -> bool:
    return isinstance(state, dict) and len(state) == 1 + len(slots) and all([name in state for name in slots])


def _check_gradient(place: Place) -> None:
    path, leaf, gradient = place.path, place.leaf, place.gradient
    if not is_float(leaf):
        raise TypeError(f"params{path} has a gradient, but is not floating-point")
    if not is_number(gradient) or is_complex(gradient) != is_complex(leaf):
        kind = "complex" if is_complex(leaf) else "real"
        raise TypeError(f"gradient{path} should be a {kind} number or array, as the parameter is")
    if np.shape(gradient) != np.shape(leaf):
        raise ValueError(f"gradient{path} has shape {np.shape(gradient)}, but should have shape {np.shape(leaf)}")


def _fits(old: dict, shape: tuple) -> Any:
    return all([np.shape(old[name]) == shape for name in old if name not in ("step", UNREAD)])


def _was_overwritten(place: Place) -> Any:
    """Whether code outside a layer's own methods has stored something of another shape here."""
    if not place.is_in_layer or not isinstance(place.state, dict):
        return False
    if not is_float(place.leaf) or not is_float(place.gradient):
        return is_idle(place.gradient)
    shape = np.shape(place.leaf)
    if np.shape(place.gradient) == shape and _fits(place.state, (2, *shape) if is_complex(place.leaf) else shape):
        return False
    return is_idle(place.gradient)


def _advanced(rule: tuple, first: Place, others: list) -> tuple[Any, dict]:
    """The next value and state of one parameter."""
    update, layouts, decay, maximize = rule
    leaf, old, is_unread = first.leaf, first.state, is_slots(first.state) and UNREAD in first.state
    if not others and _was_overwritten(first):
        return leaf, old
    for place in [first, *[place for place, _ in others]]:
        if place.gradient is not None:
            _check_gradient(place)
    for place, is_transposed in others:
        if (np.shape(place.leaf)[::-1] if is_transposed else np.shape(place.leaf)) != np.shape(leaf):
            raise ValueError(f"params{place.path} is tied to params{first.path}, but has another shape")
    if (gradient := total_gradient(first, others)) is None:
        return leaf, old
    if is_unread:
        old = {name: old[name] for name in old if name != UNREAD}
    if not any([_has_slots(old, slots) for slots in layouts]):
        raise ValueError(f"state{first.path} is not from this optimiser: make it with opt.init(params)")
    x, d_x = working(leaf), working(gradient)
    if not _fits(old, np.shape(x)):
        raise ValueError(f"state{first.path} was made for a parameter of another shape")
    if decay is not None and is_unread:
        decay = _unless_idle(decay, d_x, first.path)
    moved, new = in_blocks(update, decay, x, -d_x if maximize else d_x, old)
    moved = moved[0] + 1j * moved[1] if is_complex(leaf) else moved
    new = {name: new[name] if name == "step" else cast_like(new[name], x) for name in new}
    return cast_like(moved, leaf), {**new, UNREAD: None} if is_unread else new


@inlined
def step(rule: tuple, params: Any, gradient: Any, state: Any) -> tuple[Any, Any]:
    """`rule` is the update, the layouts of state that it accepts, the weight decay, and whether to maximise."""
    params = as_differentiated(params)
    moved, slots = {}, {}
    for first, others in tied_groups(places(params, gradient, state)):
        if first.gradient is not None or others:
            moved[first.path], slots[first.path] = _advanced(rule, first, others)
            for place, is_transposed in others:
                moved[place.path] = moved[first.path].T if is_transposed else moved[first.path]
    return walk(lambda path, leaf: moved.get(path, leaf), params, keeps_layers=True), replaced(state, slots)
