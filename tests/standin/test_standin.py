"""The stand-in is only useful while it is as strict as CuPy."""

import copy
import pickle

import cupy
import numpy as np
import pandas as pd
import pytest
from cupy._standin import counters
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

HOST = np.array([[2.0, 0.5, 1.0], [0.25, 3.0, 1.5], [0.75, 1.25, 4.0]])


def on_device(expression):
    """Evaluate with a fresh matrix `x`, vector `v` and index `i`, counting from after their upload."""
    scope = {"x": cupy.asarray(HOST), "v": cupy.asarray(HOST[0]), "i": cupy.asarray([2, 0, 2])}
    counters.reset()
    return eval(expression, globals() | scope)


@pytest.mark.parametrize(
    "expression",
    [
        "2 * x - x**2 / (1 + abs(-x)) % 3",
        "np.float64(2) * x.astype(np.float32)",
        "2.0 * x.astype(np.float32)",
        "(x > 1) & ~(x == 3) | (x != 2)",
        "x @ v + v @ x.T",
        "x[1, 2]",
        "x[i, ::-1]",
        "x[..., None, i]",
        "x[x > 1]",
        "x[pd.Series([2, 0])]",
        "x[:0].T",
        "x.sum()",
        "x.max(axis=0, keepdims=True)",
        "x.reshape(1, -1).transpose(1, 0)",
        "(x * 1j).conj().imag",
        "np.add.reduce(x)",
        "np.subtract.outer(v, v)",
        "np.where(x > 1, x, 0)",
        "np.clip(x, 1, None)",
        "np.concatenate([x, x], axis=None)",
        "np.hstack([v, 1.0])",
        "np.split(x, 3)[1]",
        "np.pad(x, 1, constant_values=2)",
        "np.repeat(v, i)",
        "np.take_along_axis(x, np.argsort(x), -1)",
        "np.argmax(x, axis=1)",
        "np.bincount(i, v)",
        "np.einsum('ij,j->i', x, v)",
        "np.full_like(x, v[0])",
        "np.arange(3, like=x)",
        "np.linalg.solve(x, v)",
        "np.linalg.slogdet(x)[1]",
        "np.fft.irfft(np.fft.rfft(x))",
        "np.lib.stride_tricks.sliding_window_view(v, 2)",
        "special.erf(x) + special.digamma(x)",
    ],
)
def test_agrees_with_numpy_and_stays_on_the_device(expression):
    want = eval(expression, {"np": np, "pd": pd, "special": special, "x": HOST, "v": HOST[0], "i": np.array([2, 0, 2])})
    got = on_device(expression)
    assert type(got) is cupy.ndarray and not isinstance(got, np.ndarray)
    assert counters.downloads == 0
    assert_allclose(got.get(), want, strict=True)


REFUSED = {
    TypeError: [
        "x + HOST",
        "HOST + x",
        "x * np.array(2.0)",
        "x * [1, 2, 3]",
        "HOST @ x",
        "np.add(x, 1, out=HOST.copy())",
        "np.dot(x, 2.0)",
        "np.where(HOST > 1, x, 0)",
        "np.where(True, x, 0)",
        "np.concatenate([x, HOST])",
        "np.stack([v[0], 1.0])",
        "cupy.broadcast_to(1.0, (3,))",
        "np.may_share_memory(x, HOST)",
        "np.asarray(x)",
        "np.array([v[0], v[1]])",
        "cupy.array([v[0], 1.0])",
        "HOST[i]",
        "range(i[0])",
        "hash(x)",
        "np.exp(x, where=x > 1)",
        "np.sum(x, where=x > 1)",
        "np.max(x, initial=0)",
        "np.clip(x, 1)",
        "np.take(x, i, mode='clip')",
        "np.take_along_axis(v, i)",
        "np.einsum('ij->i', x, out=v)",
        "np.ones(3, like=x)",
        "np.vecdot(x, x)",
        "np.block([x, x])",
        "np.insert(v, 0, 1.0)",
        "np.linalg.multi_dot([x, x])",
        "special.jv(1, x)",
        "np.add.at(x, (i, i), 1.0)",
        "cupy.subtract.at(v, i, 1.0)",
        "cupy.add.at(v * 1j, i, 1.0)",
        "copy.deepcopy(cupy.random.default_rng(0))",
    ],
    ValueError: [
        "x.__setitem__(0, HOST[0])",
        "v.__setitem__(..., x[:1])",
        "np.copyto(x, HOST)",
        "np.linalg.solve(x[None], x)",
        "cupy.asarray(['a'])",
    ],
    NotImplementedError: ["np.maximum.reduce(x)", "np.logaddexp.accumulate(x)", "np.multiply.at(v, i, 2.0)"],
    AttributeError: ["x.flags.writeable", "x.__array_namespace__", "cupy.errstate", "np.linalg.slogdet(x).sign"],
    IndexError: ["v[3]", "v[i, i]", "v[v]"],
}


@pytest.mark.parametrize(("error", "expression"), [(error, e) for error, many in REFUSED.items() for e in many])
def test_refuses(error, expression):
    with pytest.raises(error):
        on_device(expression)


@pytest.mark.parametrize(
    ("expression", "uploads", "downloads", "syncs"),
    [
        ("np.where(x > 1, x @ x, 0)[i].sum() * 2", 0, 0, 0),
        ("cupy.array([[v[0], v[1]], [v[1], v[2]]])", 0, 0, 0),
        ("cupy.asarray(x), cupy.zeros(3), np.shape(x), len(x)", 0, 0, 0),
        ("cupy.add.at(x, (i, i), v)", 0, 0, 0),
        ("cupy.asarray(HOST)", 1, 0, 0),
        ("x[[0, 1], np.array([1, 2])]", 2, 0, 0),
        ("np.einsum('ij,ij', x, HOST)", 1, 0, 0),
        ("x.get(), cupy.asnumpy(x), cupy.asnumpy(HOST)", 0, 2, 2),
        ("float(v[0]), int(i[0]), bool(v[0] > 0), v[0].item()", 0, 4, 4),
        ("x[x > 1], np.nonzero(x), np.where(x), np.bincount(i), np.repeat(v, i)", 0, 0, 5),
    ],
)
def test_counts(expression, uploads, downloads, syncs):
    on_device(expression)
    assert counters.snapshot() == (uploads, downloads, syncs)


def test_scalars_are_mutable_arrays():
    x = cupy.arange(3.0)
    total = alias = x.sum()
    total += 1
    element = x[1]
    element *= 10
    assert float(alias) == 4
    assert x.tolist() == [0, 10, 2]


@pytest.mark.parametrize(
    ("expression", "is_view"),
    [
        ("x[1:, ::-1]", True),
        ("x.diagonal()", True),
        ("np.broadcast_to(x, (2, 3, 3))", True),
        ("np.einsum('ij->ji', x)", True),
        ("x[:, 0].ravel()", True),
        ("np.diag(x)", False),
        ("x[cupy.asarray(1)]", False),
        ("x.flatten()", False),
    ],
)
def test_views(expression, is_view):
    x, y = on_device(f"x, {expression}")
    assert (y.base is x, y.data.mem is x.data.mem, cupy.may_share_memory(x, y)) == (is_view,) * 3
    y[...] = -1
    assert bool((x == -1).any()) == is_view


def test_a_view_can_be_rebuilt_on_another_allocation():
    view = cupy.arange(12.0).reshape(3, 4)[::-1, 1::2]
    memory = view.data.mem
    twin = cupy.zeros(memory.size, np.uint8)
    shadow = cupy.ndarray(view.shape, view.dtype, twin.data + (view.data.ptr - memory.ptr), view.strides)
    shadow += view
    assert memory.size == 512
    assert shadow.base is None
    assert twin.view(float)[:12].tolist() == [0, 1, 0, 3, 0, 5, 0, 7, 0, 9, 0, 11]


def test_only_copies_keep_their_operands_layout():
    x = cupy.asarray(HOST).T
    assert (x + 1).flags.c_contiguous
    assert np.copy(x).strides == np.zeros_like(x).strides == x.astype(float).strides == x.strides


def test_array_indices_wrap():
    x = cupy.asarray(HOST)
    assert_array_equal(x[..., cupy.asarray([4, -4])].get(), HOST[:, [1, 2]])
    assert float(x.take(10)) == HOST[0, 1]


def test_the_first_of_repeated_stores_wins():
    x = cupy.zeros(3)
    x[cupy.asarray([1, 1, 5])] = cupy.asarray([1.0, 2.0, 3.0])
    assert x.tolist() == [0, 1, 3]


def test_add_at_accumulates_repeats():
    x = cupy.zeros(3)
    np.add.at(x, cupy.asarray([1, 1, 5]), cupy.asarray([1.0, 2.0, 4.0]))
    assert x.tolist() == [0, 3, 4]


def test_unwritten_memory_and_failed_solves_are_nan():
    assert np.isnan(cupy.empty(3).get()).all()
    assert np.isnan(np.linalg.inv(cupy.zeros((2, 2))).get()).all()


def test_transfers_copy():
    host = HOST.copy()
    x = cupy.asarray(host)
    host[...] = 0
    x.get()[...] = 0
    for same in (x, copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert_array_equal(same.get(), HOST)


def test_get_array_module():
    assert cupy.get_array_module(HOST, cupy.zeros(1)) is cupy
    assert cupy.get_array_module(HOST, 1.0) is np
