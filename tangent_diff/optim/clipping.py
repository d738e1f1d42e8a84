"""Limits the norm of a gradient."""

from typing import Any

import numpy as np

from ..driver.modes.trees import is_float
from ..runtime.arrays import namespace
from ..tree.mapping import cast_like, inlined, is_scalar, walk
from .matching import places, tied_groups, total_gradient
from .numbers import root, setting, working
from .states import described_floats


def _presumed_trained(floats: list) -> dict:
    """The gradients that count if there is no state to tell, by path."""
    kept = [(leaf, place) for leaf, place in floats if place.path == place.first_path and not place.is_stored]
    unsure = [place.path for leaf, place in kept if place.is_in_layer and is_scalar(leaf)]
    if unsure and not all([is_scalar(leaf) for leaf, _ in kept]):
        raise ValueError(
            f"gradient{unsure[0]} may belong to a setting, which must not count in the norm. "
            "Pass the optimiser's state: clip_by_global_norm(gradient, max_norm, state)"
        )
    return {place.path: leaf for leaf, place in kept}


@inlined
def clip_by_global_norm(gradient: Any, max_norm: float, state: Any = None) -> Any:
    """Return the gradient, scaled down so that the 2-norm of its floats together is at most `max_norm`.

    As in `torch.nn.utils.clip_grad_norm_`, the factor is `min(1, max_norm / (norm + 1e-6))`. Given the optimiser's
    `state`, the norm is that of the trained leaves, and a tied leaf counts once, with the sum of its gradients.
    """
    limit = setting("max_norm", max_norm)
    floats = described_floats(gradient)
    if state is None:
        scaled = _presumed_trained(floats)
        counted = list(scaled.values())
    else:
        found = places(gradient, gradient, state)
        scaled = {place.path: place.leaf for place in found}
        counted = [total_gradient(first, others) for first, others in tied_groups(found)]
    parts = [namespace(leaf).asarray(working(leaf), np.float64) for leaf in counted if is_float(leaf)]
    factor = np.minimum(1.0, limit / (root(sum([np.sum(part * part) for part in parts], 0.0)) + 1e-6))
    # A layer that the gradient holds twice has the whole sum at each path. Its two copies would count it twice.
    repeated = {place.path: None for _, place in floats if place.path != place.first_path}

    def visit(path: str, leaf: Any) -> Any:
        if path in repeated:
            return None
        return cast_like(leaf * factor, leaf) if path in scaled and is_float(leaf) else leaf

    return walk(visit, gradient)
