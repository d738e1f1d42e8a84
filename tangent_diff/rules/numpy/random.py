"""Random draws whose parameters are differentiated.

Each is written as a function of a standard draw that takes the same numbers from the generator, so a seeded program
sees the values that it would have seen.
"""

import random
from typing import Any

import numpy as np

from ...ir.nodes import Op, Var
from ...ir.primitive import Effect, Primitive, RuleKind
from ...ir.types import INT, Numeric
from ...runtime import call_method
from ..arguments import numeric, require_inexact, require_real, written
from ..core.arithmetic import as_dtype, astype
from ..core.shapes import as_dim, as_shape, common_shape
from ..table import POSITIVE, Body, Input, case, composite, constant, is_array, is_constant, is_numeric, same_type

GENERATORS = np.random.Generator, np.random.RandomState, random.Random  # those whose state can be put back


def generator_of(draw: Op) -> Any:
    """What a draw advances: a variable or a constant."""
    callee = draw.args[0]
    if isinstance(callee, Var) or callee is call_method:
        return callee if isinstance(callee, Var) else draw.args[1][0]
    owner = getattr(callee, "__self__", callee)
    is_global = owner is np.random or getattr(owner, "__module__", None) == "numpy.random"
    return np.random.random.__self__ if is_global and not isinstance(owner, GENERATORS) else owner  # type: ignore[attr-defined]


def _parameters(size: Any, *values: Any) -> Any:
    """The size of the draw, then the parameters in double precision."""
    if all([is_constant(value) for value in values]):
        raise NotImplementedError("it has no derivative in its shape parameters")
    values = tuple([numeric(value) for value in values])
    require_real(*values)
    values = tuple([value if is_constant(value) else astype(value, float, copy=False) for value in values])
    if size is None:
        return common_shape(*values) or None, *values
    for value in values:
        if value.ndim and common_shape(np.zeros(size, bool), value) != as_shape(size):
            raise ValueError("shape mismatch: objects cannot be broadcast to a single shape")
    return size, *values


def _not_negative(scale: Any) -> Any:
    if np.any(scale < 0) if scale.ndim else scale < 0:
        raise ValueError("scale < 0")
    return scale


def _shifted(draw: Any, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    size, loc, scale = _parameters(size, loc, scale)
    return loc + _not_negative(scale) * draw(size=size)


def _scaled(draw: Any, scale: Any = 1.0, size: Any = None) -> Any:
    size, scale = _parameters(size, scale)
    return _not_negative(scale) * draw(size=size)


def _uniform(draw: Any, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    size, low, high = _parameters(size, low, high)
    return low + (high - low) * draw(size=size)


def _lognormal(draw: Any, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return np.exp(_shifted(draw, mean, sigma, size))


def _gamma(draw: Any, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
    size, shape, scale = _parameters(size, shape, scale)
    return _not_negative(scale) * draw(shape, size=size)


def _weibull(draw: Any, a: Any, size: Any = None) -> Any:
    size, a = _parameters(size, a)
    return draw(size=size) ** (1.0 / _not_negative(a))


def _pareto(draw: Any, a: Any, size: Any = None) -> Any:
    size, a = _parameters(size, a)
    return np.expm1(draw(size=size) / _not_negative(a))


def _power(draw: Any, a: Any, size: Any = None) -> Any:
    size, a = _parameters(size, a)
    return (-np.expm1(-draw(size=size))) ** (1.0 / _not_negative(a))


def _triangular(draw: Any, left: Any, mode: Any, right: Any, size: Any = None) -> Any:
    size, left, mode, right = _parameters(size, left, mode, right)
    if np.any((left > mode) | (mode > right) | (left == right)):
        raise ValueError("it needs left <= mode <= right, and left < right")
    u, width = draw(size=size), right - left
    rising, falling = left + np.sqrt(u * (mode - left) * width), right - np.sqrt((1.0 - u) * (right - mode) * width)
    return np.where(u <= (mode - left) / width, rising, falling)


def _multivariate_normal(
    draw: Any, mean: Any, cov: Any, size: Any = None, check_valid: Any = "warn", tol: Any = 1e-8, *, method: str = "svd"
) -> Any:
    mean, cov = np.asarray(mean, float), np.asarray(cov, float)
    if mean.ndim != 1 or cov.ndim != 2 or constant(method) not in ("svd", "eigh", "cholesky"):
        raise NotImplementedError("it takes a vector, a matrix and the method 'svd', 'eigh' or 'cholesky'")
    if method == "cholesky":
        root = np.linalg.cholesky(cov).T
    elif method == "eigh":
        w, v = np.linalg.eigh(cov)
        root = (v * np.sqrt(abs(w))).T
    else:
        _, s, vh = np.linalg.svd(cov, full_matrices=False)
        root = np.sqrt(s)[:, None] * vh
    if constant(check_valid) == "raise" and not np.allclose(root.T @ root, cov, rtol=tol, atol=tol):
        raise ValueError("covariance is not symmetric positive-semidefinite.")
    return mean + draw(size=(*(() if size is None else as_shape(size)), len(mean))) @ root


def _seeded_module(seed: int) -> Any:
    np.random.seed(seed)
    return np.random


def _for_each_source(name: str, body: Body, call: Body, *inputs: Input) -> None:
    """Register a draw for both generator classes and for the module. `body` and `call` take that source first."""

    def samples(seeded: Body) -> list:
        return [case(lambda *xs: call(seeded(7), *xs), *inputs)]

    @composite(getattr(np.random.RandomState, name), arrays=0, samples=samples(np.random.RandomState))
    @composite(getattr(np.random.Generator, name), arrays=0, samples=samples(np.random.default_rng))
    def of_generator(generator: Any, /, *args: Any, **kwargs: Any) -> Any:
        return body(generator, *args, **kwargs)

    @composite(getattr(np.random, name), arrays=0, samples=samples(_seeded_module))
    def of_module(*args: Any, **kwargs: Any) -> Any:
        return body(np.random, *args, **kwargs)


def _register(name: str, body: Body, standard: str, call: Body, *inputs: Input) -> None:
    def from_standard(source: Any, /, *args: Any, **kwargs: Any) -> Any:
        value = body(getattr(source, standard), *args, **kwargs)
        return value if value.ndim else float(value)

    _for_each_source(name, from_standard, lambda source, *xs: call(getattr(source, name), *xs), *inputs)


_ROW, _COLUMN, _ONE = Input((3,), *POSITIVE), Input((2, 1), *POSITIVE), Input((), 1.0, 2.0)

_register("normal", _shifted, "standard_normal", lambda draw, x, y: draw(x, y) * draw(y[0, 0], size=3), _ROW, _COLUMN)
for _name in ("laplace", "logistic", "gumbel"):
    _register(_name, _shifted, _name, lambda draw, x, y: draw(x, y, (2, 3)), _ROW, _ONE)
_register("exponential", _scaled, "standard_exponential", lambda draw, x: draw(x), _ONE)
_register("rayleigh", _scaled, "rayleigh", lambda draw, x: draw(scale=x), _ROW)
_register("uniform", _uniform, "random", lambda draw, x, y: draw(-x, y), _ROW, _COLUMN)
_register("lognormal", _lognormal, "standard_normal", lambda draw, x, y: draw(-x, 0.3 * y, 3), _ROW, _ONE)
_register("gamma", _gamma, "standard_gamma", lambda draw, x: draw([[1.5], [2.5]], x), _ROW)
_register("weibull", _weibull, "standard_exponential", lambda draw, x: draw(x, 4), _ONE)
_register("pareto", _pareto, "standard_exponential", lambda draw, x: draw(x + 2, 4), _ONE)
_register("power", _power, "standard_exponential", lambda draw, x: draw(x, 4), _ONE)
_register("triangular", _triangular, "random", lambda draw, x, y: draw(-x, 0.1 * y, y, (2, 3)), _ROW, _ONE)
_register(
    "multivariate_normal",
    _multivariate_normal,
    "standard_normal",
    lambda draw, x, y: draw(x, y @ y.T + np.eye(3), 2),
    _ROW,
    Input((3, 3)),
)


# Choices and shuffles. The indices that they draw do not depend on the array's values.


def _floats(x: Any) -> Any:
    if not (is_array(x) or isinstance(x, (list, tuple))) or not is_numeric(np.asarray(x)):
        raise NotImplementedError("it does not pick from an array of numbers")
    require_inexact(np.asarray(x))
    return np.asarray(x)


def _shuffle(source: Any, x: Any, axis: int = 0) -> None:
    if not is_array(x) or x.ndim == 0:
        raise NotImplementedError("only an array is shuffled in sight of the compiler")
    x[...] = np.take(x, source.permutation(x.shape[axis]), axis)


def _permutation(source: Any, x: Any, axis: int = 0) -> Any:
    return np.take(_floats(x), source.permutation(_floats(x).shape[axis]), axis)


def _infer_picks(source: Any, count: Any, shape: Any, *options: Any) -> Numeric:
    return INT if shape is None else Numeric(np.dtype(int), tuple(map(as_dim, shape)))


def _spell_picks(py: Any, source: Any, count: Any, shape: Any, replace: Any, p: Any) -> Any:
    sizes = () if shape is None else (py.lengths(shape),)
    return py.value(source).member("choice")(count, *sizes, **({} if replace is True else {"replace": replace}), p=p)


# A primitive, because a trial call cannot find the result's type: dummy probabilities would not sum to one.
_weighted_picks = Primitive("draw", _infer_picks, _spell_picks, effect=Effect.OBSERVE, hint="picks", draws=True)


def _choice(
    source: Any, a: Any, size: Any = None, replace: Any = True, p: Any = None, axis: int = 0, **options: Any
) -> Any:
    if p is None or options or (isinstance(size, tuple) and not size):
        return np.take(_floats(a), source.choice(_floats(a).shape[axis], size, replace, p, **options), axis)
    shape, weights = None if size is None else as_shape(size), np.asarray(p)
    if is_numeric(a) and a.ndim == 0 and a.dtype.kind in "iu":
        return _weighted_picks(source, int(a), shape, replace, weights)
    return np.take(_floats(a), _weighted_picks(source, _floats(a).shape[axis], shape, replace, weights), axis)


_for_each_source("shuffle", _shuffle, lambda source, x: written(source.shuffle, 2 * x), Input((4,)))
_for_each_source("permutation", _permutation, lambda source, x: source.permutation(x), Input((4,)))
_for_each_source("choice", _choice, lambda source, x: source.choice(x, 5), Input((4,)))


@composite(
    np.random.Generator.permuted,
    arrays=0,
    samples=[case(lambda x: np.random.default_rng(7).permuted(x, axis=1), (2, 4))],
)
def permuted(self: Any, x: Any, *, axis: Any = None) -> Any:
    x = _floats(x)
    return np.ravel(x)[self.permuted(np.arange(x.size).reshape(x.shape), axis=axis)]


def _spell_filling(py: Any, generator: Any, name: str, like: Any, parameters: Any, problem: str) -> Any:
    return generator.member(name)(*parameters, dtype=py.type(like).dtype, out=py.np.empty_like(like))


# A draw with `out=` fills the array in memory order, so the temporary must have the same layout.
_filling = Primitive(
    "draw_like",
    lambda generator, name, like, *rest: same_type(like),
    _spell_filling,
    RuleKind.REFUSED,
    effect=Effect.OBSERVE,
    hint="draw",
    draws=True,
)


def _into_array(name: str, *parameters: float) -> None:
    def call(x: Any) -> Any:
        y = (2 * x).astype(np.float64)  # float32 would draw other numbers
        getattr(np.random.default_rng(7), name)(*parameters, dtype=y.dtype, out=y[1:])
        return x * y

    @composite(getattr(np.random.Generator, name), arrays=0, samples=[case(call, (3,))])
    def draw(self: Any, /, *args: Any, out: Any = None, **options: Any) -> Any:
        if out is None or len(args) != len(parameters) or len(options) > ("dtype" in options):
            raise NotImplementedError("it has no derivative in its shape parameters")
        if out.dtype != as_dtype(options.get("dtype", float)):
            raise TypeError("Supplied output array has the wrong type.")
        drawn = _filling(self, name, np.empty_like(out), args, "a draw has no derivative in its shape parameter")
        out[...] = drawn
        return out


for _name in ("random", "standard_normal", "standard_exponential"):
    _into_array(_name)
_into_array("standard_gamma", 2.0)
