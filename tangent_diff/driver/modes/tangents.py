"""Derivatives along one direction: `jvp` and `hvp`."""

from __future__ import annotations

from typing import Any

from ...frontend.calls import templates
from ...frontend.context import Context
from ...frontend.objects import heap
from ...frontend.values import MISSING, Derived, is_unknown
from ...transforms.autodiff.transposing import variable_like
from ..options import make_options
from . import trees
from .arguments import refuse
from .forward_pass import ForwardPass
from .linear import as_code, may_be_real, pullback_of, traced_result, transposed
from .tree_calls import known_floats


def _push(cx: Context, primal: Any, args: tuple, kwargs: dict, tangents: dict[int, Any], has_aux: bool = False) -> Any:
    """`jvp`, with tangents by position."""
    forward = ForwardPass(cx, primal, args, kwargs)
    has_floats = any(known_floats(cx, args[place]) != () for place in tangents)
    for place, tangent in tangents.items():
        converts = not has_floats or known_floats(cx, tangent) != ()
        if not forward.vary(place, converts and may_be_real(cx, args[place])):
            return MISSING
    given = forward.directions
    with cx.uncaught():
        for place, tangent in tangents.items():
            like = cx.call(trees.floats, forward.given[place])
            what = f"the tangent of `{forward.name(place)}`"
            leaves = cx.call(trees.matched, forward.given[place], tangent, what, False)
            # The function may write into an array that is also a tangent.
            given.update(
                zip(like, map(forward.fresh, templates.typed_items(cx, leaves, list(like)), like), strict=True)
            )
    result = traced_result(cx, forward, has_aux)
    with cx.uncaught():
        if pushed := forward.push(result.leaves, [given], result.kept):
            leaves = tuple(map(forward.fresh, pushed[0], [variable_like(leaf, "out") for leaf in result.leaves]))
        else:
            pullback, found = pullback_of(cx, forward, result, runs_hooks=False)
            pushforward = transposed(cx, forward, pullback, result, not (cx.transforming or cx.inputs.shared))
            leaves = cx.call(*as_code(cx, pushforward), tuple(given[seed] for seed in forward.seeds))
            forward.protect_inputs(found)
        if result.is_flat:
            tangent = cx.call(trees.unflattened, result.tree, 0, leaves)
        else:
            tangent = cx.call(trees.with_floats, result.tree, leaves)
    forward.close()
    return result.out, tangent, *map(forward.loan.as_given, result.aux)


def jvp(cx: Context, derived: Derived, args: tuple, kwargs: dict) -> Any:
    if any(map(is_unknown, args)):
        return MISSING
    primals, tangents = (heap.items(cx, each, None) for each in args)
    if primals is None or tangents is None or len(primals) != len(tangents):
        problem = "jvp takes a tuple of arguments, and a tuple with a tangent for each"
        refuse(cx, problem, "Write jvp(f, (x,), (v,)). A tangent of None holds its argument constant.")
    by_position = {k: v for k, v in enumerate(tangents) if v is not None}
    return _push(cx, derived.primal, tuple(primals), {}, by_position, derived.options.has_aux)


def hvp(cx: Context, derived: Derived, args: tuple, kwargs: dict) -> Any:
    if len(args) < 2:
        refuse(cx, "a Hessian-vector product takes the point and the vector", "Write hvp(f)(x, v, *rest).")
    gradient = Derived(derived.cls, derived.primal, make_options("grad"))
    found = _push(cx, gradient, (args[0], *args[2:]), kwargs, {0: args[1]})
    return found if found is MISSING else found[1]
