"""Walks the rule table, and checks every rule on its samples.

By default, each rule has its value and types checked on its first sample, and its gradient too unless it is one of many
that are made alike. Those of the core have their second order, forward mode, float32, batches, sparse matrices,
views and complex arguments checked as well. The rest is `thorough`.
"""

import contextlib
import copy
import functools
import math
import re
import warnings
import zlib

import numpy as np
import pytest
from catalogue import CONSTANT
from differences import assert_gradient
from numpy.testing import assert_allclose
from observed import observe

from tangent_diff import DifferentiationError, grad, hessian, jacobian, jvp, value_and_grad, vmap
from tangent_diff.driver.cache import variants
from tangent_diff.ir.nodes import variables
from tangent_diff.ir.primitive import Aliasing, Effect, Primitive, RuleKind
from tangent_diff.ir.types import Kind, Length
from tangent_diff.rules.table import RULES, SAMPLES

# Their rounding is coarser than any step of differences, so they have a test of their own.
NARROWING = (np.float16, np.float32, np.complex64)
# The type of their result depends on values, or they work through objects that the compiler does not look into.
UNTYPED = """real_if_close poly groupby eig eigvals roots polyroots scimath poly1d vectorize series ABCPolyBase
    Polynomial Chebyshev Legendre Hermite HermiteE Laguerre multivariate_normal_frozen interpolate Slerp
    _scimath_impl batched""".split()
# These take complex arguments, but may refuse their derivatives.
REAL_ONLY = """special stats spatial ndimage interpolate random nn histogram histogram2d histogramdd
    vectorize correlate2d eig_banded solve_sylvester solve_continuous_are solve_discrete_are""".split()
# Their rules are a sample of each kind, small enough to check in every way by default.
CORE = """add multiply divide power sqrt exp log tanh absolute maximum where clip sum mean max prod var cumsum cumprod
    reshape transpose broadcast_to concatenate take pad sort diag matmul einsum convolve interp linalg.solve linalg.inv
    linalg.det linalg.slogdet linalg.cholesky linalg.eigh linalg.svd linalg.qr linalg.pinv linalg.norm fft.fft fft.rfft
    fft.irfft"""
CORE = {functools.reduce(getattr, name.split("."), np) for name in CORE.split()}


def label(function):
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc) or type(owner).__module__.startswith("scipy.stats"):
        return f"{label(owner)}.{function.__name__}"
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None) or type(function).__name__
    module = getattr(function, "__module__", None) or ("numpy" if hasattr(np, name) else "scipy.special")
    return f"{module.lstrip('_').removeprefix('tangent_diff.')}.{name}"


def is_among(sample, names):
    """Whether the sample is of a function whose label has one of these names as a part."""
    functions = [function for function in RULES if any(each is sample for each in SAMPLES.get(function, ()))]
    return any(name in label(function).split(".") for function in functions for name in names)


def takes_only_integers(function):
    rule = RULES[function]
    ufunc = getattr(np, rule.name, None) if isinstance(rule, Primitive) else None
    return isinstance(ufunc, np.ufunc) and not any(loop.startswith("d") for loop in ufunc.types)


def samples(by_default, keep=lambda function, sample: not takes_only_integers(function)):
    """Each sample once, though several names of a function share it. A rule's further samples are `thorough`."""
    found = {}
    for function in RULES:
        for k, sample in enumerate(SAMPLES.get(function, ())):
            if sample not in found and keep(function, sample):
                marks = () if k == 0 and by_default(function) else pytest.mark.thorough
                found[sample] = pytest.param(sample, id=f"{label(function)}-{k}", marks=marks)
    return pytest.mark.parametrize("sample", found.values())


each_rule, each_of_the_core = samples(lambda function: True), samples(CORE.__contains__)


@pytest.fixture(autouse=True)
def compile_afresh():
    """The losses below share their code, so one sample could otherwise run what was compiled for another."""
    variants.cache_clear()


def draw(sample, dtype=np.float64, seed=0):
    """The sample's arguments. They are exact in float32, so that both precisions see one point."""
    rng = np.random.default_rng(zlib.crc32(repr(sample.inputs).encode()) + seed)
    arrays = [rng.uniform(each.low, each.high, each.shape).astype(np.float32).astype(dtype) for each in sample.inputs]
    return tuple(x if x.ndim else float(x) if dtype == np.float64 else x[()] for x in arrays)


def pieces(result):
    return result if isinstance(result, (tuple, list)) else (result,)


def score(result):
    """One number that tells the elements of a result apart, and whose slope depends on their values."""
    total = 0.0
    for k, piece in enumerate(pieces(result)):
        values = np.asarray(piece) * 1.0
        phases = np.arange(values.size).reshape(values.shape) + k
        if values.dtype.kind == "c":
            values = np.real(values * (1.0 + 0.5j))
        total = total + np.sum(np.sin(0.5 * values + phases))
    return total


def loss_of(call):
    def loss(*args):
        return score(call(*args))

    return loss


def every(args):
    return tuple(range(len(args)))


def test_every_differentiable_rule_has_samples():
    missing = [
        label(function)
        for function, rule in RULES.items()
        if not SAMPLES.get(function)
        and function not in {*CONSTANT, *NARROWING}
        and getattr(rule, "derivative", None) not in (RuleKind.ZERO, RuleKind.REFUSED)
    ]
    assert missing == []


@each_rule
def test_value_and_types(sample):
    assert_claims_hold(sample, draw(sample))


@each_of_the_core
def test_gradient(sample):
    args = draw(sample)
    assert_gradient(loss_of(sample.call), *args, argnums=every(args), order=1)


@each_of_the_core
def test_other_derivatives(sample):
    """Second order against differences, then forward mode and float32 against the gradient."""
    loss, wide, narrow = loss_of(sample.call), draw(sample), draw(sample, np.float32)
    assert_gradient(loss, *wide, argnums=every(wide))

    def derivative(*args):
        return value_and_grad(loss, every(wide))(*args)[1]  # as assert_gradient has compiled it

    slope = sum(np.sum(gradient * x) for gradient, x in zip(derivative(*draw(sample)), wide, strict=True))
    assert_allclose(jvp(loss, draw(sample), wide)[1], slope, rtol=1e-9, atol=1e-10)
    # NumPy's float32 has no __trunc__, and in it SciPy's Mathieu functions are NaN.
    if sample.call is math.trunc or is_among(sample, ("mathieu_cem", "mathieu_sem")):
        return
    for got, wanted in zip(derivative(*narrow), derivative(*wide), strict=True):
        assert np.asarray(got).dtype == np.float32
        assert_allclose(got, wanted, rtol=0, atol=2e-4 * max(1.0, np.abs(wanted).max()))
    assert_claims_hold(sample, draw(sample, np.float32))


@each_of_the_core
def test_batches(sample):
    """Against a loop: with all arguments mapped, and with the first or the last alone."""
    count, loss = len(sample.inputs), loss_of(sample.call)

    def arguments(axes):
        columns = zip(*(draw(sample, seed=seed) for seed in range(3)), strict=True)
        return [np.array(each) if axis == 0 else each[0] for each, axis in zip(columns, axes, strict=True)]

    def looped(function, axes):
        args = arguments(axes)
        calls = [function(*(x[k] if axis == 0 else x for x, axis in zip(args, axes, strict=True))) for k in range(3)]
        return list(zip(*map(pieces, calls), strict=True))

    for axes in dict.fromkeys([(0,) * count, (0,) + (None,) * (count - 1), (None,) * (count - 1) + (0,)]):
        wanted = looped(sample.call, axes)
        if any(len({np.shape(part) for part in column}) > 1 for column in wanted):
            with pytest.raises(ValueError):  # the results cannot be stacked
                vmap(sample.call, axes)(*arguments(axes))
            continue
        for got, column in zip(pieces(vmap(sample.call, axes)(*arguments(axes))), wanted, strict=True):
            assert_allclose(got, np.array(column), rtol=1e-9, atol=1e-10, strict=True)
    gradient, axes = grad(loss, every(sample.inputs)), (0,) * count
    for got, column in zip(vmap(gradient)(*arguments(axes)), looped(gradient, axes), strict=True):
        assert_allclose(got, column, rtol=1e-9, atol=1e-10)


def flattened(call):
    def vector(*args):
        parts = [np.ravel(np.asarray(piece) * 1.0) for piece in pieces(call(*args))]
        whole = np.concatenate(parts)
        return np.concatenate([whole.real, whole.imag]) if whole.dtype.kind == "c" else whole

    return vector


@each_of_the_core
def test_sparse_derivatives(sample):
    """They equal the dense ones. The second point would show a pattern that was read off the values of the first."""
    vector, loss, count = flattened(sample.call), loss_of(sample.call), every(sample.inputs)
    for seed in (0, 1):
        sparse, dense = (jacobian(vector, count, sparse=each)(*draw(sample, seed=seed)) for each in (True, False))
        for got, wanted in zip(sparse, dense, strict=True):
            assert_allclose(got.toarray(), np.reshape(wanted, got.shape), rtol=1e-9, atol=1e-10)
    got, wanted = (hessian(loss, sparse=each)(*draw(sample)) for each in (True, False))
    assert_allclose(got.toarray(), np.reshape(wanted, got.shape), rtol=1e-9, atol=1e-10)


@samples(lambda function: False, lambda function, sample: "linalg" in label(function))
def test_a_cotangent_may_be_nan(sample):
    """That is how a refusal further on travels back."""
    loss = loss_of(sample.call)
    gradient = grad(lambda *args: np.nan * loss(*args))(*draw(sample))
    assert np.isnan(gradient).any()


def complex_arguments(sample):
    """The sample's arguments with all of them complex, and with each alone, as far as the function takes those."""
    if is_among(sample, ("as_slot", "from_slot")):  # they pass a complex cotangent off as a float, on purpose
        return []
    rng, found = np.random.default_rng(0), []
    moved = [x + 1j * rng.uniform(0.05, 0.3, np.shape(x) or None) for x in draw(sample)]
    choices = {every(moved), *((k,) for k in every(moved))}
    for chosen in sorted(choices):
        args = tuple(moved[k] if k in chosen else x for k, x in enumerate(draw(sample)))
        with warnings.catch_warnings(), contextlib.suppress(Exception):
            warnings.simplefilter("error")
            if np.isfinite(score(sample.call(*copy.deepcopy(args)))):
                found.append(args)
    return found


@each_of_the_core
def test_complex_arguments(sample):
    """A rule is right for them, or it is among those that refuse them."""
    for args in complex_arguments(sample) or pytest.skip("the function takes only real arguments"):
        try:
            order = 2 if all(map(np.iscomplexobj, args)) and is_among(sample, ("linalg", "fft")) else 1
            assert_gradient(loss_of(sample.call), *args, argnums=every(args), order=order)
        except DifferentiationError as refusal:
            if not (is_among(sample, REAL_ONLY) or re.search("complete the basis|of a pencil", str(refusal))):
                raise
        else:
            assert_claims_hold(sample, copy.deepcopy(args))


@pytest.mark.parametrize("cast", NARROWING)
def test_a_narrowing_cast_has_slope_one(cast):
    value, gradient = value_and_grad(lambda x: np.sum(cast(x) * 3).real)(np.array([0.1, 0.7]))
    assert value.dtype == cast(0).real.dtype
    assert (gradient.dtype, gradient.tolist()) == (np.float64, [3.0, 3.0])


def assert_types_hold(values):
    lengths = {}
    for var, value in values.items():
        claimed = var.type
        assert np.ndim(value) == claimed.ndim, claimed
        if claimed.kind is Kind.ARRAY:
            assert isinstance(value, np.ndarray), claimed
        if claimed.kind is Kind.PYTHON:
            assert not isinstance(value, (np.ndarray, np.generic)), claimed
        if isinstance(value, (np.ndarray, np.generic)):
            assert value.dtype == claimed.dtype, claimed
        else:  # a Python scalar may stand in for any NumPy scalar that it does not promote
            assert np.result_type(value, claimed.dtype) == claimed.dtype, claimed
        pairs = list(zip(claimed.shape, np.shape(value), strict=True))
        for dim, length in pairs if claimed.length is None else [*pairs, (claimed.length, value)]:
            if isinstance(dim, Length):
                assert lengths.setdefault(dim, length) == length, f"{dim} stands for two lengths"
                assert dim.maybe_one or length != 1, claimed
            else:
                assert dim == length, claimed


def assert_fresh_results_are_fresh(operations, values):
    for op in operations:
        if op.primitive.aliasing is Aliasing.FRESH and op.primitive.effect is Effect.PURE:
            operands = [values[var] for var in variables(op.args) if var in values]
            for made in (values[var] for var in op.results if var in values):
                assert not any(np.shares_memory(made, operand) for operand in operands), f"{op.primitive} gave a view"


def assert_claims_hold(sample, args):
    """What the compiler infers of the call is true of the code that it emits, and of the call itself."""
    call = sample.call
    wanted = call(*(np.copy(x) if np.ndim(x) else x for x in args))
    operations, values, result = observe(lambda *given: call(*given), *args)
    assert_types_hold(values)
    assert_fresh_results_are_fresh(operations, values)
    if isinstance(wanted, (list, tuple)) or (result not in values and is_among(sample, UNTYPED)):
        return
    assert result in values, f"the result's type is left to run time: {result.type}"
    assert (result.type.dtype, result.type.ndim) == (np.asarray(wanted).dtype, np.ndim(wanted))
    rounding = 64 * np.finfo(np.result_type(*args, np.float32)).eps
    assert_allclose(values[result], wanted, rtol=rounding, atol=rounding)


@samples(lambda function: True, lambda function, sample: takes_only_integers(function))
def test_inferred_types_and_aliasing_of_integer_rules(sample):
    assert_claims_hold(sample, tuple(np.abs(2 * x).astype(int) + 1 for x in draw(sample)))


@each_of_the_core
def test_a_later_write_to_an_argument_reaches_the_result_only_if_it_is_a_view(sample):
    call = sample.call

    def loss(*args):
        result = call(*args)
        for x in args:
            if np.ndim(x):
                x *= x
        return score(result)

    for layout in "CF":
        args = tuple(np.array(x, order=layout) if np.ndim(x) else x for x in draw(sample))
        assert_gradient(loss, *args, argnums=every(args), order=1)
