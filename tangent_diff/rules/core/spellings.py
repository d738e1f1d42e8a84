"""Rules for the runtime's fast helpers, so that emitted source can be differentiated like any other."""

from typing import Any

import numpy as np

from ... import runtime
from ..table import case, composite


@composite(runtime.select, arrays=3, samples=[case(lambda x, y: runtime.select(x > 0, x, y), (2, 3), (2, 3))])
def select(mask: Any, then: Any, otherwise: Any) -> Any:
    return np.where(mask, then, otherwise)


@composite(runtime.halved_where, arrays=2, samples=[case(lambda x: +runtime.halved_where(x > 0, x), (2, 3))])
def halved_where(ties: Any, value: Any) -> Any:
    return np.where(ties, value / 2, value)


@composite(runtime.clipped, arrays=2, samples=[case(runtime.clipped, (2, 3), ())])
def clipped(r: Any, bound: Any) -> Any:
    return np.where(abs(r) < bound, r, bound * np.sign(r))


@composite(runtime.rows_times, arrays=2, samples=[case(runtime.rows_times, (2, 2, 3), (3, 2))])
def rows_times(stack: Any, matrix: Any) -> Any:
    return stack @ matrix


@composite(runtime.outer_sum, arrays=0, samples=[case(lambda x, y: runtime.outer_sum([x, -x], [y, y * y]), (2,), (3,))])
def outer_sum(columns: Any, rows: Any, shape: Any = (), dtype: Any = float) -> Any:
    return np.array(columns).T @ np.array(rows) if len(columns) else np.zeros(shape, dtype)


@composite(runtime.floats, samples=[case(lambda x: np.multiply(runtime.floats(x)[0], x), (2,))])
def floats(array: Any) -> Any:
    return array
