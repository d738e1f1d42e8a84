"""What generated programs can refer to. Each program gets its own copy of the definitions that it uses."""

import contextlib
import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

WEIGHTS = np.array([0.9, -0.4, 0.6, 1.3])
TILT = np.array([0.0113, 0.3271, -0.2149, 0.7433])  # breaks ties between equal elements
SCRATCH = np.zeros(4)
LOG = logging.getLogger("fuzz")


def backwards(v):
    return v[::-1]


def squash(v):
    v[1:] = np.sin(v[1:] * v[:-1])
    return v


def blend(v):
    return np.tanh(v * v[0])


CALLEES = [backwards, squash, blend, np.cos]


def scaled(value, factor):
    value *= factor
    return value


def add_then_multiply(target, source):
    target += np.sin(source)
    return np.tanh(target * source)


def relax(u, rate):
    u[1:] -= rate * np.sin(u[:-1])


def stash(v):
    SCRATCH[:] = np.sin(v)


def fold(values):
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    left = fold(values[:half])
    return np.sin(left) * fold(values[half:]) + left


def make_accumulator(total):
    def accumulate(v):
        nonlocal total
        previous, total = total, np.sin(total + v)
        return previous

    return accumulate


class Box:
    def __init__(self, data, level):
        self.data = data
        self.level = level

    @property
    def energy(self):
        return np.mean(self.data**2) * self.level

    @property
    def tail(self):
        return self.data[::-1]

    def absorb(self, v):
        self.data += self.level * np.sin(v)
        self.level = np.cos(self.level + v[0])
        return self.data

    def __call__(self, v):
        return np.tanh(self.data * v)

    def __mul__(self, other):
        return Box(self.data * other.level, self.level)


class LeakyBox(Box):
    def absorb(self, v):
        self.data = 0.5 * self.data
        return super().absorb(v[::-1])


@dataclass
class Record(Box):
    data: np.ndarray
    level: float


class Pair(NamedTuple):
    first: np.ndarray
    second: float


class Stop(Exception):
    pass


def checked(value):
    if value < 0.137:
        raise ValueError("too small")
    return np.sin(value)


def write_then_check(v, value):
    v[0] *= value
    v[1] = checked(value)
    return v


@contextlib.contextmanager
def halved(v):
    v *= 0.5
    try:
        yield v[::-1]
    finally:
        v *= 2.0


class Restoring:
    def __init__(self, v):
        self.v = v

    def __enter__(self):
        self.first = self.v[0]
        return self.v

    def __exit__(self, kind, error, traceback):
        self.v[0] = self.first
        return kind is ValueError


def running_products(values):
    product = 1.0
    for value in values:
        product = np.sin(product * value + 0.5)
        yield product
