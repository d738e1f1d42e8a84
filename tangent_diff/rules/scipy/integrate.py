"""`scipy.integrate`: quadrature of sampled values."""

from typing import Any

import numpy as np
from scipy import integrate

from ..arguments import as_returned, numeric, result_dtype
from ..table import POSITIVE, Input, case, composite, constant

_STEPS = Input((6,), *POSITIVE)


@composite(integrate.trapezoid, samples=[case(integrate.trapezoid, (2, 4), (4,))])
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.trapezoid(y, x, dx, axis)


def _values_and_steps(y: Any, x: Any, dx: Any, axis: int) -> Any:
    """Both with the axis of integration last."""
    y = np.moveaxis(y, axis, -1)
    if x is None:
        return y, np.full(y.shape[-1] - 1, dx, result_dtype(y.real, dx, 1.0))
    x = numeric(x)
    steps = np.diff(x if x.ndim == 1 else np.moveaxis(x, axis, -1))
    if steps.shape[-1] != y.shape[-1] - 1:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return y, steps


@composite(
    integrate.cumulative_trapezoid,
    samples=[case(lambda y, x: integrate.cumulative_trapezoid(y, x, axis=0, initial=0), (4, 2), (4,))],
)
def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    if constant(initial) not in (None, 0):
        raise NotImplementedError("initial must be None or 0")
    y, steps = _values_and_steps(y, x, dx, axis)
    totals = np.cumsum(steps * (y[..., 1:] + y[..., :-1]) / 2.0, -1)
    return np.moveaxis(totals if initial is None else np.pad(totals, [(0, 0)] * (y.ndim - 1) + [(1, 0)]), -1, axis)


@composite(
    integrate.simpson,
    samples=[
        case(lambda y, h: integrate.simpson(y, x=h.cumsum()), (2, 6), _STEPS),
        case(lambda y, dx: integrate.simpson(y, dx=dx, axis=0), (5, 2), ()),
        case(integrate.simpson, (2,)),
    ],
)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    total = _by_parabolas(*_values_and_steps(y, x, dx, axis))
    return total if x is None or total.dtype != np.float32 else as_returned(total, _simpson_over, numeric(x))


def _simpson_over(x: Any) -> Any:
    return integrate.simpson(x, x=x)


def _by_parabolas(y: Any, h: Any) -> Any:
    end = (y.shape[-1] - 1) // 2 * 2
    before, after, span = h[..., 0:end:2], h[..., 1:end:2], h[..., 0:end:2] + h[..., 1:end:2]
    middles = span * span / (before * after) * y[..., 1:end:2]
    parabolas = (2 - after / before) * y[..., 0:end:2] + middles + (2 - before / after) * y[..., 2 : end + 1 : 2]
    total = np.sum(span / 6 * parabolas, -1)
    if y.shape[-1] == 2:
        return total + 0.5 * h[..., 0] * (y[..., 0] + y[..., 1])
    if y.shape[-1] % 2 == 0:  # the last interval takes the parabola through the last three points
        before, last = h[..., -2], h[..., -1]
        ends = (2 * last + 3 * before) * y[..., -1] - last * last / before * y[..., -3]
        return total + last / 6 * (ends / (before + last) + (last / before + 3) * y[..., -2])
    return total
