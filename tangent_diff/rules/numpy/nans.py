"""Reductions that skip NaN. A skipped element is masked, so it puts no NaN into the gradient."""

from typing import Any

import numpy as np

from ..arguments import require_floats, require_inexact
from ..core.arithmetic import astype
from ..core.reductions import root_of_squares
from ..table import Body, case, composite, constant, static


def with_gaps(x: Any) -> Any:
    """For samples: a matrix with some of its entries missing."""
    return np.where(np.eye(x.shape[0], x.shape[1], dtype=bool), np.nan, x)


def _samples(function: Body) -> list:
    return [case(lambda x: function(with_gaps(x)), (3, 4)), case(lambda x: function(with_gaps(x), axis=1), (3, 4))]


def _present(a: Any, where: Any = True) -> Any:
    require_inexact(a)
    return ~np.isnan(a) if where is True else ~np.isnan(a) & where


def _with_neutral(function: Body, plain: Body, neutral: float) -> None:
    @composite(function, samples=_samples(function))
    def reduce(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
        return plain(np.where(_present(a), a, neutral), axis, dtype, **options)


_with_neutral(np.nansum, np.sum, 0.0)
_with_neutral(np.nanprod, np.prod, 1.0)
_with_neutral(np.nancumsum, np.cumsum, 0.0)
_with_neutral(np.nancumprod, np.cumprod, 1.0)


def _extreme(function: Body, plain: Body, worst: float) -> None:
    @composite(function, samples=_samples(function))
    def reduce(a: Any, axis: Any = None, *, keepdims: Any = False, initial: Any = None, where: Any = True) -> Any:
        present = _present(a, where)
        best = plain(np.where(present, a, worst), axis, keepdims=keepdims, initial=initial)
        return np.where(np.any(present, axis, keepdims=keepdims), best, np.nan) if initial is None else best


_extreme(np.nanmax, np.max, -np.inf)
_extreme(np.nanmin, np.min, np.inf)


@composite(np.nanmean, samples=_samples(np.nanmean))
def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True) -> Any:
    return np.mean(a, axis, dtype, keepdims=keepdims, where=_present(a, where))


@composite(np.nanvar, samples=[*_samples(np.nanvar), case(lambda x: np.nanvar(with_gaps(x), 0, ddof=1), (4, 3))])
def nanvar(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = True, **options: Any
) -> Any:
    present = _present(a, where)
    spread = np.var(a, axis, dtype, keepdims=keepdims, where=present, **options)
    lost = options.get("correction", options.get("ddof", 0))
    return np.where(np.sum(present, axis, keepdims=keepdims) > lost, spread, np.nan)


@composite(np.nanstd, samples=_samples(np.nanstd))
def nanstd(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return root_of_squares(nanvar(a, axis, dtype, **options))


@static
def _largest(dtype: np.dtype) -> Any:
    return np.finfo(dtype).max


@composite(np.nan_to_num, samples=[case(lambda x, y: np.nan_to_num(with_gaps(x), nan=y), (2, 3), ())])
def nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind == "c" and constant(copy):
        real, imaginary = [nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag)]
        return real + 1j * imaginary
    require_floats(x)
    high = _largest(x.dtype) if posinf is None else posinf
    low = -_largest(x.dtype) if neginf is None else neginf
    bounded = np.where(x == np.inf, high, np.where(x == -np.inf, low, x))
    result = astype(np.where(np.isnan(x), nan, bounded), x.dtype, copy=False)
    if copy or not isinstance(x, np.ndarray):
        return result
    x[...] = result
    return x if x.ndim else result
