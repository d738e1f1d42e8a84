"""Puts the rows or columns of a Jacobian together. This code runs as plain Python, and the compiler inlines it too."""

import math
from typing import Any

import numpy as np

from ...rules.table import static
from ...runtime.arrays import namespace
from ...runtime.roles import Role
from .trees import dtype_of, floats, is_array, scalar_if_0d, zeros_like

_ROLE = Role.INLINED


def _new_block(xp: Any, shape: tuple, dtype: Any) -> Any:
    jacobian = xp.empty(shape, dtype)  # the emitted code takes this name
    return jacobian


def probed_in_turn(code: Any, saved: tuple, probed: tuple, k: int, others: tuple, by_rows: bool) -> tuple:
    """Apply a linear map to each unit vector of the leaf `probed[k]`. Gives one block for each of `others`."""
    leaf, xp = probed[k], namespace(probed[k])
    shapes = [np.shape(leaf) + np.shape(other) if by_rows else np.shape(other) + np.shape(leaf) for other in others]
    dtypes = [np.result_type(dtype_of(leaf), dtype_of(other)) for other in others]

    def apply(unit: Any) -> Any:
        return code(saved, tuple([unit if j == k else zeros_like(each) for j, each in enumerate(probed)]))

    if not is_array(leaf):
        return apply(type(leaf)(1))
    blocks = tuple([_new_block(xp, shape, dtype) for shape, dtype in zip(shapes, dtypes, strict=True)])
    for index in np.ndindex(np.shape(leaf)):
        unit = zeros_like(leaf)
        unit[index] = 1.0
        for block, part in zip(blocks, apply(unit), strict=True):
            block[index if by_rows else (..., *index)] = part
    return tuple([scalar_if_0d(block) for block in blocks])


def stacked(items: tuple) -> Any:
    return namespace(items[0]).array(items)


def block_of(stack: Any, out: Any, seed: Any, by_rows: bool) -> Any:
    """The block of a Jacobian, from a stack of its rows or its columns."""
    stack = namespace(stack).asarray(stack, np.result_type(dtype_of(out), dtype_of(seed)))
    stack = stack if by_rows else np.moveaxis(stack, 0, -1)
    is_shaped = np.ndim(out if by_rows else seed) == 1
    return stack if is_shaped else scalar_if_0d(stack.reshape(np.shape(out) + np.shape(seed)))


@static
def _root(count: int) -> int:
    return math.isqrt(count)


def _trace(block: Any) -> Any:
    if np.ndim(block) <= 2:
        return np.trace(block) if np.ndim(block) else block
    size = math.prod(block.shape[: block.ndim // 2])
    return np.trace(block.reshape(size, size))


def trace_of(hessian: Any) -> Any:
    """The sum of the diagonals of the blocks that pair a leaf with itself."""
    blocks = floats(hessian)
    own = blocks[:: _root(len(blocks)) + 1]
    return sum([_trace(block) for block in own[1:]], _trace(own[0]))


def applied_to_each(code: Any, saved: tuple, stacks: tuple, likes: tuple) -> tuple:
    count, xp = len(stacks[0]), namespace(stacks[0])
    blocks = tuple([_new_block(xp, (count, *np.shape(like)), dtype_of(like)) for like in likes])
    for k in range(count):
        for block, part in zip(blocks, code(saved, tuple([stack[k] for stack in stacks])), strict=True):
            block[k] = part
    return blocks
