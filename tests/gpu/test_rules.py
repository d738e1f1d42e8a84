"""Rules, ways to call them and whole programs give on CuPy arrays what they give on NumPy's."""

import contextlib
import importlib.util
import re
from pathlib import Path

import cupy
import forms
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tangent_diff
from tangent_diff import value_and_grad
from tangent_diff.driver.cache import variants

TESTS = Path(__file__).parent.parent
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")


def load(path):
    spec = importlib.util.spec_from_file_location(f"for_the_device_{Path(path).stem}", TESTS / path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


table, written, conformance = map(load, ["rules/test_table.py", "rules/test_forms.py", "conformance/run.py"])


def assert_parity(loss, args):
    variants.cache_clear()
    wanted = value_and_grad(loss, table.every(args))(*(np.copy(x) if np.ndim(x) else x for x in args))
    for jit in (False, True):
        on_device = [cupy.asarray(x) if np.ndim(x) else x for x in args]
        value, gradients = value_and_grad(loss, table.every(args), jit=jit)(*on_device)
        assert all(isinstance(got, cupy.ndarray) for got, x in zip(gradients, args, strict=True) if np.ndim(x))
        for got, want in zip((value, *gradients), (wanted[0], *wanted[1]), strict=True):
            assert_allclose(cupy.asnumpy(got), np.asarray(want), rtol=1e-8, atol=1e-9, strict=True)


# Objects of NumPy and SciPy cannot hold device arrays.
REFUSED = """sparse _sparse sparse_cotangents interpolate poly1d ABCPolyBase series as_strided
    Polynomial Chebyshev Legendre Hermite HermiteE Laguerre _interpolation Rotation Slerp""".split()


def refusal_allowed(is_allowed):
    return contextlib.suppress(*[tangent_diff.DifferentiationError] * bool(is_allowed))


def has_arrays(function, sample):
    return not table.takes_only_integers(function) and any(each.shape for each in sample.inputs)


@table.samples(lambda function: False, has_arrays)
def test_sample(sample):
    with refusal_allowed(table.is_among(sample, REFUSED)):
        assert_parity(table.loss_of(sample.call), table.draw(sample))


@pytest.mark.thorough
@pytest.mark.parametrize("line", [line for line in written.LINES if any(map(np.ndim, forms.arguments(line)))])
def test_form(line, write_module):
    with refusal_allowed(
        re.search(r"poly1d|POLYNOMIAL|SERIES|P\.[A-Z]|\bip\.|einsum_path|as_strided|\bobject\b", line)
    ):
        assert_parity(written.loaded(line, write_module).loss, forms.arguments(line))


ONCE_WRONG = {"programs.adaptive_ode", "programs.truss_compliance", "mutation.slice_write_broadcasts"}
# These hand device arrays to code that runs only on the host: {what the refusal says: the programs}.
ON_THE_HOST = {
    "a sparse matrix of SciPy cannot hold CuPy arrays": """personalised_pagerank emission_tomography
        topology_optimisation energy_balance through_cg through_eigsh darcy_with_cg""",
    "this call does not take CuPy arrays": """minus_a_series logpdf_of_a_series frame_times_vector minus_a_masked_array
        hierarchical_with_series pairs_from_a_tree lennard_jones_with_a_tree scipy_function_written_in_python
        pumping_test through_solve_ivp through_odeint through_fixed_quad through_fsolve through_minimize epidemic_fit
        range_until_landing growth_steady_state""",
    "it takes no CuPy arrays": "through_quad through_brentq",
    "Numba compiles it for the host": "calls_njit",
    "it takes arrays on the host: use sliding_window_view": "im2col_by_strides",
}
REFUSALS = {name: message for message, names in ON_THE_HOST.items() for name in names.split()}


class WithKernels:
    """The package, as the conformance checks use it."""

    DifferentiationError = tangent_diff.DifferentiationError

    @staticmethod
    def grad(function, argnums):
        plain, compiled = (tangent_diff.grad(function, argnums, jit=jit) for jit in (False, True))
        return lambda *args: (
            compiled if conformance.leaves(args, keep=lambda x: isinstance(x, cupy.ndarray)) else plain
        )(*args)


@pytest.mark.parametrize(
    ("case", "tool"),
    [
        pytest.param(case, tool, id=name, marks=() if name in ONCE_WRONG else pytest.mark.thorough)
        for path in sorted(TESTS.glob("conformance/cases/*.py"))
        for case in conformance.load(path)
        for tool, suffix in ((tangent_diff, ""), (WithKernels, "-jit"))
        if case.expect is None and not case.refuse and (name := conformance.label(path, case) + suffix)
    ],
)
def test_program(case, tool, monkeypatch):
    monkeypatch.setattr(conformance, "SECONDS_PER_CHECK", 300)
    verdict, detail = conformance.judge(tool, case, conformance.check_cupy)
    refusal = REFUSALS.get(case.fn.__name__)
    assert verdict == ("refused" if refusal else "ok"), detail
    if refusal:
        assert refusal in detail
        assert f'File "{case.fn.__code__.co_filename}", line' in detail
