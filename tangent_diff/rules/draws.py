"""Random draws whose parameters are differentiated.

Each is written as a function of a standard draw that takes the same numbers from the generator, so a seeded program
sees the values that it would have seen.
"""

from typing import Any

import numpy as np

from .arguments import numeric, require_real
from .arithmetic import astype
from .shapes import as_shape, common_shape
from .table import POSITIVE, Body, Input, case, composite, constant, is_array, is_constant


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


def _multivariate_normal(draw: Any, mean: Any, cov: Any, size: Any = None, *, method: str = "svd") -> Any:
    mean, cov = np.asarray(mean, float), np.asarray(cov, float)
    if mean.ndim != 1 or cov.ndim != 2 or constant(method) not in ("svd", "cholesky"):
        raise NotImplementedError("it takes a vector, a matrix and the method 'svd' or 'cholesky'")
    if method == "cholesky":
        root = np.linalg.cholesky(cov).T
    else:
        _, s, vh = np.linalg.svd(cov, full_matrices=False)
        root = np.sqrt(s)[:, None] * vh
    return mean + draw(size=(*(() if size is None else as_shape(size)), len(mean))) @ root


def _register(name: str, body: Body, standard: str, call: Body, *inputs: Input) -> None:
    def finish(value: Any) -> Any:
        return value if value.ndim else float(value)

    def of_class(cls: Any, seeded: Body) -> None:
        @composite(
            getattr(cls, name), arrays=0, samples=[case(lambda *xs: call(getattr(seeded(7), name), *xs), *inputs)]
        )
        def of_generator(generator: Any, /, *args: Any, **kwargs: Any) -> Any:
            return finish(body(getattr(generator, standard), *args, **kwargs))

    of_class(np.random.Generator, np.random.default_rng)
    of_class(np.random.RandomState, np.random.RandomState)

    def with_seed(*xs: Any) -> Any:
        np.random.seed(7)
        return call(getattr(np.random, name), *xs)

    @composite(getattr(np.random, name), arrays=0, samples=[case(with_seed, *inputs)])
    def of_module(*args: Any, **kwargs: Any) -> Any:
        return finish(body(getattr(np.random, standard), *args, **kwargs))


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
_register(
    "multivariate_normal",
    _multivariate_normal,
    "standard_normal",
    lambda draw, x, y: draw(x, y @ y.T + np.eye(3), 2),
    _ROW,
    Input((3, 3)),
)


def _shuffle(source: Any, x: Any) -> None:
    """A shuffle makes the same swaps whatever the array holds."""
    if not is_array(x) or x.ndim == 0:
        raise NotImplementedError("only an array is shuffled in sight of the compiler")
    x[...] = x[source.permutation(len(x))]


def _shuffled(make: Body) -> Any:
    def call(x: Any) -> Any:
        y = 2 * x
        make(7).shuffle(y)
        return y

    return [case(call, (4, 2))]


def _seeded_module(seed: int) -> Any:
    np.random.seed(seed)
    return np.random


composite(np.random.Generator.shuffle, arrays=0, samples=_shuffled(np.random.default_rng))(_shuffle)
composite(np.random.RandomState.shuffle, arrays=0, samples=_shuffled(np.random.RandomState))(_shuffle)


@composite(np.random.shuffle, arrays=0, samples=_shuffled(_seeded_module))
def shuffle(x: Any) -> None:
    _shuffle(np.random, x)
