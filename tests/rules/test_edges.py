"""Points where the plain formula for a derivative is 0 / 0 or 0 * inf, has a kink, or meets a dropped value."""

import math

import numpy as np
import pytest
from differences import assert_gradient
from numpy import inf, nan
from numpy.linalg import det, norm
from numpy.testing import assert_allclose
from scipy import linalg, special, stats
from scipy.spatial import distance

from tangent_diff import grad, jvp

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

WEIGHTS = np.array([1.0, 2.0, 3.0])


def cases(*rows):
    """Named by their line. Every third runs by default."""
    return [
        pytest.param(
            *row, id=f"line {row[0].__code__.co_firstlineno}", marks=() if k % 3 == 0 else pytest.mark.thorough
        )
        for k, row in enumerate(rows)
    ]


def total(function):
    return lambda x: np.sum(function(x))


# The function is smooth here, so differences can judge.
SMOOTH = cases(
    (lambda x: np.prod(x), [0.0, 2.0, 3.0]),
    (lambda x: np.prod(x.reshape(2, 2), axis=0), [0.0, 2.0, 0.0, 0.0]),
    (lambda x: np.nanprod(np.append(x, nan)) + math.prod(x) + np.multiply.reduce(x), [0.0, 0.0, 3.0]),
    (lambda x: np.cumprod(x), [0.0, 2.0, 0.0, 3.0]),
    (lambda x: np.vander(x, 4) + np.polyval(x, x[0]), [0.0, 1.0]),
    (lambda x: x**0 + x**1 + x**2 + x**3.0, [0.0, -1.0]),
    (lambda x: x[:, None] ** np.arange(4), [0.0, -1.0]),
    (lambda x: np.float_power(x[:, None], np.arange(4.0)), [0.0, -1.0]),
    (lambda x: sum([float(x[0]) ** k for k in range(4)]) + math.pow(x[0], 0), [0.0]),
    (lambda x: np.array([0.0, 2.0]) ** x, [1.5, 1.5]),
    (lambda x: norm(x) ** 2, [0.0, 0.0]),
    (lambda x: norm(x.reshape(2, 2), axis=1) ** 2 + norm(x.reshape(2, 2), "fro") ** 2, [0.0] * 4),
    (lambda x: np.square(np.linalg.vector_norm(x)) + np.std(x) ** 2, [0.0, 0.0]),
    (lambda x: norm(x) ** 4, [0.0, 0.0]),
    (lambda x: abs(x[0] + 1j * x[1]) ** 2 + np.abs(np.fft.fft(x)) ** 2, [0.0, 0.0]),
    (lambda x: np.abs(x) ** 2, [0.0, 1.0]),
    (lambda x: distance.cdist(x.reshape(2, 1), x.reshape(2, 1)) ** 2, [0.5, 1.0]),
    (lambda x: np.exp(-distance.cdist(x.reshape(2, 1), x.reshape(2, 1))), [0.5, 1.0]),
    (lambda x: det(x.reshape(2, 2)), [0.0] * 4),
    (lambda x: det(x.reshape(2, 2) * (1 + 1j)).imag + linalg.det(x.reshape(2, 2)), [1.0, 2.0, 2.0, 4.0]),
    (lambda x: np.linalg.matrix_power(x.reshape(2, 2), 3) + linalg.expm(x.reshape(2, 2)), [0.0] * 4),
    (lambda x: linalg.sqrtm(x.reshape(2, 2)) + linalg.logm(x.reshape(2, 2)), [1.0, 0.0, 0.0, 1.0]),
    (lambda x: np.sinc(x) + special.exprel(x) + special.i1(x) + special.j1(x) + np.i0(x), [0.0, 1e-9]),
    (lambda x: special.boxcox(2.0, x) + special.spherical_jn(1, x) + special.sici(x)[0], [0.0, 1e-9]),
    (lambda x: special.ellipk(x) + special.ellipeinc(0.7, x) + special.diric(x, 3), [0.0]),
    (lambda x: special.rgamma(x), [0.0, -1.0]),
    (lambda x: special.eval_legendre(3, x) + special.eval_chebyt(3, x), [1.0, -1.0]),
    (lambda x: special.xlogy(0.0, x) + special.xlog1py(0.0, x - 1) + x, [0.0]),
    (lambda x: np.logaddexp(x, -inf) + np.logaddexp2(-inf, x), [0.5]),
    (lambda x: np.logaddexp(np.logaddexp(x - inf, -inf), x), [0.5]),
    (lambda x: special.logsumexp(np.array([-inf, 0.0, 0.0]) + x), [0.5, 1.0, 2.0]),
    (lambda x: special.softmax(np.array([-inf, 0.0, 0.0]) + x) * WEIGHTS, [0.5, 1.0, 2.0]),
    (lambda x: special.log_softmax(np.array([-inf, 0.0, 0.0]) + x)[1:], [0.5, 1.0, 2.0]),
    (lambda x: np.exp(np.array([-inf, 0.0]) + x), [0.5, 1.0]),
    (lambda x: stats.norm.cdf(np.array([-inf, 0.0, inf]), x[0], x[1]), [0.5, 1.0]),
    (lambda x: stats.norm.cdf(np.array([-inf, 0.0, inf]) - x[0]), [0.5]),
    (lambda x: stats.gamma.cdf(np.array([0.0, 1.0, inf]), 2.0, scale=x[0]), [0.5]),
    (lambda x: stats.poisson.logpmf(0, x) + stats.binom.logpmf(3, 3, x), [0.5]),
    (lambda x: 1 / (1 + np.exp(-x)), [-1000.0, 0.0, 1000.0]),
    (lambda x: 1 / (np.exp(x) + 1.0) + x / (1 + np.exp(-x)), [-1000.0, 0.0, 1000.0]),
    (lambda x: (1 + np.exp(-x)) ** -1, [-1000.0, 0.0, 1000.0]),
    (lambda x: np.reciprocal(1 + np.exp(-2 * x)), [-1000.0, 0.0, 1000.0]),
    (lambda x: np.tanh(x) + special.expit(x) + special.erf(x) + np.arctan(x), [-1000.0, 1000.0]),
    (lambda x: np.logaddexp(0, x) + special.log_expit(x), [-1000.0, 1000.0]),
    (lambda x: np.linalg.eigvalsh(x.reshape(2, 2)).sum(), [1.0, 0.0, 0.0, 2.0]),
    (lambda x: abs(np.linalg.eigh(np.diag(x) + 0j)[1][:, 1]) ** 2, [1.0, 2.0]),
    (lambda x: np.linalg.pinv(np.outer(x, [1.0, 2.0])), [1.0, 2.0]),
    (lambda x: np.sum(x[x > 9]) + np.prod(x[x > 9]) + x, [1.0]),
    (lambda x: np.nanmean(np.stack([x, x * nan]), axis=1)[0], [1.0, 2.0]),
    (lambda x: np.nanstd(np.stack([x, x * [nan, nan]]), axis=1)[0], [1.0, 2.0]),
)

# sqrt(x) is NaN in the first place, has an infinite slope in the second, and only the last reaches the result.
DROPPED = cases(
    (lambda y: y[::-1][:1],),
    (lambda y: y[[2]],),
    (lambda y: np.take(y, [2]),),
    (lambda y: np.delete(y, [0, 1]),),
    (lambda y: np.compress([0, 0, 1], y),),
    (lambda y: np.split(y, [2])[1],),
    (lambda y: np.concatenate([y, y])[2],),
    (lambda y: np.stack([y, 2 * y])[0, 2],),
    (lambda y: np.tile(y, 2)[5],),
    (lambda y: np.repeat(y, 2)[5],),
    (lambda y: np.roll(y, 1)[0],),
    (lambda y: np.pad(y, 1)[3],),
    (lambda y: np.pad(y, 1, "edge")[4],),
    (lambda y: np.diag(y)[2, 2],),
    (lambda y: np.triu(y[None], 2),),
    (lambda y: np.outer(y, [1.0, 1.0])[2, 0],),
    (lambda y: np.broadcast_to(y, (2, 3))[1, 2],),
    (lambda y: y.astype(np.float32).copy().T[2],),
    (lambda y: np.array([y[0], y[1], y[2]])[2],),
    (lambda y: np.select([y > 1], [y], 0.0),),
    (lambda y: np.choose([0, 0, 1], [0.0, y]),),
    (lambda y: np.piecewise(y, [y > 1], [lambda z: z]),),
    (lambda y: np.nanmax(y),),
    (lambda y: np.fmax(y, 1.0) - 2 / 3,),
    (lambda y: np.max(y[1:]),),
    (lambda y: np.clip(y[1:], 1.0, None),),
    (lambda y: np.sort(y)[1],),
    (lambda y: np.partition(y, 1)[1],),
    (lambda y: np.nanquantile(y, 1.0, method="higher"),),
    (lambda y: np.median(np.append(y[1:], 5.0)),),
    (lambda y: np.mean(y, where=y > 1),),
    (lambda y: np.prod(y, where=y > 1),),
    (lambda y: np.nansum(np.where(y == 0, nan, y)),),
    (lambda y: np.nan_to_num(y)[::2],),
    (lambda y: np.cumsum(y[::-1])[0],),
    (lambda y: np.diff(np.append(y, 0.0))[2] * -1,),
    (lambda y: np.sum(np.stack([y, 0 * WEIGHTS]), axis=0)[2],),
    (lambda y: np.max(np.stack([y, -WEIGHTS]), axis=0)[2],),
    (lambda y: np.prod(np.stack([y, np.ones(3)]), axis=0)[2],),
    (lambda y: norm(y[:, None], axis=1)[2],),
    (lambda y: np.positive(y, where=y > 1, out=np.zeros(3)),),
    (lambda y: np.bincount([0, 0, 1], y)[1],),
    (lambda y: np.add.reduceat(y, [0, 2])[1],),
    (lambda y: np.maximum.accumulate(y[::-1])[0],),
    (lambda y: np.lib.stride_tricks.sliding_window_view(y, 1)[2],),
)

# PyTorch's values.
KINKS = cases(
    (
        lambda x: np.hypot(x[0], x[1]) + norm(x) + norm(x, 1) + norm(x, 3) + np.std(x) + np.fabs(x[0]),
        [0.0, 0.0],
        [0, 0],
    ),
    (lambda x: abs(x[0] + 1j * x[1]) + np.angle(x[0] + 1j * x[1]), [0.0, 0.0], [0, 0]),
    (lambda x: np.arctan2(x[0], x[1]), [0.0, 0.0], [0, 0]),
    (lambda x: norm(x, inf), [2.0, -2.0, 1.0], [0.5, -0.5, 0]),
    (lambda x: np.ptp(x), [1.0, 1.0, 0.0], [0.5, 0.5, -1]),
    (lambda x: np.clip(x[0], x[1], x[2]), [1.0, 1.0, 2.0], [1, 0, 0]),
    (lambda x: np.sign(x) + np.floor(x) + np.round(x + 0.5) + np.heaviside(x, 0.5), [0.0], [0]),
    (lambda x: np.copysign(x[0], x[1]) + x[0] % x[1], [0.0, 1.0], [1, 0]),
    (lambda x: np.maximum.accumulate(x), [1.0, 1.0], [1, 1]),
    (lambda x: np.logaddexp(x[0], x[1]), [-inf, -inf], [0.5, 0.5]),
    (lambda x: x[0] ** x[1], [0.0, 2.0], [0, 0]),
    (lambda x: special.xlogy(x[0], x[1]), [0.0, 1.0], [0, 0]),
    (lambda x: np.arcsinh(x) * 1e200 + np.arctan(x), [1e200], [1]),
    (lambda x: np.arccosh(x) * 1e200, [1e200], [1]),
    (lambda x: np.hypot(x[0], x[1]) + np.arctan2(x[0], x[1]) * 1e200, [3e200, 4e200], [0.6 + 0.16, 0.8 - 0.12]),
    (lambda x: np.arctan2(x[0], x[1]) * 1e-200, [3e-200, 4e-200], [0.16, -0.12]),
    (lambda x: np.sqrt(x), [0.0], [inf]),
    (lambda x: x**0.5 + np.cbrt(x), [0.0], [inf]),
    (lambda x: math.sqrt(x[0]) + float(x[0]) ** 0.5, [0.0], [inf]),
    (lambda x: np.log(x), [0.0], [inf]),
    (lambda x: np.arcsin(x) - math.acos(x[0]), [1.0], [inf]),
    (lambda x: special.entr(x), [0.0], [inf]),
    (lambda x: np.mean(x), [], []),
    (lambda x: np.var(x) + np.std(x) + np.average(x), [], []),
    (lambda x: np.mean(x[:, None] * WEIGHTS, axis=0), [], []),
    (lambda x: np.var(x, ddof=1), [1.0], [nan]),
    (lambda x: np.mean(x[x > 9]), [1.0], [0]),
)


@pytest.mark.parametrize(("function", "point"), SMOOTH)
def test_a_smooth_function_has_its_derivatives(function, point):
    assert_gradient(total(function), np.array(point))


@pytest.mark.parametrize("function", DROPPED)
def test_what_is_dropped_gives_no_nan(function):
    def loss(x):
        return np.sum(function(np.sqrt(x)))

    x = np.array([-1.0, 0.0, 4.0])
    assert_allclose(grad(loss)(x), [0.0, 0.0, 0.25])
    assert_allclose(grad(total(grad(loss)))(x), [0.0, 0.0, -1 / 32])
    assert_allclose(jvp(loss, (x,), (np.ones(3),))[1], 0.25)


@pytest.mark.parametrize(("function", "point", "slopes"), KINKS)
def test_slopes_at_kinks_and_poles(function, point, slopes):
    assert_allclose(grad(total(function))(np.array(point)), slopes, rtol=1e-12)


@pytest.mark.parametrize(
    ("function", "slopes"),
    [
        (lambda x: 5 / (2 + 3 * np.exp(-x)), [0.0, 0.0, 0.0]),
        (lambda x: 1 / np.cosh(x) ** 2 + 1 / np.expm1(abs(x)), [0.0, 0.0, 0.0]),
        (lambda x: (1 + 0.5 * 10.0**x) ** -2 + np.exp(-np.exp(x)), [0.0, 0.0, 0.0]),
        (lambda x: np.log(1 + np.exp(x)), [0.0, 1.0, 1.0]),
        (lambda x: x * np.tanh(np.log1p(np.exp(x))), [0.0, 1.0, 1.0]),
    ],
)
def test_a_curve_that_has_levelled_off(function, slopes):
    x = np.array([-1000.0, 300.0, 1000.0])
    assert_allclose(grad(total(function))(x), slopes, atol=1e-100)
    assert_allclose(grad(total(grad(total(function))))(x), 0.0, atol=1e-100)
    assert_allclose(jvp(function, (x,), (np.ones(3),))[1], slopes, atol=1e-100)
    assert_gradient(total(function), np.array([-0.7, 0.4]))


def test_a_pole_is_not_taken_for_saturation():
    """Both are x / (1 + x) near zero, so a slope of 0 would be wrong."""
    assert np.isnan(grad(lambda x: 1 / (1 / x + np.exp(x)))(np.float64(0.0)))
    assert np.isnan(grad(lambda x: 1 / (1.0 + 1.0 * np.exp(-np.log(x)) + 0.0))(np.float64(0.0)))


def test_the_square_of_a_distance_that_is_written_out():
    def kernel(x):
        return np.exp(-(np.sqrt(np.sum(x**2)) ** 2)) + np.sqrt(x @ x) ** 2 + np.square(np.sqrt(x[0] * x[0] + x[1] ** 2))

    assert_gradient(kernel, np.zeros(2))
    assert jvp(lambda x: norm(x, 3), (np.zeros(2),), (np.ones(2),))[1] == 0.0


def causal_attention(x, temperature):
    scores = np.where(np.tri(3) > 0, np.outer(x, x), -inf)
    return np.sum(special.softmax(scores / temperature, axis=1) * WEIGHTS)


def overwritten_scores(x, sharpness):
    scores = np.outer(x, x)
    scores[np.triu_indices(3, 1)] = -inf
    weights = np.exp(sharpness * scores)
    return np.sum(weights / weights.sum(axis=1, keepdims=True) * WEIGHTS)


def screened_charges(x, length):
    apart = np.abs(x[:, None] - x)
    np.fill_diagonal(apart, inf)
    return np.sum(np.exp(-apart / length) / apart)


def soft_minimum(x, width):
    return -width * special.logsumexp(-np.array([x[0], inf, x[1]]) / width)


@pytest.mark.parametrize("f", [causal_attention, overwritten_scores, screened_charges, soft_minimum])
def test_a_scale_of_elements_that_an_infinity_rules_out(f):
    assert_gradient(f, np.array([0.3, -0.8, 1.1]), 1.2, argnums=(0, 1))


def test_an_infinity_that_reaches_the_result_keeps_its_slope():
    assert grad(lambda w: np.sum(w * np.array([1.0, inf])))(2.0) == inf


def test_a_pole_is_not_taken_for_a_written_infinity():
    """The first element is g / scale, so a slope of 0 would be wrong."""

    def conductance(g, scale):
        return np.sum(1 / (np.where(WEIGHTS < 3, 1 / g, inf) * scale))

    by_g, by_scale = grad(conductance, (0, 1))(np.array([0.0, 2.0, 1.0]), 2.0)
    assert_allclose(by_g, [nan, 0.5, 0.0])
    assert by_scale == pytest.approx(-0.5)
    assert np.isnan(grad(lambda g: grad(conductance, 1)(g, 2.0))(np.array([0.0, 2.0, 1.0]))[0])


def test_a_scale_of_infinite_bounds_that_come_with_the_data():
    def censored(mean, spread, lower, upper):
        return np.sum(np.log(special.ndtr((upper - mean) / spread) - special.ndtr((lower - mean) / spread)))

    def far(mean, spread):
        return censored(mean, spread, np.array([-50.0, 0.0, 0.5]), np.array([0.2, 1.0, 50.0]))

    bounds = np.array([-inf, 0.0, 0.5]), np.array([0.2, 1.0, inf])
    assert_allclose(grad(censored, (0, 1))(0.3, 1.2, *bounds), grad(far, (0, 1))(0.3, 1.2), rtol=1e-12)


def test_a_softplus_has_its_slopes_at_zero_and_at_both_ends(no_runtime_warnings):
    def softplus(z):
        return np.sum(np.logaddexp(0, z))

    assert grad(softplus)(np.array([-np.inf, -800.0, 0.0, 800.0, np.inf])).tolist() == [0, 0, 0.5, 1, 1]
    assert grad(softplus)(np.zeros(2, np.float32)).dtype == np.float32
    assert [grad(grad(softplus))(0.0), grad(grad(grad(grad(softplus))))(0.0)] == pytest.approx([0.25, -0.125])
