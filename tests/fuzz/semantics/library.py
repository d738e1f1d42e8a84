"""Definitions that programs use. This file is read as text, and a definition may use only earlier ones."""

import functools
from dataclasses import dataclass

import numpy as np

LOG = []
COUNT = 0
GAIN = 2.0
CURRENT = None  # the differentiated `model`, or another
SHARED = None  # the differentiated `state`, or another
ACTIVATION = np.sin


def square(z):
    return z * z


def countdown(n):
    yield from range(n, 0, -1)


def tick():
    global COUNT
    COUNT += 1


def echo(value, depth):
    """Recursion hides the type of `value` until run time."""
    return value if depth <= 0 else echo(value, depth - 1)


@functools.lru_cache
def features(scale):
    LOG.append("computed")
    return np.arange(1.0, 4.0) * scale / len(LOG)


class Base:
    def __call__(self, z):
        return z**2

    def apply(self, z):
        return 0.5 * z


class Derived(Base):
    pass


def cubed(self, z):
    return z**3


def patch(name):
    """Leaves `Derived` with this one method of its own."""
    methods = {"__call__": cubed, "apply": cubed, "__mul__": cubed, "__getitem__": cubed, "__bool__": lambda _: False}
    for each, method in methods.items():
        if each == name:
            setattr(Derived, each, method)
        elif each in vars(Derived):
            delattr(Derived, each)


class Part:
    def __init__(self, owner):
        self.owner = owner

    def __call__(self, z):
        return self.owner.w * z + self.owner.out


def applied(model, z):
    return np.sin(model.w * z) + model.out


class Model:
    def __init__(self, w, out, b, binding):
        self.w, self.out, self.b, self.calls = w, out, b, 0
        self.forward = {
            "nothing": np.tanh,
            "method": self.affine,
            "lambda": lambda z: self.w * z * self.b + self.out,
            "partial": functools.partial(applied, self),
            "partial of a method": functools.partial(self.affine, shift=0.5),
            "partial of a leaf": functools.partial(np.multiply, w),
            "back reference": Part(self),
        }[binding]

    def affine(self, z, shift=0.0):
        return self.w * z + self.b * self.out + shift

    def step(self, z):
        self.calls += 1
        self.out = np.tanh(self.w * z + self.out)


class Monitor:
    def __init__(self, model):
        self.model = model

    def activity(self):
        return np.sum(self.model.out**2 * self.model.w)


@dataclass
class Record:
    w: np.ndarray
    b: float


def advance(model, depth):
    if depth > 0:
        model.step(0.5)
        advance(model, depth - 1)


def unroll(model, z, depth):
    return z if depth <= 0 else unroll(model, np.tanh(model.forward(z)), depth - 1)


def update(table, depth):
    if depth > 0:
        table["w"] = np.sin(table["w"]) * table["b"]
        table["calls"] += 1
        update(table, depth - 1)


def extend(values, depth):
    if depth > 0:
        values.append(0.5 * values[-1] * values[0])
        extend(values, depth - 1)


def read_current(depth):
    return np.sum(CURRENT.w * CURRENT.out) if depth <= 0 else 0.5 * read_current(depth - 1)


def read_shared(depth):
    return np.sum(SHARED["w"] ** 2) if depth <= 0 else 0.5 * read_shared(depth - 1)


def log_then_fail(depth):
    LOG.append(depth)
    return [][0] if depth <= 0 else log_then_fail(depth - 1)
