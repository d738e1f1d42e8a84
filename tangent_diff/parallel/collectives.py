"""The differentiable collectives. Their derivatives are those of the sum of all ranks' results."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from ..frontend.calls import foreign
from ..frontend.calls.operators import intrinsic
from ..frontend.context import Context
from ..frontend.objects import heap
from ..frontend.signals import NeedsRuntime
from ..frontend.values import MISSING, is_numeric
from ..ir.primitive import Primitive
from ..rules.core import objects
from . import exchange, primitives
from .inlined import as_rows, numbers_to_send, reverse_every_call, with_numbers
from .meetings import together
from .world import communicator


def _on_tree(function: Callable[..., Any], tree: Any, comm: Any, **options: Any) -> Any:
    with together(communicator(comm)):
        names, values = numbers_to_send(tree)
        found = function(*values, comm=comm, names=names, **options)
    return with_numbers(tree, (found,) if len(values) == 1 else found)


def _on_rows(function: Callable[..., Any], x: Any, comm: Any) -> Any:
    with together(communicator(comm)):
        return function(as_rows(x), comm)


def all_reduce(tree: Any, comm: Any = None, *, mean: bool = False) -> Any:
    """Return the sum over the ranks, or the `mean`, of each number and array in the tree."""
    return _on_tree(exchange.all_reduce, tree, comm, mean=bool(mean))


def broadcast(tree: Any, root: int = 0, comm: Any = None) -> Any:
    """Return the tree with the numbers and arrays of the rank `root`. Every rank gives a tree that is built alike."""
    return _on_tree(exchange.broadcast, tree, comm, root=root)


def all_gather(x: Any, comm: Any = None) -> Any:
    """Return the arrays of all ranks, joined along the first axis, whose length may differ. A scalar is one row."""
    return _on_rows(exchange.all_gather, x, comm)


def reduce_scatter(x: Any, comm: Any = None) -> Any:
    """Return this rank's rows of the sum over the ranks, split as by `np.array_split`."""
    return _on_rows(exchange.reduce_scatter, x, comm)


def _known(cx: Context, value: Any) -> Any:
    found = cx.wish_constant(heap.literal(cx, value))
    if found is MISSING:
        raise NeedsRuntime
    return found


def _emit(cx: Context, primitive: Primitive, values: tuple = (), comm: Any = None, **options: Any) -> Any:
    """Emit a collective. Options that equal their defaults in `exchange` are left out."""
    if not all(map(is_numeric, values)):
        raise NeedsRuntime
    given = {key: heap.box(cx, each) if key in ("root", "rows") else _known(cx, each) for key, each in options.items()}
    given = {key: each for key, each in given.items() if each is not False and each != ()}
    return cx.emit(primitive, values, heap.box(cx, comm), given)


def _tree_inside(cx: Context, primitive: Primitive, tree: Any, comm: Any = None, **options: Any) -> Any:
    names, values = cx.call(numbers_to_send, tree)
    found = _emit(cx, primitive, values, comm, names=names, **options)
    return cx.call(with_numbers, tree, (found,) if len(values) == 1 else found)


def _rows_inside(cx: Context, primitive: Primitive, x: Any, comm: Any = None, **options: Any) -> Any:
    return _emit(cx, primitive, (cx.call(as_rows, x),), comm, **options)


def _inside(function: Callable[..., Any], primitive: Primitive, expand: Callable[..., Any]) -> None:
    """Register how the compiler handles a call of this collective inside a differentiated function."""
    signature = inspect.signature(function)

    @intrinsic(function)
    def call(cx: Context, /, *args: Any, **kwargs: Any) -> Any:
        try:
            given = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            cx.throw(TypeError, f"{function.__name__}(): {error}")
        mark = cx.mark()
        try:
            return expand(cx, primitive, **given)
        except NeedsRuntime:
            cx.rollback(mark)
            return cx.builder.emit(primitives.received, (foreign.at_runtime(cx, function, args, kwargs, writes=False),))


@intrinsic(reverse_every_call)
def _reverse_every_call(cx: Context) -> None:
    if any(op.primitive in (objects.call, objects.query) for op in cx.builder.definitions.values()):
        cx.builder.emit(primitives.received, (cx.builder.emit(objects.new, tuple, {}),))


_inside(all_reduce, primitives.all_reduce, _tree_inside)
_inside(broadcast, primitives.broadcast, _tree_inside)
_inside(all_gather, primitives.all_gather, _rows_inside)
_inside(reduce_scatter, primitives.reduce_scatter, _rows_inside)
# Emitted source can be differentiated again.
_inside(exchange.all_reduce, primitives.all_reduce, _emit)
_inside(exchange.broadcast, primitives.broadcast, _emit)
_inside(exchange.reduce, primitives.reduce, _emit)
_inside(exchange.all_gather, primitives.all_gather, _rows_inside)
_inside(exchange.reduce_scatter, primitives.reduce_scatter, _rows_inside)
