"""Small programs, reduced from random ones, whose gradient or side effects are easy to get wrong."""

import io

import numpy as np
from differences import assert_gradient

X = np.array([0.3, -0.7, 0.5, 0.9])
W = np.array([0.9, -0.4, 0.6, 1.3])


def running_products(values):
    product = 1.0
    for value in values:
        product = np.sin(product * value + 0.5)
        yield product


def test_array_that_enters_a_loop_is_written_after_it():
    def f(x):
        start = x * 2.0
        carried = start
        for _ in range(2):
            carried = 0.5 * carried
        start -= start
        return np.sin(carried) @ W

    assert_gradient(f, X)


def test_ascontiguousarray_copies_only_a_strided_array():
    def f(x):
        v = np.sin(x)
        np.ascontiguousarray(v)[0] = x[1]
        np.ascontiguousarray(v[::-1])[0] = x[2]
        return np.sin(v) @ W

    assert_gradient(f, X)


def test_list_argument_grows_once_beside_an_opaque_call():
    def f(x, items, rng):
        def grow():
            items.insert(1, 4.0)

        grow()
        rng.shuffle(np.arange(4))
        return x[0] * items[2]

    assert_gradient(f, X, [1.0, 2.0], np.random.default_rng(0), argnums=(0, 1))


def test_two_list_arguments_are_reordered():
    def f(x, history, layers):
        history.reverse()
        layers.append(layers.pop(0))
        return history[0] * np.sin(x) @ layers[0]

    assert_gradient(f, X, [0.25, -0.5], [W, 2 * X], argnums=(0, 2))


def test_loop_in_a_branch_that_never_runs():
    def f(x):
        v = x
        i = 0
        while i < 2:
            i += 1
            mask = np.array([True, False])
            if not mask[0]:
                while True:
                    v = np.sin(x)
        return v[1]

    assert_gradient(f, X)


def test_dict_is_updated_from_an_array_that_becomes_active_late():
    def f(x, work, order, rng):
        w = work
        table = {"a": work}
        for _ in range(3):
            table.update(a=x * 0 + w)
            w = x
        rng.shuffle(order)
        return w[1] + table["a"] @ x

    assert_gradient(f, X, W, np.arange(4), np.random.default_rng(0))


class StopError(Exception):
    pass


def test_exception_carries_an_array_beside_an_opaque_call():
    def f(x):
        v = x
        rows = [x] * 2
        try:
            raise StopError(np.sin(x))
        except StopError as error:
            v = error.args[0]
        finally:
            print(rows, file=io.StringIO())
        return v @ x

    assert_gradient(f, X)


def test_stored_generator_holds_another():
    def f(x):
        def outer(v):
            inner = running_products(v)
            for _ in range(3):
                yield np.mean(v**2)
                next(inner, 0.5)

        stream = outer(x)
        total = 0.0
        for _ in x:
            total += sum(stream)
        return total

    assert_gradient(f, X)


def test_return_from_a_stored_generator_in_a_loop_in_try():
    def f(x, state):
        v = np.sin(x)
        stream = running_products(v)
        rows = list(np.outer(x, x))
        try:
            first = v[0]
            for a in v if first > 0.137 else x:
                if first > 0.137:
                    break
                for b in stream:
                    if first > 0.137 and a > 0.137:
                        return np.sum(np.cos(v + W)) + first + a + b
        except ValueError:
            print(rows, state, file=io.StringIO())
        return v[1] * v[2] + np.sin(rows[0]) @ rows[-1] + np.sin(state["a"]) @ x

    assert_gradient(f, X, {"a": W})
    assert_gradient(f, -X, {"a": W})


def test_tuple_of_one_index_array_is_unpacked():
    def f(x):
        (index,) = np.nonzero(x > 0)
        return np.sum(x[index] ** 2) * len(index)

    assert_gradient(f, X)


def test_result_is_a_0d_array_that_was_written():
    def f(x):
        s = np.array(x[2])
        s *= s
        return s

    assert_gradient(f, np.array([1.0, 2.0, 3.0]))
