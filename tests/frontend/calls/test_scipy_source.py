"""Functions of SciPy that have no rule are differentiated through their source, or refused by their own name."""

import inspect

import numpy as np
import pytest
import scipy
from differences import assert_gradient
from numpy.testing import assert_allclose
from scipy import constants, integrate, linalg, ndimage, optimize, signal, spatial, stats

from tangent_diff import DifferentiationError, grad, jvp, source, value_and_grad

X, Y = np.random.default_rng(1).uniform(0.3, 1.9, (2, 12))
GAPPY = np.where(np.arange(12) == 3, np.nan, Y)
DENSITY = stats.gaussian_kde(Y)
thorough = pytest.mark.thorough
recent = pytest.mark.skipif(np.lib.NumpyVersion(scipy.__version__) < "1.16.0", reason="its source was rewritten")


def unpacked(x):
    r, p = stats.pearsonr(x, Y)
    return r + 2 * p


QUICK = {
    "rosen": lambda x: optimize.rosen(x),
    "fixed_quad": lambda x: integrate.fixed_quad(lambda t: np.exp(-x[0] * t * t), x[1], x[2], n=7)[0],
    "butter": lambda x: signal.lfilter(*signal.butter(2, x[0] / 3), Y),
    "pearsonr": unpacked,
    "welch": lambda x: signal.welch(x, x[0], nperseg=4),
}
PROGRAMS = {
    "rosen_der": lambda x: optimize.rosen_der(x),
    "romb": lambda x: integrate.romb(x[:9], x[9]),
    "cumulative_simpson": lambda x: integrate.cumulative_simpson(Y, x=np.cumsum(x)),
    "cheby1": lambda x: signal.cheby1(3, x[1], x[0] / 3, "high"),
    "iircomb": lambda x: signal.iircomb(0.25, 20 + x[0], fs=2.0),
    "firwin": lambda x: signal.firwin(7, x[0] / 3),
    "freqz": lambda x: signal.freqz(x[:3], x[3:6], 8),
    "chirp": lambda x: signal.chirp(Y, x[0], 2.0, x[1] + 3, "logarithmic"),
    "savgol_filter": lambda x: signal.savgol_filter(x, 5, 2, deriv=1, delta=x[0]),
    "resample": lambda x: signal.resample(x, 7),
    "periodogram": lambda x: signal.periodogram(x.reshape(3, 4), axis=0, window="hann"),
    "coherence": lambda x: signal.coherence(x, Y, nperseg=4),
    "csd": lambda x: signal.csd(x + 1j * Y, x[:10], nperseg=5, nfft=8, scaling="spectrum", return_onesided=False),
    "stft": lambda x: signal.stft(x, nperseg=4)[2],
    "sosfiltfilt": lambda x: signal.sosfiltfilt(np.array([[0.1, 0.2, 0.1, 1.0, -0.7, 0.3]]), x),
    "kaiser": lambda x: signal.get_window(("kaiser", x[0]), 7),
    "linregress": lambda x: (*stats.linregress(x, Y), stats.linregress(Y, x).intercept_stderr),
    "describe": lambda x: stats.describe(x)[1:],
    "ttest_ind": lambda x: stats.ttest_ind(x, Y).pvalue,
    "ttest_rel_omit": lambda x: stats.ttest_rel(x, GAPPY, nan_policy="omit").statistic,
    "f_oneway": lambda x: stats.f_oneway(x, Y).statistic,
    "jarque_bera": lambda x: stats.jarque_bera(x)[0],
    "circvar": lambda x: stats.circvar(x.reshape(3, 4), axis=1, keepdims=True),
    "trim_mean": lambda x: stats.trim_mean(x, 0.2),
    "spearmanr": lambda x: x * stats.spearmanr(x, Y).correlation,
    "wasserstein_distance": lambda x: stats.wasserstein_distance(x, Y, x),
    "yeojohnson_at_0": lambda x: stats.yeojohnson(Y - 1, x[0] - X[0]),
    "yeojohnson_at_2": lambda x: stats.yeojohnson(Y - 1, x[0] - X[0] + 2),
    "kde": lambda x: stats.gaussian_kde(x.reshape(2, 6), x[0], Y[:6]).logpdf(Y.reshape(2, 6)),
    "kde_made_before": lambda x: DENSITY(x),
    "procrustes": lambda x: spatial.procrustes(x.reshape(4, 3), Y.reshape(4, 3)),
    "distance_matrix": lambda x: spatial.distance_matrix(x.reshape(4, 3), Y.reshape(4, 3)),
    "center_of_mass": lambda x: ndimage.center_of_mass(x.reshape(3, 4)),
    "convert_temperature": lambda x: constants.convert_temperature(x * x, "C", "F"),
}


def total(result):
    if type(result) is tuple:
        return sum([(k + 1) * total(part) for k, part in enumerate(result)])
    flat = np.ravel(result)
    return np.sum(np.cos(np.arange(flat.size)) * (flat.real + 0.7 * flat.imag))


@pytest.mark.parametrize(
    "program",
    [pytest.param(f, id=name, marks=[] if name in QUICK else thorough) for name, f in (QUICK | PROGRAMS).items()],
)
@pytest.mark.filterwarnings("ignore:.*keeps changing")
def test_both_modes_and_second_order(program):
    def f(x):
        return total(program(x))

    assert_gradient(f, X)
    assert_allclose(jvp(f, (X,), (Y,))[1], grad(f)(X) @ Y)


@thorough
def test_sections_of_a_filter():
    assert_gradient(lambda x: total(signal.butter(2, x / 3, output="sos")), 1.1, order=1)


@recent
@pytest.mark.parametrize("name", QUICK)
def test_no_type_is_lost(name):
    program = QUICK[name]
    assert "runtime.forward" not in source(grad(lambda x: total(program(x))), X)


@recent
@thorough
def test_the_other_name_of_a_correlation():
    assert_gradient(lambda x: stats.pearsonr(x, Y).correlation, X)


def test_a_call_on_constants_runs_as_written():
    assert "rosen(" in source(grad(lambda x: x * optimize.rosen(Y)), 1.0)
    assert grad(lambda x: x * stats.linregress(X, Y).intercept_stderr)(1.0) == stats.linregress(X, Y).intercept_stderr


@pytest.mark.parametrize(
    ("name", "f"),
    [
        ("integrate.nquad", lambda x: integrate.nquad(np.sin, [(0, x[0])])[0]),
        ("optimize.broyden1", lambda x: optimize.broyden1(lambda t: t * t - x[0], [1.0])[0]),
        ("stats.sigmaclip", lambda x: stats.sigmaclip(x)[1]),
        ("ndimage.zoom", lambda x: np.sum(ndimage.zoom(x, 1.5))),
        pytest.param("linalg.signm", lambda x: np.sum(linalg.signm(x[:4].reshape(2, 2))), marks=thorough),
        pytest.param("signal.residue", lambda x: np.sum(signal.residue(x[:2], x[2:5])[0].real), marks=thorough),
        pytest.param("signal.upfirdn", lambda x: np.sum(signal.upfirdn(x[:3], x, 2)), marks=thorough),
        # At these points the source takes a shortcut that has the right value, but not the right slope.
        ("signal.chirp", lambda x: np.sum(signal.chirp(Y, x[0], 2.0, X[0], "logarithmic"))),
        pytest.param("stats.pmean", lambda x: stats.pmean(Y, x[0] - X[0]), marks=[thorough, recent]),
        pytest.param("signal.tf2ss", lambda x: np.sum(signal.tf2ss(x[:2] - X[0], Y[:3])[2]), marks=thorough),
    ],
)
@pytest.mark.filterwarnings("ignore::scipy.signal.BadCoefficients")
def test_a_refusal_names_the_function_and_shows_the_line(name, f):
    with pytest.raises(DifferentiationError) as refusal:
        grad(f)(X)
    assert str(refusal.value).startswith(f"no derivative is known for scipy.{name}")
    assert f'"{__file__}", line {inspect.getsourcelines(f)[1]}' in str(refusal.value)


def test_a_refusal_in_a_callback_is_the_callbacks():
    with pytest.raises(DifferentiationError, match="^no derivative is known for numpy.frombuffer"):
        grad(lambda x: integrate.fixed_quad(lambda t: np.frombuffer(x * t), 0, 1)[0])(2.0)


@thorough
def test_a_result_that_needs_no_derivative_is_scipys_own():
    def f(x):
        return np.sum(x * x), (stats.pearsonr(x, Y), stats.linregress(x, Y), ndimage.zoom(x, 1.5))

    (_, (correlation, line, zoomed)), gradient = value_and_grad(f, has_aux=True)(X)
    assert_allclose(gradient, 2 * X)
    assert type(correlation) is type(stats.pearsonr(X, Y))
    assert_allclose(correlation.confidence_interval(), stats.pearsonr(X, Y).confidence_interval())
    assert_allclose(line.intercept_stderr, stats.linregress(X, Y).intercept_stderr)
    assert_allclose(zoomed, ndimage.zoom(X, 1.5))


@thorough
@recent
def test_a_nan_in_a_sample_spreads_as_in_scipy():
    def f(x, policy):
        return stats.trim_mean(x * GAPPY, 0.2, nan_policy=policy)

    assert np.isnan(value_and_grad(f)(X, "propagate")[0])
    with pytest.raises(ValueError, match="contains nan"):
        grad(f)(X, "raise")


def test_a_dataclass_of_scipy_stats():
    cls = type(stats.alexandergovern(X, Y))
    assert grad(lambda x: cls(x * x, x).statistic)(3.0) == 6.0


def test_a_number_in_an_object_of_scipy_stats_is_no_constant():
    with pytest.raises(DifferentiationError, match="CramerVonMisesResult"):
        grad(lambda x: type(stats.cramervonmises(Y, "norm"))(x * x, x).statistic)(3.0)


@thorough
def test_the_attributes_of_a_result_that_exists_at_run_time():
    def stored(result):
        return {int(result[0] > 9): result}.popitem()[1]

    assert_gradient(lambda x: stored(stats.linregress(x, Y)).intercept_stderr, X)
    location = grad(lambda x: stats.ks_2samp(x[0], x[1]).statistic_location)
    for _ in range(3):  # later calls know the types
        assert_allclose(location(np.array([X, Y])), np.array([X, Y]) == stats.ks_2samp(X, Y).statistic_location)
    line, rank = stats.linregress(X, Y), stats.spearmanr(X, Y)
    assert grad(lambda x: x * line.intercept_stderr * rank.correlation)(1.0) == line.intercept_stderr * rank.correlation
    with pytest.raises(DifferentiationError, match="no derivative is known"):
        grad(lambda x: stored(stats.pearsonr(x, Y)).correlation)(X)


def test_a_scalar_where_gives_a_new_float():
    def f(x, n):
        kept = np.asarray(x)
        chosen = np.where(x > 0, kept, 0.0)[()]
        chosen *= 3.0
        return kept * chosen * np.sum(np.ravel(np.where(x < 0, x, n)))

    assert value_and_grad(f)(2.0, np.int64(1)) == (12.0, 12.0)
    assert_gradient(lambda x: total(stats.describe(x)[:4]), X, order=1)
