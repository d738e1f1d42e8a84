"""`vmap` means a loop: each program here is compared with one, alone and under derivatives."""

import collections
import dataclasses
import math
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import tangent_diff
from tangent_diff import DifferentiationError, grad, hessian, jacobian, jvp, on_grad, source, vmap
from tangent_diff.driver.cache import variants
from tangent_diff.driver.modes import blocks

RNG = np.random.default_rng(0)
XS, W = RNG.normal(size=(12, 4)), RNG.normal(size=(4, 4))
TABLE = np.linspace(0.0, 1.0, 9) ** 2


def dense(w, x):
    return np.tanh(w @ x + x @ w).sum()


def cheap_branch(w, x):
    return x[0] * w[0, 0] if x[0] > 0 else -2 * x[1]


def side_that_would_raise(w, x):
    if x[0] > 0:
        return math.log(x[0]) * w[1, 1]
    elif x[1] > 0:
        return math.sqrt(x[1]) + w[0] @ x
    return 0


def side_that_would_never_end(w, x):
    y = x[0]
    if y > 0:
        while y < 10:
            y = y * (2 + w[0, 0] ** 2)
    return y


def newton(w, x):
    root = 1.0
    while abs(root * root - (1 + x @ x)) > 1e-13:
        root = 0.5 * (root + (1 + x @ x) / root)
    return root * w[0, 1]


def recurrence(w, x):
    state = np.zeros(4)
    for t in range(len(x) + 20):
        state = np.sin(0.2 * w @ state + x / (t + 1))
    return state


def writes_through_a_view(w, x):
    out = np.ones((2, 4))
    row = out[1]
    row[1:] = x[:-1] * w[0, 1:]
    out[0, 0] += x[3]
    return out * out


def swaps_buffers(w, x):
    old, new = x.copy(), np.zeros(4)
    for _ in range(30):
        new[1:-1] = 0.4 * (old[2:] + old[:-2]) + w[0, 0]
        old, new = new, old
    return old


def writes_in_a_branch(w, x):
    out = w[0].copy()
    if x[0] > 0:
        out[1] = x[1] * x[2]
    return out**2


def fills_a_mask(w, x):
    y = w @ x
    y[y < 0] = 0.1
    return y * y


def selects_by_mask(w, x):
    return np.sum((w @ x)[x > 0] ** 2) + x[0]


def looks_up(w, x):
    place = 4 + 3 * math.tanh(x[0])
    k = int(place)
    return (TABLE[k] + (place - k) * (TABLE[k + 1] - TABLE[k])) * w[k % 4, np.argmax(x)]


def indexes_apart(w, x):
    cube = w[:, :, None] * x
    k, rows = np.argmin(x), np.array([0, 2])
    return cube[rows, :, rows].sum(0) * cube[:, rows, k].sum(1) + cube[rows, :, k][1] + w[:, k] * cube[k, :, 1]


def scatters_at_own_index(w, x):
    out = np.zeros((3, 4, 2))
    out[:, np.argmax(x), 1] = x[:3] * w[0, 0]
    np.add.at(out, (np.array([0, 0]), slice(None), np.argmin(x[:2])), np.stack([x, w[1]]))
    return out**2


def products_of_all_ranks(w, x):
    own = np.outer(x, w[0])
    return (own @ x) @ own + (own @ own @ w)[0] + (np.stack([w, w.T]) @ x).sum(0) + (x @ np.stack([own, w])).sum(0)


def linear_algebra(w, x):
    own, shared = np.outer(x, x) + 4 * np.eye(4), w + 5 * np.eye(4)
    total = np.linalg.solve(shared, x) + np.linalg.solve(own, w[0]) + np.linalg.solve(shared, own)[1]
    return total * np.linalg.slogdet(own)[1] + np.linalg.cholesky(own)[3] + np.linalg.eigvalsh(own + np.diag(TABLE[:4]))


def whole_array_axes(w, x):
    own = w * x
    return (
        x[x.argsort()]
        + own.ravel()[own.argmax()]
        + own.sum()
        + own.max()
        + np.roll(own, 1)[0]
        + np.cumsum(own)[-4:]
        + own.T.ravel()[:4]
        + np.pad(x, 1)[2:]
    )


def appends_to_a_list(w, x):
    path, y = [], x[0]
    for _ in range(40):
        y = np.cos(y * w[0, 0])
        path.append(y)
    return np.array(path)


def hashes(w, x):
    seed = int(abs(x[0]) * 1000)
    return (seed**7 * 1103515245 + 12345) % 1000 * w[0, 0] * x[1]


def has_a_tie(w, x):
    y = np.maximum(x[0], 0.0)
    return w[0, 0] if y == 0 else np.sin(y) * w[0, 1]


PROGRAMS = [
    *(dense, cheap_branch, side_that_would_raise, side_that_would_never_end, newton, recurrence, writes_through_a_view),
    *(swaps_buffers, writes_in_a_branch, fills_a_mask, selects_by_mask, looks_up, indexes_apart, scatters_at_own_index),
    *(products_of_all_ranks, linear_algebra, whole_array_axes, appends_to_a_list, hashes, has_a_tie),
]
each_program = pytest.mark.parametrize("f", PROGRAMS)


@pytest.fixture(autouse=True)
def compile_afresh():
    variants.cache_clear()


def looped(f, w=W, xs=XS):
    return np.array([f(w, x) for x in xs])


def scalar(f):
    return lambda w, x: np.sum(np.sin(f(w, x)))


@each_program
@pytest.mark.parametrize("jit", [False, pytest.param(True, marks=pytest.mark.thorough)])
def test_values(f, jit):
    assert_allclose(vmap(f, (None, 0), jit=jit)(W, XS), looped(f), rtol=1e-11, atol=1e-13)


@each_program
def test_gradient_of_the_map_sums_and_map_of_the_gradient_does_not(f):
    loss = scalar(f)
    by_w, by_x = (looped(grad(loss, k)) for k in (0, 1))
    assert_allclose(vmap(grad(loss), (None, 0))(W, XS), by_w, rtol=1e-9, atol=1e-11)
    d_w, d_xs = grad(lambda w, xs: np.sum(vmap(loss, (None, 0))(w, xs)), (0, 1))(W, XS)
    assert_allclose(d_w, by_w.sum(0), rtol=1e-9, atol=1e-11)
    assert_allclose(d_xs, by_x, rtol=1e-9, atol=1e-11)


@pytest.mark.thorough
@each_program
def test_with_other_derivatives(f):
    loss, mapped = scalar(f), vmap(f, (None, 0))
    assert_allclose(vmap(hessian(loss, 1), (None, 0))(W, XS), looped(hessian(loss, 1)), rtol=1e-8, atol=1e-10)
    by_w = looped(jacobian(f, mode="reverse"))
    for mode in ("forward", "reverse"):
        assert_allclose(jacobian(mapped, mode=mode)(W, XS), by_w, rtol=1e-9, atol=1e-11)
    assert_allclose(jvp(mapped, (W, XS), (W.T, None))[1], (by_w * W.T).sum((-2, -1)), rtol=1e-9, atol=1e-11)


@pytest.mark.thorough
@each_program
def test_nested_and_in_blocks(f, monkeypatch):
    ws = np.stack([W, W.T, 0.5 * W])
    assert_allclose(vmap(vmap(f, (None, 0)), (0, None))(ws, XS), [looped(f, w) for w in ws], rtol=1e-11, atol=1e-13)
    monkeypatch.setattr(blocks, "_MOST_ELEMENTS", 20)
    assert_allclose(vmap(f, (None, 0))(W, XS), looped(f), rtol=1e-11, atol=1e-13)
    loss = scalar(f)
    found = grad(lambda w: np.sum(vmap(loss, (None, 0))(w, XS)))(W)
    assert_allclose(found, looped(grad(loss)).sum(0), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("f", [dense, cheap_branch, writes_through_a_view, indexes_apart, products_of_all_ranks])
def test_array_code_has_no_loop(f):
    assert "for " not in source(vmap(grad(scalar(f)), (None, 0)), W, XS)


def test_a_large_batch_runs_in_blocks():
    def spread(x, centres):
        return np.exp(-((x - centres) ** 2)).sum()

    xs, centres = np.linspace(0, 1, 3000), np.linspace(0, 1, 2000)
    mapped = vmap(spread, (0, None))
    assert_allclose(mapped(xs, centres), [spread(x, centres) for x in xs])
    assert "for start in range" in source(mapped)


def test_effects_keep_the_order_of_the_loop(capsys):
    def noisy(x, rng, total, log):
        print(round(float(x), 2))
        total[0] = 2 * total[0] + x
        log.append(x)
        return x + rng.normal() + total[0]

    def run(mapped):
        rng, total, log = np.random.default_rng(1), np.zeros(1), []
        return mapped(XS[:, 0], rng, total, log), total, log, capsys.readouterr().out

    got, wanted = run(vmap(noisy, (0, None, None, None))), run(lambda xs, *rest: [noisy(x, *rest) for x in xs])
    for one, other in zip(got, wanted, strict=True):
        assert_array_equal(one, other)


def test_writes_into_a_mapped_argument_reach_it():
    def double(x):
        x *= 2
        return x[0]

    xs = XS.copy()
    assert_array_equal(vmap(double)(xs), 2 * XS[:, 0])
    assert_array_equal(xs, 2 * XS)


def test_a_local_of_the_caller_is_changed_by_each_example():
    def loss(xs):
        seen, count = [], 0

        def step(x):
            nonlocal count
            count += 1
            seen.append(x[0])
            return x[1] * count

        return vmap(step)(xs).sum() + sum(seen)

    wanted = np.zeros_like(XS)
    wanted[:, 0], wanted[:, 1] = 1, np.arange(1, 13)
    assert_array_equal(grad(loss)(XS), wanted)


def test_a_shared_list_that_each_example_reorders():
    def weighted(x, weights):
        weights.reverse()
        return x * weights[0]

    assert_array_equal(grad(lambda xs: vmap(weighted, (0, None))(xs, [2.0, 3.0]).sum())(XS[:3, 0]), [3, 2, 3])


def test_a_special_case_that_leaves_a_slope_out_is_still_refused():
    def sinc_and_more(x):
        return 1.0 if x == 0 else np.sin(x) / x + x

    for derivative in (vmap(grad(sinc_and_more)), grad(lambda xs: vmap(sinc_and_more)(xs).sum())):
        assert_allclose(derivative(np.array([np.pi, np.pi])), 1 - 1 / np.pi)
        with pytest.raises(DifferentiationError, match="equal"):
            derivative(np.array([0.0, 1.0]))


def test_a_kernel_that_gives_a_constant_length():
    def attend(p, x):
        rows = x.reshape(2, 2)
        scores = np.where(np.tril(np.ones((2, 2))) > 0, (rows @ p.reshape(2, 2)) @ rows.T, -np.inf)
        return (scipy.special.softmax(scores, axis=-1) @ rows).mean(0)

    rows = jacobian(attend, mode="reverse")
    assert_allclose(vmap(rows, (None, 0), jit=True)(W[0], XS), looped(rows, W[0]), rtol=1e-10, atol=1e-13)


def test_a_check_that_has_no_result():
    mapped, matrices = vmap(lambda a: scipy.linalg.det(a)), XS.reshape(3, 4, 4).copy()
    assert_allclose(mapped(matrices), np.linalg.det(matrices))
    matrices[1, 0, 0] = np.inf
    with pytest.raises(ValueError, match="infs or NaNs"):
        mapped(matrices)


def test_hooks_and_rules_see_one_example():
    def clipped(w, x):
        return on_grad(w, lambda d: np.clip(d, -0.5, 0.5)) @ x

    def norm(x):
        return np.sqrt(np.sum(x * x))

    @tangent_diff.adjoint(norm)
    def _(d, out, x):
        return d * x / out / len(x)

    assert_allclose(grad(lambda w: vmap(clipped, (None, 0))(w, XS).sum())(W[0]), np.clip(XS, -0.5, 0.5).sum(0))
    wanted = XS / np.linalg.norm(XS, axis=1, keepdims=True) / 4
    assert_allclose(grad(lambda xs: vmap(norm)(xs).sum())(XS), wanted)
    assert_allclose(vmap(grad(norm))(XS), wanted)


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda x: math.log(x), ValueError),
        (lambda x: 1 / int(x), ZeroDivisionError),
        (lambda x: 1.0 / float(x), ZeroDivisionError),
        (lambda x: 7 % int(x), ZeroDivisionError),
        (lambda x: math.exp(1000 * x), OverflowError),
        (lambda x: TABLE[int(20 * x)], IndexError),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_example_raises_as_in_the_loop(f, error):
    with pytest.raises(error):
        vmap(f)(np.array([1.0, 0.0]))


def test_a_raise_and_a_handler():
    def checked(x):
        if x < 0:
            raise ValueError(f"negative: {x}")
        return np.sqrt(x)

    def handled(x):
        try:
            return math.sqrt(x)
        except ValueError:
            return -x

    assert_array_equal(vmap(checked)(np.array([4.0, 9.0])), [2, 3])
    with pytest.raises(ValueError, match="negative: -1"):
        vmap(checked)(np.array([4.0, -1.0, -2.0]))
    assert_array_equal(vmap(handled)(np.array([4.0, -3.0])), [2, 3])


def test_python_numbers_stay_weak():
    def f(x):
        return x * math.exp(x[0]) + float(x[1]) + (bool(x[0] > 0) + bool(x[1] > 0))

    xs = XS.astype(np.float32)
    assert vmap(f)(xs).dtype == np.float32
    assert_allclose(vmap(f)(xs), [f(x) for x in xs], rtol=1e-6)


Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Body:
    mass: np.ndarray
    speed: np.ndarray
    name: str = "body"


def test_axes_and_trees():
    def f(body, point, scale=1.0):
        return {"energy": body.mass * body.speed**2 * scale, "at": Point(point["x"] * point["y"], None)}, point["y"]

    body, point = Body(XS[:, 0], XS), {"x": XS.T, "y": W[0]}
    mapped = vmap(f, (0, {"x": -1, "y": None}), ({"energy": 1, "at": 0}, None))
    found, shared = mapped(body, point, scale=XS[:, 1])
    assert_allclose(found["energy"], (XS[:, :1] * XS**2 * XS[:, 1:2]).T)
    assert type(found["at"]) is Point and found["at"].y is None
    assert_allclose(found["at"].x, XS * W[0])
    assert_array_equal(shared, W[0])


def test_results_are_fresh_and_all_have_the_axis():
    first, second, third = vmap(lambda x, w: (x, w, 1.5), (0, None))(XS, W)
    assert (second.shape, third.shape) == ((12, 4, 4), (12,))
    assert first.flags.writeable and second.flags.writeable
    assert not np.shares_memory(first, XS) and not np.shares_memory(second, W)


def test_no_examples_and_one():
    mapped = vmap(lambda x: (W @ x).reshape(2, -1))
    assert mapped(XS[:0]).shape == (0, 2, 2)
    assert_allclose(mapped(XS[:1])[0].ravel(), W @ XS[0])


def test_a_function_without_source():
    opaque = eval("lambda x: {'top': sorted(x)[-1]}")
    assert_array_equal(vmap(opaque)(XS)["top"], XS.max(1))


@vmap(in_axes=(None, 0))
def decorated(w, x):
    return w @ x


def test_as_a_decorator_pickled_and_exported(tmp_path):
    assert_allclose(pickle.loads(pickle.dumps(decorated))(W, XS), XS @ W.T)
    assert repr(decorated) == "vmap(decorated, in_axes=(None, 0), out_axes=0)"
    mapped, scope = vmap(grad(side_that_would_raise), (None, 0)), {}
    tangent_diff.export(mapped, tmp_path / "mapped.py", W, XS)
    exec((tmp_path / "mapped.py").read_text(), scope)
    assert_allclose(scope[mapped.__name__](W, -XS), looped(grad(side_that_would_raise), W, -XS))


@pytest.mark.parametrize(
    ("options", "args", "message"),
    [
        ({}, (XS, W), "length 4 in `y`, but 12 in `x`"),
        ({}, ({"a": XS, "b": W}, XS), r"length 4 in `x` at \['b'\], but 12 in `x` at \['a'\]"),
        ({"in_axes": (0, 2)}, (XS, XS), "axis 2 of `y`, which has 2 axes"),
        ({}, (XS, 2.0), "axis 0 of `y`, which has 0 axes"),
        ({"in_axes": (0,)}, (XS, XS), "in_axes has 1 entries, but the call has 2"),
        ({"in_axes": (0, (0, None))}, (XS, XS), "for `y`, which is no container"),
        ({"in_axes": ({"a": 0}, 0)}, ({"b": XS}, XS), r"entries \['a'\] for `x`, which has \['b'\]"),
        ({"in_axes": None}, (XS, XS), "in_axes maps no array"),
        ({"in_axes": "x"}, (XS, XS), "in_axes must be an integer"),
        ({"out_axes": 2}, (XS, XS), "out_axes asks for axis 2 of the result"),
        ({"out_axes": None}, (XS, XS), "differs from example to example"),
        ({}, (XS, range(12)), "`y` is a range, which cannot be mapped"),
    ],
)
def test_bad_input_is_named(options, args, message):
    with pytest.raises(DifferentiationError, match=message):
        vmap(lambda x, y: x + y, **options)(*args)
