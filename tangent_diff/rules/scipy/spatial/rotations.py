"""`Rotation` and `Slerp`. A rotation that the function makes is only its quaternions, until other code needs it."""

import math
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from ....ir.types import Numeric, fresh_length
from ....runtime import instance
from ...arguments import numeric, refused, require_real
from ...core import objects
from ...core.objects import MEMBERS, PROPERTIES, StandIn, held_by, probe
from ...core.reductions import root_of_squares
from ...table import POSITIVE, Body, Composite, Input, case, composite, constant, inspects, is_numeric
from ..borrowing import computed_by, held, refused_where
from . import quaternions as qs

_DEGREE = math.pi / 180

# How the installed release behaves
_SHOWS_QUATERNIONS = hasattr(Rotation.identity(), "_quat")
_TAKES_A_LIST_OF_ANGLES = not Rotation.from_euler("x", [0.0]).single
_ORTHOGONALISES = bool(
    Rotation.from_matrix(2 * np.eye(3)[[1, 2, 0]]).approx_equal(Rotation.from_quat(np.ones(4)).inv())
)


def as_rotation(q: Any) -> Any:
    return Rotation(q, normalize=False, copy=False)


class Turn(StandIn):
    """A `Rotation`. No other object holds its array `q`."""

    def realised(self) -> Any:
        return objects.wrapped(as_rotation, objects.fields_of(self)["q"])


def is_single(rotation: Any) -> bool:
    return bool(rotation.single)


@inspects
def _type_of_quaternions(single: bool) -> Numeric:
    return Numeric(np.dtype(float), (4,) if single else (fresh_length(), 4))


def _quaternions(rotation: Any) -> Any:
    if isinstance(rotation, Turn):
        return rotation.q
    if type(rotation) is not Rotation:
        raise NotImplementedError("it takes a Rotation")
    single = probe(is_single, rotation)
    if _SHOWS_QUATERNIONS:
        return held_by(rotation, "_quat")[0] if single else held_by(rotation, "_quat")
    return objects.typed(rotation.as_quat(), _type_of_quaternions(single))  # runs as written


def _doubles(x: Any, *shape: int) -> Any:
    x = numeric(x)
    require_real(x)
    if x.ndim < len(shape):
        raise NotImplementedError("an argument has too few axes")
    if x.shape[x.ndim - len(shape) :] != shape:
        raise ValueError(f"Expected an array whose shape ends in {shape}.")
    return np.asarray(x, float)


def _member(*names: str) -> Body:
    def register(body: Body) -> Body:
        for cls in (Turn, Rotation):
            MEMBERS.setdefault(cls, {}).update(dict.fromkeys(names, Composite(body, 0)))
        return body

    return register


# Making rotations


def _sampled(maker: Body, *shapes: Any) -> list:
    return [case(lambda *args: maker(*args).as_quat(), *shapes)]


@composite(Rotation, samples=_sampled(Rotation, (2, 4)))
def make_rotation(quat: Any, normalize: Any = True, copy: Any = True, scalar_first: Any = False) -> Any:
    if not (constant(normalize) or constant(copy)):
        raise NotImplementedError("it would share its argument: pass copy=True")
    q = np.roll(_doubles(quat, 4), -1, -1) if constant(scalar_first) else _doubles(quat, 4)
    if constant(normalize) and not np.all(np.sum(q * q, -1) > 0):
        raise ValueError("Found zero norm quaternions in `quat`.")
    return Turn(q=qs.normalised(q) if constant(normalize) else q.copy())


@composite(Rotation.from_quat, samples=[case(lambda q, v: Rotation.from_quat(q).apply(v), (2, 4), (3,))])
def from_quat(quat: Any, *, scalar_first: Any = False) -> Any:
    return make_rotation(quat, scalar_first=scalar_first)


@composite(Rotation.identity, arrays=0, samples=[case(lambda v: Rotation.identity().apply(v), (3,))])
def identity(num: Any = None) -> Any:
    return Turn(q=np.zeros(4 if num is None else (num, 4)) + np.array([0.0, 0.0, 0.0, 1.0]))


@composite(Rotation.from_rotvec, samples=[case(lambda v: Rotation.from_rotvec(v).as_mrp(), (2, 3))])
def from_rotvec(rotvec: Any, degrees: Any = False) -> Any:
    return Turn(q=qs.from_vector(_doubles(rotvec, 3) * (_DEGREE if constant(degrees) else 1.0)))


@composite(Rotation.from_mrp, samples=[case(lambda v: Rotation.from_mrp(v).as_rotvec(), (2, 3))])
def from_mrp(mrp: Any) -> Any:
    mrp = _doubles(mrp, 3)
    squares = np.sum(mrp * mrp, -1, keepdims=True)
    return Turn(q=np.concatenate([2.0 * mrp, 1.0 - squares], -1) / (1.0 + squares))


@composite(
    Rotation.from_euler, arrays=0, samples=[case(lambda a: Rotation.from_euler("zyx", a).as_euler("XZX"), (2, 3))]
)
def from_euler(seq: str, angles: Any, degrees: Any = False) -> Any:
    axes, angles = qs.axes_of(seq), np.asarray(numeric(angles))
    if len(axes) == 1 and angles.ndim <= int(_TAKES_A_LIST_OF_ANGLES):
        angles = angles[..., None]
    angles = _doubles(angles, len(axes)) * (_DEGREE if constant(degrees) else 1.0)
    return Turn(q=qs.from_angles(axes, angles, constant(seq).isupper()))


def quaternions_of_matrix(matrix: Any, assume_valid: bool) -> Any:
    return Rotation.from_matrix(matrix, **({"assume_valid": True} if assume_valid else {})).as_quat()


@composite(Rotation.from_matrix, samples=_sampled(lambda m: Rotation.from_matrix(np.eye(3) + 0.1 * m), (2, 3, 3)))
def from_matrix(matrix: Any, *, assume_valid: Any = False) -> Any:
    matrix, assume_valid = _doubles(matrix, 3, 3), constant(assume_valid)
    form = qs.quadratic_form(matrix)
    if _ORTHOGONALISES and not assume_valid:
        problem = "no single rotation is nearest to this matrix; pass one of full rank"
        return Turn(q=qs.leading(form, problem, quaternions_of_matrix, matrix, False))
    # For a rotation, each row of this is a multiple of the quaternion. SciPy takes the largest.
    diagonal = np.diagonal(matrix, 0, -2, -1)
    choice = np.argmax(np.concatenate([diagonal, diagonal.sum(-1, keepdims=True)], -1), -1, keepdims=True)
    row = np.take_along_axis(form + np.eye(4), choice[..., None], -2)[..., 0, :]
    return Turn(q=computed_by(qs.normalised(row), quaternions_of_matrix, matrix, assume_valid))


@composite(
    Rotation.concatenate,
    arrays=0,
    samples=_sampled(lambda p, q: Rotation.concatenate([Rotation(p), Rotation(q)]), (4,), (2, 4)),
)
def concatenate(rotations: Any) -> Any:
    if not isinstance(rotations, (list, tuple)):
        raise NotImplementedError("it takes a list of rotations")
    return Turn(q=np.concatenate([np.atleast_2d(each.as_quat()) for each in rotations]))


def aligning_quaternion(a: Any, b: Any, weights: Any) -> Any:
    return Rotation.align_vectors(a, b, weights)[0].as_quat()


def _aligned(a: Any, b: Any, w: Any) -> Any:
    rotation, distance = Rotation.align_vectors(a, b, w)
    return rotation.as_matrix() * distance


@composite(Rotation.align_vectors, arrays=2, samples=[case(_aligned, (4, 3), (4, 3), Input((4,), *POSITIVE))])
def align_vectors(a: Any, b: Any, weights: Any = None) -> Any:
    a, b = np.atleast_2d(_doubles(a, 3)), np.atleast_2d(_doubles(b, 3))
    given = np.ones(len(a)) if weights is None else _doubles(weights)
    is_finite = np.isfinite(given)
    w = np.where(is_finite, given, 1.0)
    if constant(len(a) == 1):  # the shortest turn
        u, v = qs.normalised(a[0]), qs.normalised(b[0])
        is_opposite = np.sum((u + v) ** 2) < 1e-12
        q = np.concatenate([np.cross(v, u), 0.5 * np.sum((u + v) ** 2, keepdims=True) + is_opposite])
        q = computed_by(qs.normalised(q), aligning_quaternion, a, b, given)
        q = refused_where(is_opposite, q, "opposite vectors have no single shortest rotation; add a second pair")
    else:
        problem = "these vectors leave the rotation open; add a pair that is not parallel to the others"
        q = qs.leading(qs.quadratic_form((w[:, None] * a).T @ b), problem, aligning_quaternion, a, b, given)
    distance = root_of_squares(np.sum(np.where(is_finite, w, 0.0)[:, None] * (a - b @ qs.to_matrix(q).T) ** 2))
    if not np.all(is_finite):
        problem = "align_vectors has no rule for an infinite weight; use a large one"
        q, distance = refused(q, problem), refused(distance, problem)
    return Turn(q=q), distance


# Reading them


@_member("as_quat")
def as_quat(self: Any, canonical: Any = False, *, scalar_first: Any = False) -> Any:
    q = _quaternions(self)
    q = q * qs.canonical_sign(q) if constant(canonical) else q.copy()
    return np.roll(q, 1, -1) if constant(scalar_first) else q


if not _SHOWS_QUATERNIONS:
    del MEMBERS[Rotation]["as_quat"]


@_member("as_matrix")
def as_matrix(self: Any) -> Any:
    return qs.to_matrix(_quaternions(self))


@_member("as_rotvec")
def as_rotvec(self: Any, degrees: Any = False) -> Any:
    return qs.to_vector(_quaternions(self)) / (_DEGREE if constant(degrees) else 1.0)


@_member("as_mrp")
def as_mrp(self: Any) -> Any:
    q = _quaternions(self)
    q = np.where(q[..., 3:] < 0, -q, q)
    return q[..., :3] / (1.0 + q[..., 3:])


def euler_angles(q: Any, seq: str, suppress_warnings: bool) -> Any:
    return Rotation(q, normalize=False).as_euler(seq, **({"suppress_warnings": True} if suppress_warnings else {}))


_LOCKED = "Euler angles have no derivative in gimbal lock; use as_rotvec, as_matrix or another sequence of axes"


@_member("as_euler")
def as_euler(self: Any, seq: str, degrees: Any = False, *, suppress_warnings: Any = False) -> Any:
    q, axes = _quaternions(self), qs.axes_of(seq)
    if len(axes) != 3:
        raise NotImplementedError("it takes three axes")
    angles, is_locked = qs.to_angles(axes, q, constant(seq).isupper())
    angles = refused_where(is_locked, computed_by(angles, euler_angles, q, seq, suppress_warnings), _LOCKED)
    return angles / (_DEGREE if constant(degrees) else 1.0)


@_member("magnitude")
def magnitude(self: Any) -> Any:
    return np.linalg.norm(as_rotvec(self), axis=-1)


@_member("apply")
def apply(self: Any, vectors: Any, inverse: Any = False) -> Any:
    matrix, vectors = as_matrix(self), _doubles(vectors, 3)
    matrix = matrix if constant(inverse) else matrix.mT
    return vectors @ matrix if matrix.ndim == 2 else np.sum(vectors[..., None] * matrix, -2)


# Rotations from rotations


@_member("inv")
def inv(self: Any) -> Any:
    return Turn(q=qs.conjugate(_quaternions(self)))


@_member("__mul__", "__imul__")
def compose(self: Any, other: Any) -> Any:
    return Turn(q=qs.normalised(qs.product(_quaternions(self), _quaternions(other))))


@_member("__pow__", "__ipow__")
def power(self: Any, n: Any) -> Any:
    if not is_numeric(n) or n.ndim:
        raise NotImplementedError("the exponent must be a number")
    q = _quaternions(self)
    return Turn(q=qs.from_vector(n * qs.to_vector(q)) * np.where(abs(n) == 1, qs.canonical_sign(q), 1.0))


def mean_quaternion(q: Any, weights: Any) -> Any:
    return Rotation(q, normalize=False).mean(weights).as_quat()


@_member("mean")
def mean(self: Any, weights: Any = None) -> Any:
    q = np.atleast_2d(_quaternions(self))
    if q.ndim != 2:
        raise NotImplementedError("it takes rotations along one axis")
    w = None if weights is None else _doubles(weights)
    problem = "these rotations have no single mean; weight them unequally"
    return Turn(q=qs.leading((q.T if w is None else q.T * w) @ q, problem, mean_quaternion, q, w))


def _several(rotation: Any) -> Any:
    q = _quaternions(rotation)
    if q.ndim == 1:
        raise NotImplementedError("a single rotation has no items")
    return q


@_member("__getitem__")
def item(self: Any, index: Any) -> Any:
    if isinstance(index, tuple):
        raise NotImplementedError("it takes one index")
    return Turn(q=_several(self)[index].copy())


@_member("__iter__")
def items(self: Any) -> Any:
    return (Turn(q=row.copy()) for row in _several(self))


for _cls in (Turn, Rotation):
    PROPERTIES[_cls] = {"single": Composite(lambda self: _quaternions(self).ndim == 1, 0)}


# Interpolation

_SLERP_SAMPLES = _sampled(lambda q, t: Slerp([-2.0, 0.3, 2.0], Rotation(q))(t), (3, 4), (2,))


@composite(Slerp, samples=_SLERP_SAMPLES)
def make_slerp(times: Any, rotations: Any) -> Any:
    q, times = _several(rotations), np.array(_doubles(times))
    if q.ndim != 2 or times.ndim != 1:
        raise NotImplementedError("it takes times and rotations along one axis")
    if len(q) < 2 or len(q) != len(times) or np.any(np.diff(times) <= 0):
        raise ValueError("Expected two or more rotations, at times in strictly increasing order.")
    steps = qs.to_vector(qs.product(qs.conjugate(q[:-1]), q[1:]))
    parts = {"times": times, "timedelta": np.diff(times), "rotations": Turn(q=q[:-1].copy()), "rotvecs": steps}
    return objects.wrapped(instance, Slerp, parts)


@composite(Slerp.__call__, arrays=0, samples=_SLERP_SAMPLES)
def call_slerp(self: Any, times: Any) -> Any:
    (knots, widths, starts, steps), times = held(self, "times", "timedelta", "rotations", "rotvecs"), _doubles(times)
    if times.ndim > 1 or not np.all((times >= knots[0]) & (times <= knots[-1])):
        raise ValueError("Interpolation times must be within the range of the given ones, along one axis.")
    k = np.maximum(np.searchsorted(knots, times) - 1, 0)
    share = np.asarray((times - knots[k]) / widths[k])[..., None]
    return compose(Turn(q=_quaternions(starts)[k]), Turn(q=qs.from_vector(share * steps[k])))
