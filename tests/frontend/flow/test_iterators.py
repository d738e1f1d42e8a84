"""Generators and other iterators that are stored, shared or consumed in parts."""

import itertools
import random

import numpy as np
import pytest
from differences import assert_gradient

from tangent_diff import grad, source

X = np.array([0.9, -1.3, 0.7, 0.4])


def powers(base):
    value = base
    while True:
        yield value
        value = np.sin(value) * base


def next_in_a_loop(x):
    stream, total = powers(x[0]), 0.0
    for v in x:
        total += next(stream) * v
    return total + next(stream)


def two_endless_generators_zipped(x):
    total = 0.0
    for _, a, b in zip(range(3), powers(x[0]), powers(x[1]), strict=False):
        total += a * b
    return total


def resumed_after_break(x):
    items, total = iter(x * x), 0.0
    for v in items:
        total += np.sin(v)
        if v > 1:
            break
    for v in items:
        total *= v
    return total


def first_match(x):
    return next(v * v for v in x if v < 0) * next((v for v in x if v > 5), x[0])


def running_mean():
    total, count = 0.0, 0
    while True:
        value = yield total / max(count, 1)
        total, count = total + value * value, count + 1


def coroutine(x):
    mean = running_mean()
    next(mean)
    return sum(mean.send(v) for v in x)


def leaves(tree):
    if isinstance(tree, list):
        for child in tree:
            yield from leaves(child)
    else:
        yield tree


def recursive_generator(x):
    return sum(k * v * v for k, v in enumerate(leaves([x[0], [x[1], [x[2]]], x[3]])))


def halves(values):
    if len(values) == 1:
        yield values[0]
    else:
        yield from halves(values[: len(values) // 2] * values[-1])
        yield from halves(values[len(values) // 2 :])


def recursion_on_lengths(x):
    return sum(np.sin(v) for v in halves(x))


class Model:
    def __init__(self, x):
        self.noise = powers(x)

    def __call__(self):
        return np.sum(next(self.noise))


def generator_in_an_attribute(x):
    model = Model(x)
    return model() * model()


def generators_in_a_list(x):
    streams = [powers(v) for v in x]
    return sum(next(stream) * next(stream) for stream in streams)


class Countdown:
    def __init__(self, values):
        self.values, self.left = values, len(values)

    def __iter__(self):
        return self

    def __next__(self):
        if self.left == 0:
            raise StopIteration
        self.left -= 1
        return self.values[self.left] ** 2


def iterator_class(x):
    items = Countdown(x)
    return next(items) * sum(k * v for k, v in enumerate(items))


class Squares:
    def __init__(self, values):
        self.values = values

    def __getitem__(self, k):
        return self.values[k] ** 2


def sequence_class(x):
    return sum(np.sin(v) for v in Squares(x))


def guarded(values):
    for v in values:
        try:
            yield v * v
        except ValueError:
            yield 100.0 * v


def consumer_raises(x):
    total = 0.0
    try:
        for v in guarded(x):
            total += v
            if v > 1:
                raise ValueError
    except ValueError:
        total *= x[0]
    return total


def pairs_from_one_iterator(x):
    items = iter(x)
    return sum(a * np.sin(b) for a, b in zip(items, items, strict=True))


def builtin_iterators_in_parts(x):
    pairs, mapped, backward = enumerate(zip(x, x[1:], strict=False)), map(np.sin, x), reversed([x[0], x[1]])
    _, (a, b) = next(pairs)
    return a * b * next(mapped) * next(backward) + sum(k * c * d for k, (c, d) in pairs) + sum(mapped) * next(backward)


def generator_expression_in_parts(x):
    scale = x[0]
    items = (scale * a * b for a in x for b in x[:2] if a > 0)
    head = list(itertools.islice(items, 2))
    scale = x[1]
    return head[0] * head[1] + sum(items)


def generator_writes_between_steps(x):
    def steps(y):
        for i in range(1, len(y)):
            y[i] *= y[i - 1]
            yield

    y = np.sin(x)
    stream = steps(y)
    next(stream)
    y *= x
    for _ in stream:
        pass
    return y @ x


def flat_iterator(x):
    m = np.outer(x[:2], x[1:]).T
    m.flat[::4] = x[3]
    return sum(k * v * v for k, v in enumerate(m.flat)) * m.flat[1]


PROGRAMS = [
    next_in_a_loop,
    two_endless_generators_zipped,
    resumed_after_break,
    first_match,
    coroutine,
    recursive_generator,
    recursion_on_lengths,
    generator_in_an_attribute,
    generators_in_a_list,
    iterator_class,
    sequence_class,
    consumer_raises,
    pairs_from_one_iterator,
    builtin_iterators_in_parts,
    generator_expression_in_parts,
    generator_writes_between_steps,
    flat_iterator,
]


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("program", PROGRAMS)
def test_gradient(program, order):
    assert_gradient(program, X, order=order)


def test_zip_asks_a_generator_for_no_more_than_python_does():
    def numbers(log):
        while True:
            log.append("drawn")
            yield 2.0

    def f(x, log):
        return sum(x * k * v for k, v in zip(range(3), numbers(log), strict=False))

    log = []
    assert grad(f)(1.0, log) == 6.0
    assert len(log) == 3


def test_iterator_from_outside_advances_once_per_call():
    batches = iter([np.full(2, 1.0), np.full(2, 5.0)])
    slope = grad(lambda w: np.sum(w * next(batches)))
    assert [slope(1.0), slope(1.0)] == [2.0, 10.0]


def test_a_loop_is_not_unrolled_if_other_code_gets_its_list():
    def loss(x):
        powers, total = [1, 2], 0.0
        for k in powers:
            total = total + np.sum(x**k) * len(random.Random(0).sample(powers, 2)) * len(dir(powers))
        return total

    assert_gradient(loss, X, order=1)
    assert len(source(grad(loss), X).splitlines()) < 300
