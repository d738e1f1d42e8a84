"""`Rotation` at its singular points, and in programs that keep rotations around."""

import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from tangent_diff import DifferentiationError, grad, hessian, jacobian, jvp, value_and_grad

POINTS = np.array([[1.0, 0.2, -0.3], [0.1, 2.0, 0.5], [-0.7, 0.4, 1.5], [0.3, -1.0, 0.8]])
TILT = Rotation.from_rotvec([0.3, -0.5, 0.2])
AXIS = np.array([2.0, -1.0, 2.0]) / 3

needs_1_17 = pytest.mark.skipif(not hasattr(TILT, "_quat"), reason="this SciPy hides the quaternions of a Rotation")


def test_a_rotation_vector_of_zero():
    """To second order, the turned point is p + v x p + v x (v x p) / 2."""
    p, a = POINTS[:2]

    def height(v):
        return a @ Rotation.from_rotvec(v).apply(p)

    assert_allclose(grad(height)(np.zeros(3)), np.cross(p, a))
    assert_allclose(hessian(height)(np.zeros(3)), (np.outer(a, p) + np.outer(p, a)) / 2 - a @ p * np.eye(3))


@pytest.mark.thorough
@pytest.mark.parametrize("offset", [0.0, 1e-9])
def test_the_squared_angle_is_smooth_at_the_identity(offset):
    def loss(v):
        return Rotation.from_rotvec(v).magnitude() ** 2

    assert_allclose(grad(loss)(offset * AXIS), 2 * offset * AXIS)
    assert_allclose(hessian(loss)(offset * AXIS), 2 * np.eye(3), atol=1e-12)


@pytest.mark.thorough
def test_a_rotation_vector_comes_back_at_every_angle():
    round_trip = jacobian(lambda v: Rotation.from_matrix(Rotation.from_rotvec(v).as_matrix()).as_rotvec())
    for angle in 0.0, 1e-8, 0.063, 0.064, 0.099, 0.101, 2.0, np.pi - 1e-9:
        assert_allclose(round_trip(angle * AXIS), np.eye(3), atol=1e-12)


@pytest.mark.thorough
def test_a_half_turn_has_the_slope_of_the_side_that_its_value_is_on():
    def loss(q):
        return np.sum(Rotation.from_rotvec(Rotation.from_quat(q).as_rotvec()).apply(POINTS) * POINTS[::-1])

    assert_gradient(loss, np.array([0.0, -0.6, 0.8, 0.0]))


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize("mode", ["reverse", pytest.param("forward", marks=pytest.mark.thorough)])
def test_gimbal_lock_is_refused_only_in_the_angles_that_are_used(mode):
    def pitch(angles, row):
        return Rotation.from_euler("xyz", angles).as_euler("xyz")[row, 1]

    def slope(row):
        angles = np.array([[0.1, 0.2, 0.3], [0.1, np.pi / 2, 0.3]])
        if mode == "reverse":
            return np.sum(grad(pitch)(angles, row))
        return jvp(lambda angles: pitch(angles, row), (angles,), (np.ones((2, 3)),))[1]

    assert_allclose(slope(0), 1.0)
    with pytest.raises(DifferentiationError, match=r"(?s)gimbal lock; use as_rotvec.*as_euler\("):
        slope(1)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("loss", "reason"),
    [
        (lambda x: Rotation.from_euler("z", x - 1).as_euler("zxz")[0], "gimbal lock"),
        (lambda x: Rotation.from_quat(np.eye(4)[2:]).mean([x, 1.0]).as_quat()[0], "no single mean"),
        (lambda x: Rotation.align_vectors([AXIS, x * AXIS], [AXIS, AXIS])[0].magnitude(), "leave the rotation open"),
        (lambda x: Rotation.align_vectors([x, x - 1, 0], [-1, 0, 0])[0].as_quat()[0], "opposite vectors"),
        (lambda x: Rotation.align_vectors(POINTS + x, POINTS, [np.inf, 1, 1, 1])[1], "infinite weight"),
        (lambda x: Rotation.from_rotvec(x * AXIS).as_davenport(np.eye(3), "e")[0], "as_davenport"),
        (lambda x: Rotation.from_davenport(np.eye(3), "e", x * AXIS).apply(AXIS)[0], "from_davenport"),
    ],
)
def test_what_has_no_derivative_is_refused(loss, reason):
    with pytest.raises(DifferentiationError, match=reason):
        grad(loss)(1.0)


@pytest.mark.thorough
def test_an_exact_alignment_of_symmetric_points():
    """All three singular values are equal."""

    def loss(v):
        found, _ = Rotation.align_vectors(Rotation.from_rotvec(v).apply(np.eye(3)), np.eye(3))
        return found.as_rotvec() @ AXIS

    assert_allclose(grad(loss)(np.zeros(3)), AXIS)


@pytest.mark.thorough
@pytest.mark.parametrize("start", [None, pytest.param(TILT, marks=needs_1_17)])
def test_integrating_a_gyroscope(start):
    def drift(bias):
        attitude = Rotation.identity() if start is None else start
        for rate in np.tile(POINTS, (5, 1)):
            attitude *= Rotation.from_rotvec(0.05 * (rate - bias))
        return np.sum((TILT.inv() * attitude).as_rotvec() ** 2)

    assert_gradient(drift, 0.1 * AXIS)


@needs_1_17
@pytest.mark.thorough
def test_rotations_that_are_stored_and_printed(capsys):
    def reach(angles):
        joints = [Rotation.from_euler("z", angles[0])]
        while len(joints) < len(angles):
            joints.append(joints[-1] * Rotation.from_euler("y", angles[len(joints)]))
        print(joints[-1])
        assert isinstance(joints[0], Rotation)
        return sum(joint.apply(AXIS)[0] for joint in joints) + Rotation.concatenate(joints).mean().magnitude()

    assert_gradient(reach, np.array([0.3, -0.4, 0.9]), order=1)
    assert "Rotation" in capsys.readouterr().out


@pytest.mark.thorough
def test_a_write_into_a_rotation_is_not_lost():
    def loss(v):
        several = Rotation.from_rotvec(POINTS)
        several[1] = Rotation.from_rotvec(v)
        return np.sum(several.apply(AXIS))

    with pytest.raises(DifferentiationError, match="setitem"):
        grad(loss)(AXIS)


def test_a_quaternion_of_zero_raises_as_in_scipy():
    with pytest.raises(ValueError, match="zero norm"):
        value_and_grad(lambda q: Rotation.from_quat(q).as_quat()[0])(np.zeros(4))


@pytest.mark.thorough
@pytest.mark.parametrize(
    "call",
    [
        lambda v: Rotation.from_euler("ZYX", 50 * v, degrees=True).as_euler("yxy"),
        lambda v: (Rotation.from_rotvec(5 * v) ** 2.5).as_quat(canonical=True),
        pytest.param(lambda v: (TILT ** v[0]).as_quat(), marks=needs_1_17),  # 1.13 rounds the exponent to float32
        lambda v: Rotation.from_rotvec(POINTS * v)[1:].mean(v * v).apply(POINTS, inverse=True),
        lambda v: Rotation.align_vectors(v, POINTS[0])[0].as_quat(),
        lambda v: np.array([each.magnitude() for each in Rotation.from_mrp(POINTS * v)]),
    ],
)
def test_other_members(call):
    assert_gradient(lambda v: np.sum(np.sin(call(v))), AXIS, order=1)
