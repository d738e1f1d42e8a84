"""What makes a derivative compile again, and what does not."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tangent_diff import grad
from tangent_diff.driver import cache, derivative

MODEL = """
    import numpy as np

    SCALE = 2.0
    DATA = np.array([1.0, 2.0])

    def inner(x):
        return x * x

    def outer(x, gain=1.0):
        return gain * inner(x)

    class Layer:
        def apply(self, x):
            return 3 * x

    def loss(x):
        return SCALE * np.sum(outer(x) * DATA)

    def through_layer(x):
        return Layer().apply(x)

    def cube(x):
        return x**3

    def cube_method(self, x):
        return x**3
"""


@pytest.fixture
def compilations(monkeypatch):
    """A weak reference to each program that is compiled during the test."""
    made, original = [], derivative.compile_derivative

    def counted(*args):
        program = original(*args)
        made.append(weakref.ref(program))
        return program

    cache.variants.cache_clear()
    monkeypatch.setattr(derivative, "compile_derivative", counted)
    return made


@pytest.fixture
def model(write_module):
    return write_module(MODEL)


def squared_error(w, x):
    return np.mean((x @ w) ** 2)


def test_a_new_batch_size_compiles_nothing(compilations):
    d_error = grad(squared_error)
    for rows, columns in [(8, 3), (5, 3), (3, 3), (100, 7)]:
        assert_allclose(d_error(np.ones(columns), np.ones((rows, columns))), np.full(columns, 2.0 * columns))
    assert len(compilations) == 1


def test_new_values_of_numbers_compile_nothing(compilations):
    def f(x, steps):
        for _ in range(steps):
            x = x * 2
        return x

    assert [grad(f)(float(steps), steps) for steps in (3, 0, 1, 40)] == [8.0, 1.0, 2.0, 2.0**40]
    assert len(compilations) == 1


def test_each_signature_compiles_once(compilations):
    d_total = grad(lambda x, y: np.sum(x * y))
    y = np.array([1.0, 2.0, 3.0])
    for _ in range(2):
        assert d_total(np.ones(3), y).tolist() == [1.0, 2.0, 3.0]
        assert d_total(np.ones(1), y).tolist() == [6.0]
        assert d_total(np.ones((2, 1)), y).tolist() == [[6.0], [6.0]]
        assert d_total(np.ones(3, np.float32), y).dtype == np.float32
        assert d_total(1.0, y) == 6.0
    assert len(compilations) == 5


def test_a_lambda_made_in_a_training_loop_compiles_once(compilations):
    def step(w, batch):
        return grad(lambda p: squared_error(p, batch))(w)

    for k in range(1, 5):
        assert_allclose(step(np.ones(2), np.full((k + 1, 2), float(k))), [4.0 * k * k] * 2)
    assert len(compilations) == 1


def test_lengths_that_do_not_match_raise_as_in_numpy():
    d_total = grad(lambda x, y: np.sum(x + y))
    assert d_total(np.ones(3), np.ones(3)).tolist() == [1.0] * 3
    with pytest.raises(ValueError, match="broadcast"):
        d_total(np.ones(3), np.ones(4))
    assert d_total(np.ones(4), np.ones(4)).tolist() == [1.0] * 4


def test_a_new_axis_takes_effect():
    d_total = grad(lambda x, axis: np.sum(x, axis=axis)[0])
    assert d_total(np.ones((2, 2)), 0).tolist() == [[1.0, 0.0], [1.0, 0.0]]
    assert d_total(np.ones((2, 2)), 1).tolist() == [[1.0, 1.0], [0.0, 0.0]]


def test_globals_are_read_at_each_call(model, compilations):
    d_loss, x = grad(model.loss), np.ones(2)
    assert d_loss(x).tolist() == [4.0, 8.0]
    model.SCALE = 3.0
    assert d_loss(x).tolist() == [6.0, 12.0]
    model.DATA[0] = 5.0
    assert d_loss(x).tolist() == [30.0, 12.0]
    model.DATA = np.array([0.0, 1.0])
    assert d_loss(x).tolist() == [0.0, 6.0]
    assert len(compilations) == 1


def test_a_global_may_change_its_type_or_disappear(model):
    d_loss, x = grad(model.loss), np.ones(2)
    assert d_loss(x).tolist() == [4.0, 8.0]
    model.DATA = np.ones((3, 2))
    assert d_loss(x).tolist() == [12.0, 12.0]
    del model.DATA
    with pytest.raises(NameError, match="DATA"):
        d_loss(x)


def test_a_redefined_helper_takes_effect(model):
    d_loss, x = grad(model.loss), np.ones(2)
    assert d_loss(x).tolist() == [4.0, 8.0]
    model.inner = model.cube
    assert d_loss(x).tolist() == [6.0, 12.0]


def test_a_helper_whose_code_or_defaults_are_swapped_takes_effect(model):
    """That is how a notebook's autoreload updates functions."""
    d_loss, x = grad(model.loss), np.ones(2)
    assert d_loss(x).tolist() == [4.0, 8.0]
    model.inner.__code__ = model.cube.__code__
    assert d_loss(x).tolist() == [6.0, 12.0]
    model.outer.__defaults__ = (10.0,)
    assert d_loss(x).tolist() == [60.0, 120.0]


def test_a_redefined_method_takes_effect(model):
    d_layer = grad(model.through_layer)
    assert d_layer(2.0) == 3.0
    model.Layer.apply = model.cube_method
    assert d_layer(2.0) == 12.0


def test_a_global_that_comes_to_hide_a_builtin_takes_effect(write_module):
    model = write_module("def f(x):\n    return abs(x)\n\ndef cube(x):\n    return x**3\n")
    d_f = grad(model.f)
    assert d_f(-2.0) == -1.0
    model.abs = model.cube
    assert d_f(-2.0) == 12.0


def test_modules_with_the_same_text_keep_their_own_globals(write_module):
    first, second = write_module(MODEL), write_module(MODEL)
    second.SCALE, second.inner = 1.0, second.cube
    assert [grad(each.loss)(np.ones(2)).tolist() for each in (first, second)] == [[4.0, 8.0], [3.0, 6.0]]


def test_closures_of_one_function_keep_their_own_captures():
    def scaled(activation, scale):
        return grad(lambda x: scale * activation(x))

    derivatives = [scaled(np.sin, 2.0), scaled(np.exp, 3.0), scaled(np.sin, 4.0)]
    assert [each(0.0) for each in derivatives] == [2.0, 3.0, 4.0]


def test_old_specialisations_are_evicted_and_freed(compilations):
    d_entry = grad(lambda tree: sum(tree.values()) ** 2)
    count = cache.MAX_VARIANTS + 10
    for k in range(count):
        assert d_entry({f"key {k}": 3.0}) == {f"key {k}": 6.0}
    gc.collect()
    assert [program() is not None for program in compilations] == [False] * 10 + [True] * cache.MAX_VARIANTS
    assert d_entry({"key 0": 3.0}) == {"key 0": 6.0}
    assert len(compilations) == count + 1


def test_compiled_code_keeps_no_argument_or_capture_alive():
    def run(x, data):
        return grad(lambda x: x @ data)(x)

    x, data = np.ones(3), np.ones(3)
    references = [weakref.ref(x), weakref.ref(data)]
    assert run(x, data).tolist() == [1.0] * 3
    del x, data
    gc.collect()
    assert [reference() for reference in references] == [None, None]
