"""Convolution and pooling against their definitions, over random geometry and every way of copying."""

import itertools

import cupy
import numpy as np
import pytest
from cupy._standin import counters
from numpy.testing import assert_allclose, assert_array_equal

from tangent_diff import grad, nn, runtime, value_and_grad, vjp
from tangent_diff.runtime.nn import convolution, pooling, windows


@pytest.fixture(params=["host", "small pieces", "many taps", "device"])
def xp(request, monkeypatch):
    if request.param == "small pieces":
        monkeypatch.setattr(convolution, "_MOST_BYTES", 2000)
        monkeypatch.setattr(pooling, "CACHE_BYTES", 500)
    if request.param == "many taps":
        monkeypatch.setattr(windows, "_FEW_TAPS", 1)
    return cupy if request.param == "device" else np


def geometries(count):
    """(rng, lengths, kernel, stride, padding, dilation), where the kernel fits."""
    rng = np.random.default_rng(0)
    for k in range(count):
        kernel, stride, dilation = (rng.integers(1, rng.choice(tops), k % 3 + 1) for tops in ([5], [2, 4], [2, 3]))
        padding = dilation * (kernel // 2) if k % 2 else rng.integers(0, 3, len(kernel))
        lengths = np.maximum(dilation * (kernel - 1) + 1 - 2 * padding, 1) + rng.integers(0, 6, len(kernel))
        yield rng, *(tuple(each.tolist()) for each in (lengths, kernel, stride, padding, dilation))


def taps_of(x, kernel, stride, padding, dilation, fill=0):
    """{tap: that cell of every window}"""
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=fill)
    found = {}
    for tap in itertools.product(*map(range, kernel)):
        rows = zip(tap, x.shape[2:], kernel, stride, dilation, strict=True)
        found[tap] = x[..., *(slice(t * d, n - (k - 1 - t) * d, s) for t, n, k, s, d in rows)]
    return found


def test_convolution_and_its_transposes(xp):
    for rng, lengths, kernel, stride, padding, dilation in geometries(60):
        groups, count, (inputs, outputs) = int(rng.integers(1, 3)), rng.integers(1, 4), rng.choice([1, 2, 12], 2)
        x, w = rng.normal(size=(count, groups * inputs, *lengths)), rng.normal(size=(groups * outputs, inputs, *kernel))
        wanted = 0
        for tap, cells in taps_of(x, kernel, stride, padding, dilation).items():
            by_group = cells.reshape(count, groups, inputs, -1)
            wanted += (w[..., *tap].reshape(groups, outputs, inputs) @ by_group).reshape(count, -1, *cells.shape[2:])
        options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}

        def run(function, first, second, *shape, options=options):
            return cupy.asnumpy(function(xp.asarray(first), xp.asarray(second), *shape, **options))

        assert_allclose(run(runtime.conv, x, w), wanted, atol=1e-11, strict=True)
        d = rng.normal(size=wanted.shape)
        assert_allclose(np.vdot(run(runtime.conv_input_grad, d, w, x.shape), x), np.vdot(d, wanted), atol=1e-9)
        assert_allclose(np.vdot(run(runtime.conv_weight_grad, d, x, w.shape), w), np.vdot(d, wanted), atol=1e-9)


def test_pooling_and_its_transposes(xp):
    for rng, lengths, kernel, stride, padding, _ in geometries(45):
        padding, ones = tuple(min(p, k // 2) for p, k in zip(padding, kernel, strict=True)), (1,) * len(kernel)
        x = rng.integers(-2, 3, (2, 3, *map(max, lengths, kernel))).astype(float)
        cells, places = (
            np.stack(list(taps_of(each, kernel, stride, padding, ones, fill).values()))
            for each, fill in ((x, np.nan), (np.arange(x.size).reshape(x.shape), -1))
        )

        def run(function, first, *args, kernel=kernel, stride=stride, padding=padding, **options):
            return cupy.asnumpy(function(xp.asarray(first), *args, kernel, stride=stride, padding=padding, **options))

        assert_array_equal(run(runtime.max_pool, x), np.nanmax(cells, 0), strict=True)
        first_largest = np.take_along_axis(places, np.nanargmax(cells, 0)[None], 0)[0]
        assert_array_equal(run(runtime.max_pool_indices, x), first_largest, strict=True)
        for counts_pad, wanted in ((True, np.nansum(cells, 0) / len(cells)), (False, np.nanmean(cells, 0))):
            assert_allclose(run(runtime.avg_pool, x, count_include_pad=counts_pad), wanted, atol=1e-12, strict=True)
            d = rng.normal(size=wanted.shape)
            d_x = run(runtime.avg_pool_grad, d, x.shape, count_include_pad=counts_pad)
            assert_allclose(np.vdot(d_x, x), np.vdot(d, wanted), atol=1e-10)


def test_max_pool_routes_the_gradient_to_nan_and_never_to_padding():
    x = np.array([[[-np.inf, -np.inf, 1.0, np.nan]]])
    y, pullback = vjp(lambda x: nn.max_pool1d(x, 3, stride=1, padding=1), x)
    assert_array_equal(y, [[[-np.inf, 1.0, np.nan, np.nan]]])
    assert pullback(np.array([[[1.0, 2.0, 4.0, 8.0]]]))[0].tolist() == [[[1.0, 0.0, 2.0, 12.0]]]


def test_a_value_that_is_not_finite_stays_within_its_windows():
    x = np.zeros((2, 12, 5, 5))
    x[0, 0, 4, 4] = np.inf
    reached = np.zeros(x.shape, bool)
    reached[0, :, 3:, 3:] = True
    with np.errstate(invalid="ignore"):
        assert_array_equal(~np.isfinite(nn.conv2d(x, np.ones((12, 12, 3, 3)), padding=1)), reached)
        assert_array_equal(nn.interpolate(x, size=(5, 5), mode="bilinear")[..., :4, :4], 0)


def test_output_padding_beyond_the_stride():
    x, w = np.array([[[1.0, 2.0]]]), np.array([[[3.0, 5.0]]])
    y, pullback = vjp(lambda x, w: nn.conv_transpose1d(x, w, padding=1, output_padding=2, dilation=3), x, w)
    assert y.tolist() == [[[6.0, 0.0, 5.0, 10.0, 0.0]]]
    assert [each.tolist() for each in pullback(np.ones(y.shape))] == [[[[5.0, 8.0]]], [[[2.0, 3.0]]]]


def network(weights, x):
    h = nn.max_pool2d(nn.relu(nn.conv2d(x, weights[0], padding=1)), 2)
    h = nn.interpolate(nn.conv2d(h, weights[0], stride=2, padding=1), scale_factor=2, mode="bilinear")
    return np.sum(nn.avg_pool2d(nn.conv_transpose2d(h, weights[1], stride=2), 2) ** 2)


def test_an_empty_batch():
    value, gradient = value_and_grad(network)([np.ones((2, 2, 3, 3))] * 2, np.ones((0, 2, 8, 8)))
    assert value == 0
    assert_array_equal(gradient, np.zeros((2, 2, 2, 3, 3)))


def test_the_device_does_as_many_steps_for_any_batch_and_waits_once(monkeypatch):
    monkeypatch.setattr(convolution, "_MOST_BYTES", 2000)
    monkeypatch.setattr(pooling, "CACHE_BYTES", 500)
    made, make = [], cupy.ndarray.__init__
    monkeypatch.setattr(cupy.ndarray, "__init__", lambda *args, **kwargs: made.append(1) or make(*args, **kwargs))
    weights, steps = [cupy.ones((2, 2, 3, 3)), cupy.ones((2, 2, 3, 3))], []
    for batch in (2, 2, 12):  # the first call compiles
        x = cupy.ones((batch, 2, 8, 8))
        made.clear()
        counters.reset()
        grad(network)(weights, x)
        steps.append(len(made))
    assert steps[1] == steps[2]
    assert counters.snapshot() == (0, 1, 1)
