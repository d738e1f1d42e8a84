"""With `jit=True`, CuPy arrays go through generated kernels. Their results are held against NumPy's."""

import itertools
import re
import subprocess
import sys
from unittest import mock

import cupy
import numpy as np
import pytest
import workloads
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from tangent_diff import grad, hvp, nn, source, tree, value_and_grad
from tangent_diff.runtime import device, tiers

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")


def normal(*shape, dtype=np.float64):
    return np.random.default_rng([7, *shape]).normal(size=shape).astype(dtype)


def upload(args):
    return [
        dict(zip(x, upload(x.values()), strict=True))
        if isinstance(x, dict)
        else cupy.asarray(x)
        if isinstance(x, np.ndarray)
        else x
        for x in args
    ]


def assert_same(found, wanted, tolerance):
    for got, want in zip(tree.leaves(found), tree.leaves(wanted), strict=True):
        scale = np.abs(want[np.isfinite(want)] if np.ndim(want) else want).max(initial=1e-3)
        assert_allclose(cupy.asnumpy(got), np.asarray(want), rtol=0, atol=tolerance * scale, strict=True)


def check(function, *args, argnums=0, tolerance=1e-12):
    """Returns the compiled derivative, which has at least one kernel."""
    derivative = value_and_grad(function, argnums, jit=True)
    assert_same(derivative(*upload(args)), value_and_grad(function, argnums)(*args), tolerance)
    assert "Kernel(" in source(derivative)
    return derivative


def launches(counters, derivative, *args):
    args = upload(args)
    counters.reset()
    with mock.patch.object(tiers, "_on_device_are_finite", return_value=True):  # the tests of waits count this one
        derivative(*args)
    assert counters.snapshot() == (0, 0, 0)
    return counters.launches


X, TARGET, GAIN = normal(6, 5), normal(6, 5)[::-1].copy(), normal(5)


def chain_of_nn(x, slope, target):
    return np.mean(nn.huber(nn.prelu(x, slope), target))


@pytest.mark.parametrize(("function", "slope"), [(workloads.masked_chain, 0.25), (chain_of_nn, GAIN)])
class TestPreluAndHuber:
    def test_values(self, function, slope):
        check(function, X, slope, TARGET, argnums=(0, 1))

    def test_one_kernel_and_one_for_each_reduced_gradient(self, function, slope, counters):
        assert launches(counters, grad(function, (0, 2), jit=True), X, slope, TARGET) == 1
        assert launches(counters, grad(function, (0, 1), jit=True), X, slope, TARGET) == 2

    def test_the_value_takes_no_further_pass(self, function, slope):
        assert source(value_and_grad(function, (0, 1), jit=True), *upload([X, slope, TARGET])).count("Kernel(") == 1


# {name: (the layer, the most launches for its gradients, forward steps included)}
LAYERS = {
    "softmax": (lambda x, gain: workloads.softmax(x * gain), 6),
    "nn.softmax": (lambda x, gain: nn.softmax(x * gain), 6),
    "nn.log_softmax": (lambda x, gain: nn.log_softmax(x * gain), 6),
    "special.softmax": (lambda x, gain: special.softmax(x * gain, axis=-1), 6),
    "layer_norm": (lambda x, gain: workloads.layer_norm(x, gain, 0.0), 8),
    "nn.layer_norm": (lambda x, gain: nn.layer_norm(x, 5, gain), 8),
    "gelu": (lambda x, gain: workloads.gelu(x + gain), 2),
    "nn.gelu": (lambda x, gain: nn.gelu(x + gain), 2),
    "nn.gelu with tanh": (lambda x, gain: nn.gelu(x + gain, "tanh"), 2),
}


def weighted(layer):
    return lambda x, gain, weights: np.sum(layer(x, gain) * weights)


@pytest.mark.parametrize("name", LAYERS)
def test_layers(name):
    args = (each.astype(np.float32) for each in (X, GAIN, TARGET))
    check(weighted(LAYERS[name][0]), *args, argnums=(0, 1), tolerance=2e-5)


@pytest.mark.parametrize("name", LAYERS)
def test_launches_of_layers(name, counters):
    layer, most = LAYERS[name]
    assert launches(counters, grad(weighted(layer), (0, 1), jit=True), X, GAIN, TARGET) <= most


@pytest.mark.parametrize("name", ["mlp", pytest.param("gmm", marks=pytest.mark.thorough), "transformer"])
def test_workloads(name):
    workload = workloads.WORKLOADS[name]
    args = workload.make_args()
    if name == "transformer":
        args = args[0], args[1][:2, :3], args[2][:2, :3], args[3]
    check(workload.fn, *args, argnums=workload.argnums, tolerance=1e-10 if name == "gmm" else 1e-4)


FORMULAS = """x + y; x - y; x * y; x / y; -x; +x; abs(x); np.sign(x); np.square(x); x**3; x**-2; x**0; x**0.5; x**-0.5;
    x**y; 2.0**x; x**1.7; np.reciprocal(x); np.maximum(x, y); np.minimum(x, 0); np.clip(x, -1, y); np.clip(x, None, 1);
    np.sqrt(x); np.cbrt(x); np.floor(x); np.ceil(x); np.trunc(x); np.rint(x); np.exp(x); np.exp2(x); np.expm1(x);
    np.log(x); np.log1p(x); np.log2(x); np.log10(x); np.sin(x); np.cos(x); np.tan(x); np.arcsin(x); np.arccos(x);
    np.arctan(x); np.sinh(x); np.cosh(x); np.tanh(x); np.arcsinh(x); np.arccosh(x); np.arctanh(x); np.arctan2(x, y);
    np.hypot(x, 2); np.copysign(x, y); np.fabs(x); np.deg2rad(x); np.rad2deg(x); nn.sigmoid(x); nn.logsigmoid(x);
    special.erf(x); special.erfc(x); special.ndtr(x); x < y; x <= 1; x > k; x >= y; x == y; x != x; np.isnan(x);
    np.isinf(x); np.isfinite(x); ~(x > 0); (x > 0) & (y > 0) | (k == 1); (x > 0) ^ (y > 0); np.logical_not(x);
    np.logical_or(x, y > 0); np.where(x > y, -np.inf, np.nan); np.where(x > 0, 1, 2); np.where(k, x, -0.0); x * 1e300;
    k + 1; k * k - k; k**2; abs(k); -k; np.sign(k); np.maximum(k, -1); k / 2; k & 5 | 8; k * x; np.sqrt(k);
    np.where(x > 0, 3000000, 1) * 3000000; (x > 0) * y; x.astype(np.float32); x.astype(bool); k.astype(np.float32);
    x - (y - 1); x / (y * 2); -(-x); x - -1.5; (x < y) == (y < 1); k > 0.5; x % 2; x // y; np.float64(2) * x"""
SPECIAL_VALUES = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -2.75, 30.0, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_formula_gives_what_numpy_gives(dtype, write_module):
    """`np.where` follows each, so that none is alone and left to CuPy."""
    formulas = [each.strip() for each in FORMULAS.split(";")]
    results = ", ".join(f"np.where(keep, {each}, False)" for each in formulas)
    module = write_module(f"""
        import numpy as np
        from scipy import special
        from tangent_diff import nn

        def f(scale, x, y, k, keep):
            return scale, [{results}]
    """)
    x, y = (each.astype(dtype) for each in np.meshgrid(SPECIAL_VALUES, SPECIAL_VALUES))
    args = 1.0, x, y, np.arange(x.size).reshape(x.shape) % 7 - 3, np.ones(x.shape, bool)
    derivative = grad(module.f, has_aux=True, jit=True)
    for formula, got, want in zip(formulas, derivative(*upload(args))[1], module.f(*args)[1], strict=True):
        tolerance = 40 * np.finfo(np.float32 if want.dtype == np.float32 else float).eps
        assert_allclose(cupy.asnumpy(got), want, rtol=tolerance, atol=1e-37, strict=True, err_msg=formula)
    assert re.findall(r"\b(?:cp|special|runtime)\.[a-z]\w*", source(derivative)) == []


def test_names_of_c_and_cupy(write_module):
    names = "x i n float double a b in0 out0 _ind _k NULL M_PI REDUCE sign expf exp term fused linux T x_ x__ größe θ"
    steps = [f"{name} = np.sign(x) * np.exp(-{last} * {last})" for last, name in itertools.pairwise(names.split())]
    module = write_module(
        "import numpy as np\ndef f(x, int, this):\n    "
        + "\n    ".join(steps)
        + "\n    return np.sum(np.sum(θ * int * this, axis=1) ** 2)"
    )
    assert "double double_ = " in source(check(module.f, X, TARGET, GAIN, argnums=(0, 1, 2)))


@pytest.mark.parametrize("axes", [None, 0, 1, 2, (0, 1), (0, 2), (1, 2)])
def test_sums(axes, monkeypatch):
    monkeypatch.setattr(device, "_THREADS", 40)  # so that a thread takes several rows, and some one more than others

    def f(x, w):
        return np.sum(np.sin(np.sum(np.tanh(x * w), axes, keepdims=axes == 0))) + np.sum(x > w)

    derivative = check(f, normal(7, 3, 4), normal(3, 1), argnums=(0, 1))
    for x in (normal(4, 3, 14).T[::2], normal(0, 3, 4), normal(2, 3, 0)):
        args = x, normal(3, 1)
        assert_same(derivative(cupy.asarray(x.T).T, cupy.asarray(args[1])), value_and_grad(f, (0, 1))(*args), 1e-12)


def test_results_keep_their_own_shapes():
    """`shared` has length 1 only at run time, and so broadcasts to two lengths."""

    def f(x, y, z):
        shared = np.exp(z[1:]) * 2
        return np.sum(np.sin(x * shared)) * np.sum(np.cos(y * shared)) + np.sum(shared)

    check(f, normal(3), normal(4), normal(2), argnums=(0, 1, 2))


def test_lengths_that_do_not_fit_raise():
    derivative = check(workloads.masked_chain, GAIN, 0.25, GAIN + 1)
    with pytest.raises(ValueError, match="broadcast"):
        derivative(*upload([GAIN, 0.25, normal(4)]))


def test_a_value_is_not_computed_again_from_an_array_that_was_written():
    def f(x, w):
        y = x * 2
        before = np.tanh(y + 1) @ w
        y[0] = 5.0
        return np.sum(np.sin(before) * 3) + np.sum(np.sin(y) * y)

    check(f, X, GAIN, argnums=(0, 1))


def test_loops_branches_and_scalars_that_start_on_the_host():
    def f(x, w):
        level = 0
        for k in range(3):
            x = np.tanh(x * w + level) * 0.5 + x
            if k != 1:
                level = level * 0.5 + np.mean(x * x) / 3
        return level * 2 + 1

    text = source(check(f, X.astype(np.float32), GAIN.astype(np.float32), argnums=(0, 1), tolerance=1e-5))
    assert "cp.tanh" not in text


def test_a_kernel_takes_no_more_arguments_than_cuda_allows(write_module):
    names = [f"x{k}" for k in range(40)]
    module = write_module(f"def f(w, {', '.join(names)}):\n    return ((w + {' + '.join(names)}) ** 2).sum()")
    text = source(check(module.f, *(X + k for k in range(41))))
    assert max(kernel.partition('"""')[0].count("float64") for kernel in text.split("Kernel(")[1:]) <= 32


def test_rounding_is_that_of_separate_steps():
    def f(scale, x, y):
        return scale, np.sqrt(x * x - y * y)

    assert_array_equal(cupy.asnumpy(grad(f, has_aux=True, jit=True)(1.0, *upload([X, X]))[1]), 0)


def test_softmax_of_lanes_that_are_masked_or_empty():
    derivative, x = check(weighted(LAYERS["nn.softmax"][0]), X, GAIN**2, TARGET), X.copy()
    x[0], x[1, 2] = -np.inf, -np.inf
    for args in ((x, GAIN**2, TARGET), (X[:, :0], GAIN[:0], X[:, :0])):
        assert_same(derivative(*upload(args)), value_and_grad(weighted(LAYERS["nn.softmax"][0]))(*args), 1e-12)


def test_second_order():
    def f(x):
        return np.sum(nn.gelu(nn.layer_norm(x, 5)) * nn.softmax(x, 0))

    assert_same(hvp(f, jit=True)(*upload([X, TARGET])), hvp(f)(X, TARGET), 1e-12)


def test_llvmlite_is_not_needed(tmp_path):
    (tmp_path / "run.py").write_text(
        f"import sys\nsys.path[:0], sys.modules['llvmlite'] = {sys.path!r}, None\nimport cupy, tangent_diff\n"
        "def f(x):\n    return (x * x * x).sum()\n"
        "assert tangent_diff.grad(f, jit=True)(cupy.ones(2)).tolist() == [3, 3]\n"
    )
    subprocess.run([sys.executable, tmp_path / "run.py"], check=True)
