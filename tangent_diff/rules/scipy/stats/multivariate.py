"""`scipy.stats`: densities of vectors."""

import types
from typing import Any

import numpy as np
from scipy import linalg, special, stats

from ...core.arithmetic import constant_copy
from ...core.objects import load
from ...table import POSITIVE, Body, Input, case, composite, constant
from .distributions import LOG_ROOT_TAU
from .univariate import as_double


def _on_support(offsets: Any, cov: Any) -> Any:
    """`_whitened` for the pseudo-inverse. The formulas hold near `cov` at its rank, and need no slope of a basis."""
    cov = np.tril(cov) + np.tril(cov, -1).T
    values, vectors = np.linalg.eigh(constant_copy(cov))
    least = 1e6 * np.finfo(float).eps * abs(values).max()
    if values.min() < -least:
        raise ValueError("The input matrix must be symmetric positive semidefinite.")
    is_kept = values > least
    basis = vectors[:, is_kept] / np.sqrt(values[is_kept])
    span = cov @ basis
    gram, core = span.T @ span, basis.T @ span  # cov == span @ inv(core) @ span.T
    parts = np.linalg.solve(gram, span.T @ offsets)
    log_root = 0.5 * (np.linalg.slogdet(gram)[1] - np.linalg.slogdet(core)[1])
    is_outside = np.linalg.norm(vectors[:, ~is_kept].T @ offsets, axis=0) >= 1e3 * least
    return (parts * (core @ parts)).sum(axis=0), log_root, len(core), is_outside


def _whitened(x: Any, mean: Any, cov: Any, allow_singular: Any, has_support: bool) -> Any:
    """The squared distance of each point from the mean, half the log-determinant, the rank and the dimension."""
    x, cov = np.asarray(as_double(x)), np.asarray(as_double(1.0 if cov is None else cov))
    mean = np.zeros(len(np.atleast_1d(cov))) if mean is None else np.atleast_1d(as_double(mean))
    if mean.ndim != 1 or cov.ndim > 2:
        raise NotImplementedError("the mean must be a vector, and the covariance no more than a matrix")
    points = np.reshape(x, (-1, len(mean))) if x.ndim < 2 else x
    offsets, cov = (points - mean).reshape(-1, len(mean)).T, cov if cov.ndim == 2 else cov * np.eye(len(mean))
    if constant(allow_singular):
        squares, log_root, rank, is_outside = _on_support(offsets, cov)
        squares = np.where(is_outside, np.inf, squares) if has_support else squares
    else:
        root = np.linalg.cholesky(cov)
        squares = (linalg.solve_triangular(root, offsets, lower=True, check_finite=False) ** 2).sum(axis=0)
        log_root, rank = np.log(np.diag(root)).sum(), len(mean)
    shape = x.shape[:-1] if x.ndim > 1 else -1 if constant(len(mean) == 1) and x.ndim else ()
    return np.squeeze(squares.reshape(shape)), log_root, rank, len(mean)


def _normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: Any = False) -> Any:
    squares, log_root, rank, _ = _whitened(x, mean, cov, allow_singular, True)
    return -0.5 * squares - log_root - rank * LOG_ROOT_TAU


def _student(x: Any, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: Any = False) -> Any:
    squares, log_root, _, count = _whitened(x, loc, shape, allow_singular, False)
    df, power = as_double(df), 0.5 * (as_double(df) + count)
    constants = special.gammaln(power) - special.gammaln(0.5 * df) - 0.5 * count * np.log(np.pi * df)
    return constants - log_root - power * np.log1p(squares / df)


def _dirichlet(x: Any, alpha: Any) -> Any:
    x, alpha = as_double(x), as_double(alpha)
    if constant(len(x) != len(alpha)):
        x = np.concatenate([x, 1.0 - x.sum(axis=0, keepdims=True)])
    if np.any(alpha <= 0) or np.any(x < 0) or np.any(abs(x.sum(axis=0) - 1.0) > 1e-9):
        raise ValueError("The parameters must be positive, and each point must lie within the simplex.")
    log_beta = special.gammaln(alpha).sum() - special.gammaln(alpha.sum())
    return np.squeeze(special.xlogy(alpha - 1.0, x.T).sum(axis=-1).T) - log_beta


def _multinomial(x: Any, n: Any, p: Any) -> Any:
    x, n, p = np.floor(as_double(x)), np.floor(as_double(n)), as_double(p)
    rest = 1.0 - p[..., :-1].sum(axis=-1, keepdims=True)  # SciPy uses this as the last probability
    rounding = constant_copy(np.where(abs(rest - p[..., -1:]) > 1e-15, 0.0, p[..., -1:] - rest))
    p = np.concatenate([p[..., :-1], rest + rounding], -1)
    value = special.gammaln(n + 1.0) + np.sum(special.xlogy(x, p) - special.gammaln(x + 1.0), -1)
    value = np.where(np.any(x < 0, -1) | (x.sum(axis=-1) != n), -np.inf, value)
    return np.where(np.any((p < 0) | (p > 1), -1) | (n < 0), np.nan, value)


def _register(name: str, formula: Body, density: str, point: Any, parameters: Body, *inputs: Input) -> None:
    distribution, methods = getattr(stats, name), (density, "log" + density)

    def of_method(method: str) -> None:
        def call(*xs: Any) -> Any:
            return getattr(getattr(stats, name), method)(np.array(point), *parameters(*xs))

        def call_by_class(*xs: Any) -> Any:
            return getattr(type(distribution), method)(distribution, np.array(point), *parameters(*xs))

        @composite(getattr(distribution, method), arrays=0, samples=[case(call, *inputs)])
        def evaluate(*args: Any, **kwds: Any) -> Any:
            return np.exp(formula(*args, **kwds)) if method == density else formula(*args, **kwds)

        # For a distribution held in a global, of which the compiler knows only the class.
        @composite(getattr(type(distribution), method), arrays=0, samples=[case(call_by_class, *inputs)])
        def of_instance(self: Any, /, *args: Any, **kwds: Any) -> Any:
            return evaluate(*args, **kwds)

    for method in methods:
        of_method(method)

    def call_frozen(*xs: Any) -> Any:
        return getattr(getattr(stats, name)(*parameters(*xs)), density)(np.array(point))

    @composite(distribution, arrays=0, samples=[case(call_frozen, *inputs)])
    def freeze(*args: Any, seed: Any = None, **kwds: Any) -> Any:
        def bound(method: str) -> Any:
            return lambda x: getattr(distribution, method)(x, *args, **kwds)

        def entropy() -> Any:
            return distribution.entropy(*args, **kwds)

        def rvs(size: Any = 1, random_state: Any = None) -> Any:
            return distribution.rvs(*args, **kwds, size=size, random_state=random_state)

        if seed is not None:
            raise NotImplementedError("a frozen distribution with a seed of its own is not followed")
        return types.SimpleNamespace(entropy=entropy, rvs=rvs, **{method: bound(method) for method in methods})

    @composite(type(distribution).__call__, arrays=0, samples=[case(call_frozen, *inputs)])
    def freeze_instance(self: Any, /, *args: Any, **kwds: Any) -> Any:
        return freeze(*args, **kwds)


_POINTS, _MATRIX, _WEIGHTS = ((0.5, 1.0), (-1.0, 0.2), (0.0, 0.3)), Input((2, 2), -1, 1), Input((3,), *POSITIVE)
_register(
    "multivariate_normal", _normal, "pdf", _POINTS, lambda mean, c: (mean, c + 3 * np.eye(2)), Input((2,)), _MATRIX
)
_register(
    "multivariate_t",
    _student,
    "pdf",
    _POINTS,
    lambda loc, c, df: (loc, c + 3 * np.eye(2), df),
    Input((2,)),
    _MATRIX,
    Input((), *POSITIVE),
)
_register("dirichlet", _dirichlet, "pdf", (0.2, 0.5, 0.3), lambda alpha: (alpha,), _WEIGHTS)
_register(
    "multinomial",
    _multinomial,
    "pmf",
    ((2, 0, 1), (1, 1, 1)),
    lambda w: (3, np.float64(w) / np.float64(w).sum()),
    _WEIGHTS,
)


def _of_frozen_normal(method: str) -> None:
    frozen = stats.multivariate_normal([0.5, 1.0], [[2.0, 0.3], [0.3, 1.0]])
    function = getattr(type(frozen), method)

    @composite(function, arrays=0, samples=[case(lambda x: function(frozen, x), (3, 2))])
    def evaluate(self: Any, x: Any) -> Any:
        mean, cov, allow_singular = [load(self, name, True) for name in ("mean", "cov", "allow_singular")]
        return getattr(stats.multivariate_normal, method)(x, mean, cov, allow_singular)


_of_frozen_normal("pdf")
_of_frozen_normal("logpdf")
