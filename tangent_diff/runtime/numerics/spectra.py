"""Gaps and divided differences of eigenvalues or singular values, which may be equal, or equal but for rounding.

A matrix of pairs has `i` and `j` as its last two axes. Tolerances are powers of the dtype's epsilon.
"""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from ..arrays import namespace
from ..errors import DifferentiationError, running_chain

_CLOSE = 0.45  # a lean pass leaves a gap below this power to a careful one
_TIED = 0.6  # the chain rule has too few digits left for a gap below this power
_NOISE = 64  # the rounding of a function of the values, in units of its last place


def _epsilon(values: Any) -> float:
    return float(np.finfo(values.dtype).eps)


def _pair(x: Any) -> tuple[Any, Any]:
    return x[..., :, None], x[..., None, :]


def _gaps(x: Any) -> Any:
    return x[..., None, :] - x[..., :, None]


def _largest(x: Any) -> Any:
    """The largest finite magnitude, for each matrix of pairs."""
    xp = namespace(x)
    sizes = xp.where(xp.isfinite(x), abs(x), 0)
    return (sizes.max(-1, keepdims=True) if x.shape[-1] else sizes.sum(-1, keepdims=True))[..., None]


def _diagonal(values: Any) -> Any:
    return namespace(values).eye(values.shape[-1], dtype=bool)


def _tied(values: Any, order: int) -> Any:
    """A derivative divides by a gap once for each order."""
    return abs(_gaps(values)) <= _epsilon(values) ** (_TIED / order) * _largest(values)


def _inverse(gaps: Any, is_zero: Any) -> Any:
    return 1 / namespace(gaps).where(is_zero, np.inf, gaps).astype(gaps.dtype, copy=False)


def reciprocal_gaps(values: Any, order: int = 1) -> Any:
    """`1 / (values[j] - values[i])`, and 0 on the diagonal. It is NaN where the values are too close for that."""
    xp, gaps = namespace(values), _gaps(values)
    is_close = abs(gaps) <= _epsilon(values) ** (_CLOSE / order) * xp.maximum(_largest(values), 1)
    return _inverse(xp.where(is_close, np.nan, gaps).astype(gaps.dtype, copy=False), _diagonal(values))


def reciprocal_wide_gaps(values: Any, order: int = 1) -> Any:
    """Likewise, but 0 where the values are tied. `require_distinct` checks that those are not needed."""
    return _inverse(_gaps(values), _tied(values, order))


def _refuse(why: str) -> NoReturn:
    raise DifferentiationError(
        "eigenvalues or singular values are equal, or too close to tell apart, and their vectors are not unique",
        running_chain(),
        why,
        "Use all the vectors of a repeated value alike, as in (V * f(w)) @ V.T, V[:, :k] @ V[:, :k].T or U @ Vt, with "
        "no write into w or V. Or move the values apart, or pass the vectors through stop_gradient.",
    )


def require_distinct(values: Any, used: Any, order: int) -> None:
    if (_tied(values, order) & ~_diagonal(values) & used).any():
        _refuse("The result may depend on which ones were chosen.")


def require_rank(values: Any, weights: Any, slopes: Any) -> Any:
    """The singular values of a matrix that is not square, whose vectors for 0 must have no weight."""
    is_zero = values <= _epsilon(values) ** _TIED
    if (
        is_zero & (abs(weights) > 2 * abs(slopes) * values + _NOISE * _epsilon(values) * _largest(weights)[..., 0])
    ).any():
        _refuse("A singular value is 0, and the result depends on its vector.")
    return values


def divided_differences(values: Any, spectrum: Any, f: Any, slopes: Any, unit: float, is_unused: Any) -> tuple:
    """`(f[j] - f[i]) / (values[j] - values[i])`, or the mean of the slopes where rounding spoils that quotient.

    Also gives where the mean is taken, and the reciprocal gaps elsewhere. Ties are those of `spectrum`. The function
    may round its argument as it would one of the size `unit`, as `log(1 + w)` does.
    """
    xp, eps, gaps = namespace(values), _epsilon(values), _gaps(values)
    (f_i, f_j), (slope_i, slope_j), size = _pair(f), _pair(slopes), _largest(values)
    rise, mean, bend = f_j - f_i, (slope_i + slope_j) / 2, abs(slope_j - slope_i)
    error, reach = abs(rise - mean * gaps), xp.maximum(size, unit)
    noise = _NOISE * eps * xp.maximum(_largest(f), abs(mean) * reach)
    steepness = xp.where(abs(gaps) <= eps**0.5 * size, xp.maximum(_largest(slopes), abs(mean)), abs(mean))
    is_straight = (bend <= eps ** (1 / 3) * steepness) & (error <= noise)
    is_mean = (error <= _NOISE * eps * (abs(f_i) + abs(f_j) + abs(mean * values[..., None]))) | is_straight
    is_mean = (is_mean & (abs(gaps) <= eps ** (1 / 3) * reach)) | (gaps == 0)
    jumps = abs(rise) > 2 * xp.maximum(abs(slope_i), abs(slope_j)) * abs(gaps) + noise
    if (_tied(spectrum, 1) & ~is_unused & (jumps | ((gaps == 0) & (bend > eps ** (1 / 3) * steepness)))).any():
        _refuse("The result treats them differently, so it depends on which ones were chosen.")
    inverse, is_mean = _inverse(gaps, is_mean | is_unused), is_mean & ~is_unused
    return xp.where(is_mean, mean, rise * inverse), is_mean, inverse


def second_differences(values: Any, first: Any, is_mean: Any, slopes: Any, bends: Any, is_unused: Any) -> tuple:
    """`f[w_i, w_i, w_j]`; the pairs for which it gives `f[w_i, w_k, w_j]` as a mean; the others' reciprocal gaps."""
    xp, gaps = namespace(values), _gaps(values)
    (slope_i, slope_j), (bend_i, bend_j) = _pair(slopes), _pair(bends)
    second = xp.where(is_mean, (2 * bend_i + bend_j) / 6, (first - slope_i) * _inverse(gaps, is_mean | is_unused))
    # The mean holds only for a pair that is much closer to each other than to a kink, a jump or a pole.
    is_rough = ~is_mean & ~is_unused & (abs(first - (slope_i + slope_j) / 2) > 1e-3 * abs(first))
    room = xp.where(is_rough, abs(gaps), np.inf).min(-1, keepdims=True)
    is_near = is_mean & (abs(gaps) <= _epsilon(values) ** 0.25 * room)
    return second, is_near, _inverse(gaps, is_near | is_unused)


def slopes_apart(values: Any, spreading: Any, shifting: Any) -> Any:
    """How fast each `f[i]` parts from that of its nearest value, for an `f` that treats all the values alike.

    The last two are the slopes of `f` as each value moves by its position, and as all move by 1.
    """
    xp = namespace(values)
    if values.shape[-1] < 2:
        return xp.zeros_like(shifting)
    is_uneven = abs(_gaps(shifting)) > 1e-3 * xp.maximum(_largest(shifting), _largest(spreading))
    if (_tied(values, 1) & is_uneven).any():
        _refuse("The result is not a symmetric function of them, so it has no second derivative.")
    steps, gaps = xp.diff(spreading), abs(xp.diff(values))
    step_before, gap_before = (xp.concatenate([each[..., :1], each], -1) for each in (steps, gaps))
    step_after, gap_after = (xp.concatenate([each, each[..., -1:]], -1) for each in (steps, gaps))
    return xp.where(gap_before <= gap_after, step_before, step_after)
