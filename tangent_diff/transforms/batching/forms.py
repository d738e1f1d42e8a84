"""The batched form of each family of primitives. One that has none raises `Unbatchable`, and then loops alone."""

from __future__ import annotations

import functools
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from ... import runtime
from ...ir.builder import TO_DEVICE
from ...ir.nodes import Op, Var, map_operand, numeric_type, variables
from ...ir.primitive import Aliasing, Effect, Primitive
from ...ir.types import Numeric
from ...rules.core import arithmetic, creation, indexing, joining, objects, products, shapes
from ...rules.numpy.einsum import contraction
from ...rules.numpy.padding import zero_padded
from . import indices
from .stacks import ALL, Stacks, rank
from .varying import require

_POSITIONS = (np.argmax, np.argmin, np.argsort)


def _only_first(stacks: Stacks, op: Op) -> Var:
    require(not stacks.varies(op.args[1:]) and isinstance(op.args[0], Var))
    return stacks.stack(op.args[0])


def _shifted(axes: Any) -> Any:
    if isinstance(axes, tuple):
        return tuple(map(_shifted, axes))
    require(type(axes) is int)
    return axes + (axes >= 0)


def _along_axes(stacks: Stacks, op: Op) -> Var:
    positions = op.primitive.positions
    place, args = positions.get("axes", positions.get("axis", 0)), [_only_first(stacks, op), *op.args[1:]]
    require(not any(rank(var) and numeric_type(var).inexact for var in variables(op.args[1:])))
    args[place] = 1 if args[place] is None and rank(op.args[0]) == 1 else _shifted(args[place])
    return stacks.like(op.result, op.primitive, *args)


def _transposed(stacks: Stacks, op: Op) -> Var:
    return stacks.like(op.result, op.primitive, _only_first(stacks, op), (0, *_shifted(op.args[1])))


def _size(stacks: Stacks, x: Var) -> Any:
    lengths = stacks.example_shape(x)
    return functools.reduce(functools.partial(stacks.emit, arithmetic.multiply), lengths) if lengths else 1


def _reshaped(stacks: Stacks, op: Op) -> Var:
    stack, shape = _only_first(stacks, op), op.args[1] if op.args[1:] else (-1,)
    if -1 in shape:  # NumPy cannot work it out for an empty stack
        known = [length for length in shape if length != -1]
        rest = functools.reduce(
            functools.partial(stacks.emit, arithmetic.floor_divide), known, _size(stacks, op.args[0])
        )
        shape = tuple(rest if length == -1 else length for length in shape)
    return stacks.like(op.result, shapes.reshaped, stack, (stacks.count, *shape))


def _stretched(stacks: Stacks, op: Op) -> Var:
    _only_first(stacks, op)
    value, shape, *options = op.args
    return stacks.like(op.result, op.primitive, stacks.padded(value, len(shape)), (stacks.count, *shape), *options)


def _unbroadcast(stacks: Stacks, op: Op) -> Var:
    stack, (value, shape) = _only_first(stacks, op), op.args
    extra, found = rank(value) - len(shape), stacks.type_for(op.result.type)
    assert isinstance(found, Numeric)
    padded = found.array((stacks.dim, *[1] * extra, *found.shape[1:]))
    summed = stacks.emit(op.primitive, stack, (stacks.count, *[1] * extra, *shape), type_=padded)
    return stacks.like(op.result, indexing.view, summed, (ALL, *[0] * extra)) if extra else summed


def _joined(stacks: Stacks, op: Op) -> Var:
    parts, axis = op.args
    return stacks.like(op.result, op.primitive, [stacks.whole(part) for part in parts], _shifted(axis))


def _assembled(stacks: Stacks, op: Op) -> Var:
    """The examples become the axis after those of the nesting, so that each item stays contiguous."""

    def stacked(nested: Any) -> Any:
        return (
            [stacked(part) for part in nested] if isinstance(nested, (list, tuple)) else stacks.whole(nested, op.result)
        )

    depth, first, found = 0, op.args[0], numeric_type(op.result)
    while isinstance(first, (list, tuple)):
        require(first and len({isinstance(part, (list, tuple)) for part in first}) == 1)
        depth, first = depth + 1, first[0]
    require(len(set(map(rank, variables(op.args[0])))) == 1)
    shape = (*found.shape[:depth], stacks.dim, *found.shape[depth:])
    whole = stacks.emit(op.primitive, stacked(op.args[0]), found.dtype, type_=found.array(shape))
    return stacks.moved(whole, [depth, *range(depth), *range(depth + 1, len(shape))])


def _by_shared_matrix(stacks: Stacks, op: Op, stack: Var, matrix: Var) -> Var:
    """One large product in place of many small ones."""
    if stack in stacks.identities and numeric_type(matrix).dtype == numeric_type(op.result).dtype:
        return stacks.like(op.result, arithmetic.snapshot, matrix)
    if rank(stack) == 2:
        return stacks.like(op.result, products.matmul, stack, matrix)
    *leading, width = (stacks.emit(shapes.dimension, stack, axis) for axis in range(rank(stack)))
    count = functools.reduce(functools.partial(stacks.emit, arithmetic.multiply), leading)
    rows = stacks.emit(products.matmul, stacks.emit(shapes.reshaped, stack, (count, width)), matrix)
    columns = [stacks.emit(shapes.dimension, matrix, 1)] if rank(matrix) == 2 else []
    return stacks.like(op.result, shapes.reshaped, rows, (*leading, *columns))


def _matmul(stacks: Stacks, op: Op) -> Var:
    (x, y), emit = op.args, stacks.emit
    if not stacks.varies(y) and rank(y) <= 2:
        return _by_shared_matrix(stacks, op, stacks.stack(x), y)
    if not stacks.varies(x) and rank(x) <= 2 and rank(y) == 1:
        return _by_shared_matrix(stacks, op, stacks.stack(y), emit(shapes.transposed, x, (1, 0)) if rank(x) == 2 else x)
    if rank(x) == rank(y) == 1:
        return stacks.like(op.result, contraction, (("b", "i"), ("b", "i")), ("b",), False, *map(stacks.stack, op.args))
    ndim, sides = max(rank(x), rank(y), 2), []
    for operand, as_matrix in ((x, (..., None, ALL)), (y, (..., None))):
        is_vector = rank(operand) == 1
        side = stacks.padded(operand, ndim - is_vector)
        sides.append(emit(indexing.view, side, as_matrix) if is_vector else side)
    if rank(x) > 1 and rank(y) > 1:
        return stacks.like(op.result, products.matmul, *sides)
    product = emit(products.matmul, *sides)
    return stacks.like(op.result, indexing.view, product, (..., 0, ALL) if rank(x) == 1 else (..., 0))


def _contraction(stacks: Stacks, op: Op) -> Var:
    inputs, output, optimize, *operands = op.args
    free = [letter for letter in string.ascii_letters if not any(letter in labels for labels in inputs)]
    require(free)
    inputs = tuple(
        (free[0], *labels) if stacks.varies(x) else labels for labels, x in zip(inputs, operands, strict=True)
    )
    plan = optimize if isinstance(optimize, (bool, str)) else True
    return stacks.like(
        op.result, contraction, inputs, (free[0], *output), plan, *(stacks.padded(x, 0) for x in operands)
    )


def _solved(stacks: Stacks, op: Op) -> Var:
    """With one matrix for all examples, they become columns of the right-hand side, and share its factors."""
    a, b, *options = op.args
    require(not stacks.varies(options))
    if stacks.varies(a) or rank(a) > 2 or rank(b) > 2:
        require(op.primitive.stacks)
        if rank(b) > 1:
            return _on_trailing_axes(stacks, op)
        column = stacks.emit(indexing.view, stacks.padded(b, rank(a) - 1), (..., None))
        solution = stacks.emit(op.primitive, stacks.padded(a, rank(a)), column, *options)
        return stacks.like(op.result, indexing.view, solution, (..., 0))
    columns = stacks.moved(stacks.stack(b), [1, 0, 2][: rank(b) + 1])
    lengths = tuple(stacks.emit(shapes.dimension, columns, axis) for axis in range(rank(columns)))
    if rank(b) == 1:
        return stacks.like(op.result, shapes.transposed, stacks.emit(op.primitive, a, columns, *options), (1, 0))
    flat = stacks.emit(shapes.reshaped, columns, (lengths[0], stacks.emit(arithmetic.multiply, *lengths[1:])))
    solution = stacks.emit(shapes.reshaped, stacks.emit(op.primitive, a, flat, *options), lengths)
    return stacks.like(op.result, shapes.transposed, solution, (1, 0, 2))


def _positions(stacks: Stacks, op: Op) -> Var:
    """`argmax` and its like, which have no rule of their own."""
    callee, args, kwargs, *problem = op.args
    if callee is runtime.call_method and isinstance(args[1], str):
        callee, args = getattr(np, args[1], None), (args[0], *args[2:])
    require(any(callee is each for each in _POSITIONS) and len(args) <= 2 and not stacks.varies((args[1:], kwargs)))
    axis = args[1] if args[1:] else kwargs.get("axis", -1 if callee is np.argsort else None)
    require(isinstance(args[0], Var) and rank(args[0]) and not (axis is None and kwargs.get("keepdims")))
    stack = stacks.stack(args[0])
    if axis is None and rank(args[0]) > 1:
        stack = stacks.emit(shapes.reshaped, stack, (stacks.count, _size(stacks, args[0])))
    return stacks.like(op.result, op.primitive, callee, (stack,), kwargs | {"axis": _shifted(axis or 0)}, *problem)


def _on_trailing_axes(stacks: Stacks, op: Op) -> Var:
    ndim = max(map(rank, variables(op.args)))
    require(all(rank(var) >= op.primitive.stacks for var in variables(op.args) if rank(var) or stacks.varies(var)))
    args = map_operand(lambda var: stacks.padded(var, ndim), op.args)
    return stacks.like(op.result, op.primitive, *args)


_FORMS: dict[Primitive, Callable[[Stacks, Op], Var]] = {
    indexing.view: indices.read,
    indexing.gather: indices.read,
    shapes.transposed: _transposed,
    shapes.reshaped: _reshaped,
    shapes.raveled: _reshaped,
    shapes.broadcast: _stretched,
    shapes.unbroadcast: _unbroadcast,
    creation.filled: _stretched,
    creation.assembled: _assembled,
    joining.joined: _joined,
    products.matmul: _matmul,
    contraction: _contraction,
    zero_padded: lambda stacks, op: stacks.like(op.result, zero_padded, _only_first(stacks, op), ((0, 0), *op.args[1])),
    objects.foreign: _positions,
    TO_DEVICE: lambda stacks, op: stacks.stack(op.args[0]),
}


def batched(stacks: Stacks, op: Op) -> Var:
    primitive = op.primitive
    require(primitive.effect is Effect.PURE and not op.unpacks)
    require(primitive.aliasing is not Aliasing.MAYBE_VIEW or not stacks.variation.is_shared(op.result))
    if primitive in _FORMS:
        return _FORMS[primitive](stacks, op)
    if primitive.solves:
        return _solved(stacks, op)
    if primitive.stacks:
        return _on_trailing_axes(stacks, op)
    require(primitive.positions.get("axes") or primitive.positions.get("axis"))
    return _along_axes(stacks, op)


def measure(stacks: Stacks, op: Op) -> Any:
    """What an operation gives that reads only the shape of an example, and so is the same for all."""
    x = op.args[0]
    if op.primitive is shapes.dimension:
        return stacks.emit(shapes.dimension, stacks.stack(x), _shifted(op.args[1]))
    if op.primitive is shapes.size:
        return _size(stacks, x)
    require(op.primitive.fill is not None and len(op.args) == 2)
    primitive = creation.ones if op.primitive.fill else creation.zeros
    return stacks.emit(primitive, stacks.example_shape(x), op.args[1], type_=op.result.type)
