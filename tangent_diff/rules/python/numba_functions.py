"""What Numba does around the source of a function."""

from typing import Any

import numpy as np

from ..core.shapes import common_shape


def over_elements(function: Any, dtype: Any, *args: Any) -> Any:
    """`numba.vectorize`"""
    arrays = [np.asarray(each) for each in args]
    shape = common_shape(*arrays)
    flat = [np.broadcast_to(each, shape).flatten() for each in arrays]
    result = np.empty(len(flat[0]), dtype)
    for k in range(len(result)):
        result[k] = function(*[each[k] for each in flat])
    return result.reshape(shape) if len(shape) else result[0]
