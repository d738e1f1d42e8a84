"""The scan behind the derivatives of running products."""

from __future__ import annotations

from typing import Any


def fold_back(terms: Any, factors: Any) -> Any:
    """`y[k] = terms[k] + factors[k] * y[k + 1]` along the first axis. `factors` is one row shorter than `terms`.

    Nothing is divided, so factors may be zero. Each pass doubles the number of terms that a row has gathered.
    """
    result, reach = terms.copy(), 1
    while reach < len(result):
        result[:-reach] += factors * result[reach:]
        factors = factors[:-reach] * factors[reach:]
        reach *= 2
    return result
