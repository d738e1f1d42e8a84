"""SciPy's rules at the edges of their domains, and how they are loaded."""

import subprocess
import sys

import numpy as np
import pytest
from differences import assert_gradient
from numpy.testing import assert_allclose
from scipy import linalg, special, stats
from scipy.stats import multivariate_normal, norm

from tangent_diff import DifferentiationError, check_grads, grad, value_and_grad
from tangent_diff.rules.scipy.stats.distributions import CONTINUOUS

BLOB = stats.multivariate_normal([0.0, 1.0], [[2.0, 0.5], [0.5, 1.0]])
PRIOR = stats.gamma(2.0, scale=1.5)


def test_scipy_is_imported_only_by_the_program(tmp_path):
    script = tmp_path / "program.py"
    script.write_text(
        "import sys\n"
        "import numpy as np\n"
        "from tangent_diff import grad\n"
        "grad(lambda x: np.linalg.det(np.eye(2) * x))(1.0)\n"
        "assert 'scipy' not in sys.modules\n"
        "from scipy import special\n"
        "assert grad(lambda x: special.expit(x))(0.0) == 0.25\n"
        "assert 'scipy.stats' not in sys.modules\n"
    )
    subprocess.run([sys.executable, str(script)], check=True)


def test_a_parameter_with_no_closed_form_is_refused_only_if_it_varies():
    def loss(a, x):
        return np.sum(special.jv(a, x))

    assert_gradient(loss, np.array([1.5, 2.5]), 0.7, argnums=1)
    with pytest.raises(DifferentiationError, match="only in its last argument"):
        grad(loss)(np.array([1.5, 2.5]), 0.7)


@pytest.mark.parametrize(
    "loss",
    [
        lambda v: special.jv(v, 1.5),
        lambda s: special.zeta(s, 1.5),
        lambda s: special.zeta(s),
        lambda n: special.polygamma(n, 1.5),
        lambda df: special.chndtr(0.5, df, 3.0),
    ],
)
def test_no_parameter_is_silently_held_constant(loss):
    with pytest.raises(DifferentiationError):
        grad(loss)(2.0)


@pytest.mark.parametrize("shape", [0.02, 0.7, 30.0, 4000.0])
def test_a_cdf_in_its_shape_far_into_both_tails(shape):
    """The logarithm of the nearer tail is checked, so the slope must be accurate relative to that."""
    chances = np.array([1e-3, 0.3, 0.5])
    lows = special.gammaincinv(shape, chances), special.stdtrit(shape, chances), special.betaincinv(shape, 2.5, chances)
    highs = special.gammainccinv(shape, chances), special.betainccinv(shape, 2.5, chances)

    def loss(factors):
        a = shape * factors
        lower = special.gammainc(a[0], lows[0]) * special.stdtr(a[1], lows[1]) * special.betainc(a[2], 2.5, lows[2])
        return np.sum(np.log(lower * special.gammaincc(a[3], highs[0]) * special.betaincc(a[4], 2.5, highs[1])))

    assert_gradient(loss, np.ones(5), order=2 if shape < 1000 else 1)  # differences magnify the rounding of `betaln`


@pytest.mark.thorough
def test_log_tails_keep_their_digits():
    """Closed forms: the upper tail of beta(a, 1) is 1 - x**a, and that of gamma(1) is exp(-x)."""
    value, slope = value_and_grad(lambda a: stats.beta.logsf(1e-20, a, 1.0))(0.02)
    assert_allclose([value, slope], [np.log1p(-(10**-0.4)), np.log(1e20) / (10**0.4 - 1)], rtol=1e-12)
    assert_allclose(value_and_grad(lambda x: stats.gamma.logcdf(x, 1.0))(60.0)[1], np.exp(-60), rtol=1e-12)
    assert_allclose(value_and_grad(lambda x: stats.gamma.logsf(x, 1.0))(1e-30), [-1e-30, -1.0], rtol=1e-12)


@pytest.mark.thorough
def test_extreme_shapes_against_their_limits():
    """Student's tail is the normal one plus a term in 1 / df, and a gamma's tends to `a * exp1(x)`."""
    assert_allclose(grad(lambda df: stats.t.sf(2.0, df))(1e7), -2.5e-14 * norm.pdf(2.0), rtol=1e-5)
    assert_allclose(grad(grad(lambda df: stats.t.sf(2.0, df)))(1e7), 5e-21 * norm.pdf(2.0), rtol=1e-4)
    assert_allclose(grad(lambda a: special.gammaincc(a, 2e-8))(1e-8), special.exp1(2e-8), rtol=1e-5)


def test_a_shape_at_the_ends_of_the_support_and_at_the_centre():
    assert grad(lambda a: np.sum(special.gammainc(a, [0.0, np.inf]) + special.betainc(a, a, [0.0, 1.0])))(1.5) == 0
    assert_gradient(lambda p: special.stdtr(p[0], p[1]), np.array([3.0, 0.0]))


def test_logsumexp_of_a_row_of_impossible_terms():
    def loss(x):
        rows = np.stack([x, x - np.inf])
        return special.logsumexp(special.logsumexp(rows, axis=1))

    x = np.array([0.3, -1.0])
    assert_allclose(grad(loss)(x), special.softmax(x))


def test_the_far_tails_of_the_normal_distribution():
    assert_allclose(grad(lambda x: np.sum(stats.norm.logcdf(x)))(np.array([-1e4, 50.0])), [1e4 + 1e-4, 0], rtol=1e-12)


def test_a_term_with_weight_zero_has_slope_zero():
    assert grad(lambda p: np.sum(special.xlogy([0.0, 2.0], p)))(np.array([0.0, 0.5])).tolist() == [0, 4]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(each.name, marks=() if each.name in ("beta", "lognorm", "t") else pytest.mark.thorough)
        for each in CONTINUOUS
    ],
)
def test_values_on_and_off_the_support(name):
    def values(t, x, name, shapes, scale):
        each = getattr(stats, name)
        methods = each.pdf, each.logpdf, each.cdf, each.logcdf, each.sf, each.logsf, each.ppf
        return t, [method(x, *shapes, scale=scale) for method in methods]

    x = np.array([-1.0, 0.0, 0.3, 1.0, 2.5, np.nan])
    for shape, scale in (2.5, 1.0), (1.0, 1.0), (-1.0, 1.0), (2.5, -1.0):
        args = 1.0, x, name, (shape - 2, 2.0) if name == "truncnorm" else (shape,) * getattr(stats, name).numargs, scale
        assert_allclose(grad(values, has_aux=True)(*args)[1], values(*args)[1], rtol=1e-12, atol=1e-15)


def test_points_off_the_support_put_no_nan_in_the_gradient():
    assert_gradient(lambda a: np.sum(stats.gamma.pdf(np.array([-1.0, 0.5, 2.0]), a)), 2.5)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: np.sum(norm.logpdf(x, 1.0, x[0])),
        lambda x: np.sum(PRIOR.logpdf(x)),
        lambda x: BLOB.logpdf(x) + multivariate_normal.pdf(x, [0, 1]) + multivariate_normal(x).pdf([0, 1]),
        lambda x: np.sum(stats.norm(x[0], scale=x[1]).cdf(x * x)),
        lambda x: np.sum(stats.norm(0, 2).logpdf(x)) * stats.norm(3, 2).mean(),
    ],
)
def test_distributions_that_are_globals_or_frozen(loss):
    assert_gradient(loss, np.array([0.5, 1.2]))


def test_a_complex_square_root_is_refused():
    with pytest.raises(DifferentiationError, match="complex"):
        grad(lambda a: np.sum(linalg.sqrtm(a)))(np.diag([1.0, -1.0]))


def test_a_refusal_after_a_matrix_exponential_is_reported():
    def loss(a):
        return np.sum(np.frombuffer(linalg.expm(a))) if a[0, 0] > 0 else 0.0

    with pytest.raises(DifferentiationError, match="frombuffer"):
        grad(loss)(np.eye(2))


def test_a_truncated_normal_is_zero_above_its_only_bound():
    slopes = grad(lambda x: np.sum(stats.truncnorm.pdf(x, -np.inf, 0.5)))(np.array([0.25, 1.0]))
    assert_allclose(slopes, [-0.25 * stats.truncnorm.pdf(0.25, -np.inf, 0.5), 0.0])


@pytest.mark.parametrize("function", [special.modfresnelp, special.modfresnelm])
def test_modified_fresnel_integrals_agree_with_differences_on_both_sides(function):
    def f(x):
        first, second = function(x)
        return np.sum(first.real + 2 * first.imag + 3 * second.real + 5 * second.imag)

    check_grads(f, (np.array([-1.7, -0.4, 0.4, 1.7]),), order=2)


def test_procrustes_of_complex_matrices_is_that_of_the_installed_scipy():
    a, b = np.random.default_rng(0).normal(size=(2, 3, 2, 2)) @ [1, 1j]
    assert_gradient(lambda a: linalg.orthogonal_procrustes(a, b)[0].real.sum(), a, order=1)
