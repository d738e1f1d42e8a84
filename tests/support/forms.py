"""Turns one line of NumPy over a few standard arrays into a function, and checks its derivatives."""

import re

import numpy as np
from differences import assert_gradient
from numpy.testing import assert_allclose

from tangent_diff import grad

# {name: (shape, low, high)}
INPUTS = {
    "s": ((), 0.4, 0.9),
    "r": ((), 1.2, 1.8),
    "v": ((4,), -2, 2),
    "w": ((4,), -2, 2),
    "u": ((3,), -2, 2),
    "p": ((4,), 0.2, 0.8),
    "y": ((8,), -2, 2),
    "e": ((1,), -2, 2),
    "m": ((3, 4), -2, 2),
    "n": ((3, 4), 0.2, 0.8),
    "o": ((1, 4), -2, 2),
    "a": ((3, 3), -1, 1),
    "b": ((3, 3), -1, 1),
    "t": ((2, 3, 4), -2, 2),
    "k": ((2, 3, 3), -1, 1),
}
_HEADER = """
import cmath
import copy
import math

import numpy as np
from numpy import polynomial as P
from numpy.lib.stride_tricks import as_strided, sliding_window_view
{imports}
MASK = np.array([True, False, True, True])
I = np.eye(3)
POLYNOMIAL, SERIES = np.poly1d([1.0, -2.0, 0.5]), P.Chebyshev([1.0, 2.0, -0.5], [0, 3])


@np.vectorize
def ramp(x, slope=2.0):
    return slope * x if x > 0 else 0



def pd(x):
    return x @ x.conj().mT + 2 * np.eye(x.shape[-2])


def rng():
    return np.random.default_rng(5)


def gaps(x):
    return np.where(np.arange(x.size).reshape(x.shape) % 5 == 1, np.nan, x)


def form({names}):
    {statements}


def score(result, k=0):
    if isinstance(result, (tuple, list)):
        return sum([score(each, k + j) for j, each in enumerate(result)])
    values = np.asarray(result) * 1.0
    if values.dtype.kind == "c":
        values = values.real + 0.6 * values.imag
    return np.sum(np.sin(0.5 * values + k + np.arange(values.size).reshape(values.shape)))


def loss({names}):
    return score(form({names}))


def with_result({names}):
    result = form({names})
    return score(result), result
"""
_IMPORTS = {
    "sl": "from scipy import linalg as sl",
    "sp": "from scipy import special as sp",
    "sf": "from scipy import fft as sf",
    "st": "from scipy import stats as st",
    "sg": "from scipy import signal as sg",
    "sd": "from scipy.spatial import distance as sd",
    "ip": """from scipy import interpolate as ip
KNOTS, HEIGHTS = [-2.0, -0.5, 0.1, 1.0, 2.0], [0.0, 1.0, 3.0, 2.0, 5.0]
PCHIP, SPLINE = ip.PchipInterpolator(KNOTS, HEIGHTS), ip.make_interp_spline(KNOTS, HEIGHTS)
TABLE = ip.interp1d(KNOTS, HEIGHTS, bounds_error=False, fill_value=(-1, 7))
""",
    "nd": "from scipy import ndimage as nd",
    "si": "from scipy import integrate as si",
}


def _names(line):
    code = re.sub(r"\"[^\"]*\"|'[^']*'", "", line)
    return [name for name in INPUTS if re.search(rf"(?<![\w.]){name}\b(?!=[^=])", code)]


def program(line):
    """A module whose function `form` runs the line. Semicolons part statements, and the last is the result."""
    *statements, result = line.split("; ")
    return _HEADER.format(
        imports="\n".join(text for name, text in _IMPORTS.items() if re.search(rf"\b{name}\.", line)),
        names=", ".join(_names(line)),
        statements="\n    ".join([*statements, f"return {result}"]),
    )


def arguments(line, imaginary=""):
    """Those that are named in `imaginary` are complex."""
    values = [np.random.default_rng(ord(name)).uniform(*INPUTS[name][1:], INPUTS[name][0]) for name in _names(line)]
    parts = [np.random.default_rng(k).uniform(0.1, 0.5, each.shape) for k, each in enumerate(values)]
    values = [x + 1j * y if name in imaginary else x for name, x, y in zip(_names(line), values, parts, strict=True)]
    return [each if each.ndim else each.item() for each in values]


def assert_same(got, wanted):
    if isinstance(wanted, (tuple, list)):
        assert getattr(got, "_fields", None) == getattr(wanted, "_fields", None)
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    else:
        got, wanted = np.asarray(got), np.asarray(wanted)
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), f"{got!r} in place of {wanted!r}"
        assert_allclose(got * 1.0, wanted * 1.0, rtol=1e-9, atol=1e-11)


def check(module, line, order, imaginary=""):
    """The line gives what it gives in NumPy, shapes and dtypes included, and its derivatives agree with differences."""
    assert_gradient(module.loss, *arguments(line, imaginary), argnums=range(len(_names(line))), order=order)
    assert_same(
        grad(module.with_result, has_aux=True)(*arguments(line, imaginary))[1], module.form(*arguments(line, imaginary))
    )
