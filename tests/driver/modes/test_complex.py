"""Complex intermediates and arguments. The gradient for `x + iy` is `d_x + i d_y`."""

import cmath

import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_allclose

import tangent_diff as td
from tangent_diff import DifferentiationError, grad

Z = np.array([0.3 + 0.8j, -1.1 + 0.2j, -0.5 - 0.7j])
X = np.array([0.4, -0.9, 1.3])


def curves(z):
    w = np.exp(z) * np.sin(z) / np.sqrt(z + 3) + np.arccosh(z) + np.arcsin(z) * np.arctanh(z) + (-2.0) ** z + z**z
    return np.sum(w.real * w.imag + np.angle(w) + abs(np.conj(w) + z) + np.sign(w).imag)


def products(z):
    m = np.outer(z, z.conj()) + 1j * np.eye(3)
    return abs(np.vdot(z, m @ m @ z)) + (z @ m).imag @ X


def through_parts(z):
    w = z * z
    part = w.imag
    part *= z.real
    w.real[1:] = w.imag[:-1] ** 2
    w.imag = w.imag + 2 * w.real
    w += z.real
    return np.sum(abs(w) ** 2) + part.sum()


def scalar_loop(z):
    total = 0.0
    for k in range(len(z)):
        total = total * complex(0.5, z[k].real) + cmath.exp(z[k]) if z[k].imag > 0 else total + z[k].real
    return abs(total) + cmath.phase(total)


def power(z, n):
    return 1.0 if n == 0 else z * power(z, n - 1)


def recursive(z):
    return (power(z[0], 3) * power(z[1].real, 2)).imag + abs(power(z[2], 2))


def in_a_long_list(z):
    items = [z[0]]
    for value in z:
        items.append(items[-1] * value + 1j)
    return sum(abs(item) + item.imag for item in items)


def masked(z):
    return np.sum(np.where(z.real > 0, np.log(z), z * z).imag) + abs(z[z.imag > 0].sum())


PROGRAMS = [curves, products, through_parts, scalar_loop, recursive, in_a_long_list, masked]


@pytest.mark.parametrize("f", PROGRAMS)
def test_a_complex_argument(f):
    assert_gradient(f, Z)


@pytest.mark.parametrize("f", PROGRAMS)
def test_complex_intermediates_in_forward_mode(f):
    def of_reals(x, y):
        return f(x + 1j * y)

    slope = td.jvp(of_reals, (Z.real, Z.imag), (X, X[::-1]))[1]
    assert_allclose(slope, np.vdot(grad(f)(Z), X + 1j * X[::-1]).real)


def test_the_gradient_descends():
    assert grad(lambda z: abs(z) ** 2)(3 + 4j) == 6 + 8j
    assert grad(lambda z: z.imag)(1 + 1j) == 1j


def test_single_precision_stays():
    z = Z.astype(np.complex64)
    d_z, d_x = grad(lambda z, x: np.sum(abs(np.exp(1j * x) * z + 1)), (0, 1))(z, X.astype(np.float32))
    assert (d_z.dtype, d_x.dtype) == (np.complex64, np.float32)
    assert_allclose(d_z, np.sign(np.exp(1j * X) * Z + 1) * np.exp(-1j * X), rtol=1e-5)


def test_zero_is_no_pole():
    zero = np.zeros(2, complex)
    assert_allclose(grad(lambda z: np.sum(abs(z) + np.angle(z)))(zero), 0)
    assert_allclose(td.hvp(lambda z: np.sum(abs(z) ** 2))(zero, Z[:2]), 2 * Z[:2])


def test_linear_maps_of_a_holomorphic_function():
    assert_allclose(td.jvp(np.sin, (Z,), (1j * X,))[1], np.cos(Z) * 1j * X)
    assert_allclose(td.vjp(np.sin, Z)[1](Z)[0], np.conj(np.cos(Z)) * Z)


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_jacobians_with_one_complex_side(mode):
    assert_allclose(td.jacobian(lambda x: np.exp(1j * x), mode=mode)(X), np.diag(1j * np.exp(1j * X)))
    assert_allclose(td.jacobian(lambda z: abs(z) ** 2, mode=mode)(Z), np.diag(2 * Z))
    assert_allclose(td.jacobian(lambda x: power(1j * x, 3), mode=mode)(X), np.diag(-3j * X**2))


def test_a_jacobian_between_complex_spaces_is_refused():
    with pytest.raises(DifferentiationError, match="no single Jacobian"):
        td.jacobian(lambda z: z * z)(Z)


def test_a_rule_for_reals_refuses_complex_numbers(monkeypatch):
    from tangent_diff.rules.core.transcendental import sin

    monkeypatch.setattr(sin, "on_complex", None)
    with pytest.raises(DifferentiationError, match="real numbers only"):
        grad(lambda z: abs(np.sin(z).sum()))(Z)


@pytest.mark.parametrize("pick", [lambda z: z, lambda z: z[0]])
def test_a_refusal_reaches_the_imaginary_part(pick):
    def f(x, opaque):
        z = np.zeros(3, complex)
        z.imag = x
        return np.sum(abs(opaque(pick(z))))

    with pytest.raises(DifferentiationError):
        grad(f)(X, np.frompyfunc(cmath.exp, 1, 1))


def test_check_grads_moves_both_parts():
    td.check_grads(lambda z: z * np.conj(z) ** 2, (Z,))

    def square(z):
        return z * z

    td.adjoint(square)(lambda d, out, z: 2 * z * d)  # the conjugate is missing
    with pytest.raises(AssertionError):
        td.check_grads(square, (Z,), order=1)


def test_the_emitted_source_has_a_derivative():
    scope = {}
    exec(text := td.source(grad(in_a_long_list), Z), scope)
    assert "as_slot" in text
    assert_gradient(lambda z: scope["d_in_a_long_list"](z).imag @ X, Z, order=1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_elements_that_are_thrown_away_give_no_nan():
    assert_allclose(grad(lambda x: (np.sqrt(x) + 0j).real[2])(np.array([-1.0, 0.0, 4.0])), [0, 0, 0.25])


def test_overwriting_one_part_leaves_the_other():
    def f(z):
        w = np.sqrt(z)
        w.imag[:2] = 0.0
        return abs(w[0]) + abs(w[2])

    assert_gradient(f, Z)
