"""Rotations as quaternions, with the scalar last. The formulas are smooth at the identity, to every order."""

import itertools
import math
from typing import Any

import numpy as np

from ....ir.nodes import numeric_type
from ....ir.primitive import Primitive
from ....ir.types import Numeric
from ....runtime.numerics import quaternions
from ...core.arithmetic import constant_copy
from ...table import Body, general, static
from ..borrowing import refused_where, spell_call


def _table(name: str) -> Primitive:
    """It gives a copy, since emitted code may compute into an array that it is done with."""
    found = Numeric(np.dtype(float), getattr(quaternions, name).shape)
    return Primitive(
        name, lambda: found, lambda py: py.module(quaternions).member(name).copy(), total=True, hint="table"
    )


_product_table, _matrix_table, _parity = _table("PRODUCT"), _table("MATRIX"), static(quaternions.parity)
_SINE = tuple(0.5 * (-0.25) ** k / math.factorial(2 * k + 1) for k in range(6))
_COSINE = tuple((-0.25) ** k / math.factorial(2 * k) for k in range(6))
_ARC_TANGENT = tuple((-1) ** k / (2 * k + 1) for k in range(7))


def _pairs(p: Any, q: Any) -> Any:
    pairs = p[..., :, None] * q[..., None, :]
    return pairs.reshape(*pairs.shape[:-2], 16)


def _squares(v: Any) -> Any:
    return np.sum(v * v, -1, keepdims=True)


def _series(coefficients: tuple, x: Any) -> Any:
    total = coefficients[-1]
    for each in coefficients[-2::-1]:
        total = total * x + each
    return total


def normalised(q: Any) -> Any:
    return q / np.sqrt(_squares(q))


def product(p: Any, q: Any) -> Any:
    return _pairs(p, q) @ _product_table()


def conjugate(q: Any) -> Any:
    return q * np.array([-1.0, -1.0, -1.0, 1.0])


def canonical_sign(q: Any) -> Any:
    """That of the first of w, x, y and z that is not zero."""
    return np.where(np.sign(q) @ np.array([[4.0], [2.0], [1.0], [8.0]]) < 0, -1.0, 1.0)


def to_matrix(q: Any) -> Any:
    return (_pairs(q, q) @ _matrix_table()).reshape(*q.shape[:-1], 3, 3)


def from_vector(v: Any) -> Any:
    squares = _squares(v)
    is_small = squares < 1e-2
    angle = np.sqrt(np.where(is_small, 1.0, squares))
    scale = np.where(is_small, _series(_SINE, squares), np.sin(0.5 * angle) / angle)
    return np.concatenate([scale * v, np.where(is_small, _series(_COSINE, squares), np.cos(0.5 * angle))], -1)


def to_vector(q: Any) -> Any:
    """At a half turn it jumps, and has the slope of the side that its value is on."""
    q = q * canonical_sign(q)
    squares, w = _squares(q[..., :3]), q[..., 3:]
    is_small = squares < 1e-3
    sine, cosine = np.sqrt(np.where(is_small, 1.0, squares)), np.where(is_small, w, 1.0)
    near = _series(_ARC_TANGENT, squares / (cosine * cosine)) / cosine
    return 2.0 * np.where(is_small, near, np.arctan2(sine, w) / sine) * q[..., :3]


@static
def axes_of(sequence: str) -> tuple[int, ...]:
    letters = "XYZ" if sequence.isupper() else "xyz"
    if not (
        0 < len(sequence) <= 3 and {*sequence} <= {*letters} and all(a != b for a, b in itertools.pairwise(sequence))
    ):
        raise NotImplementedError(f"{sequence!r} is not a sequence of axes")
    return tuple(map(letters.index, sequence))


def from_angles(axes: tuple, angles: Any, is_intrinsic: bool) -> Any:
    turns = np.sin(0.5 * angles)[..., None] * np.eye(4)[list(axes)] + np.cos(0.5 * angles)[..., None] * np.eye(4)[3]
    q = turns[..., 0, :]
    for k in tuple(range(1, len(axes))):
        q = product(q, turns[..., k, :]) if is_intrinsic else product(turns[..., k, :], q)
    return q


def to_angles(axes: tuple, q: Any, is_intrinsic: bool) -> Any:
    """(Euler's angles, whether the gimbal is locked). Where it is, the angles are arbitrary."""
    i, j, last = axes if is_intrinsic else axes[::-1]
    k, m = 3 - i - j, to_matrix(q)
    sign, is_locked = _parity(i, j, k), np.hypot(m[..., j, last], m[..., k, last]) < 2e-7
    m = m + np.where(is_locked, 2.0, 0.0)[..., None, None]
    across = np.hypot(m[..., j, last], m[..., k, last])
    if last == i:
        sines, cosines = (m[..., j, i], across, m[..., i, j]), (-sign * m[..., k, i], m[..., i, i], sign * m[..., i, k])
    else:
        sines, cosines = (
            (-sign * m[..., j, k], sign * m[..., i, k], -sign * m[..., i, j]),
            (m[..., k, k], across, m[..., i, i]),
        )
    angles = np.arctan2(np.stack(sines, -1), np.stack(cosines, -1))
    return angles if is_intrinsic else angles[..., ::-1], np.asarray(is_locked)[..., None]


# The rotation that fits best is the leading eigenvector of a symmetric matrix.


def quadratic_form(m: Any) -> Any:
    """Davenport's matrix `K`, for which `q @ K @ q` is `sum(m * to_matrix(q))`."""
    return (m.reshape(*m.shape[:-2], 9) @ _matrix_table().T).reshape(*m.shape[:-2], 4, 4)


def _infer_leading(form: Any, *rest: Any) -> Numeric:
    return numeric_type(form).shaped(numeric_type(form).shape[:-1])


@general(
    _infer_leading,
    lambda py, form, shift, *call: spell_call(py, form, *call),
    reaches=lambda flags, *operands: flags.any(-1)[..., None, None],
    hint="quaternion",
)
def _leading(d: Any, out: Any, form: Any, shift: Any, function: Body, *args: Any) -> Any:
    """Only the gap below the top eigenvalue is divided by, so the others may be tied, as they are for a rotation."""
    along = out[..., :, None] * out[..., None, :]
    top = np.sum(form * along, (-2, -1), keepdims=True)
    across = d - out * np.sum(out * d, -1, keepdims=True)
    return np.linalg.solve((top + shift) * np.eye(4) - form + top * along, across[..., None]) * out[..., None, :]


def leading(form: Any, problem: str, function: Body, *args: Any) -> Any:
    """`function(*args)`, which finds the leading eigenvector of `form` and chooses its sign."""
    values = np.linalg.eigvalsh(constant_copy(form))
    is_tied = values[..., 3:] - values[..., 2:3] <= 1e-10 * values[..., 3:]
    shift = np.where(is_tied, 1.0 + values[..., 3:], 0.0)[..., None]  # keeps the system regular until the refusal
    return refused_where(is_tied, _leading(form, shift, function, *args), problem)
