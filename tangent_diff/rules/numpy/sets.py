"""Distinct values, and sets of them. NumPy finds the indices, and indexing carries the derivative."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...ir.nodes import numeric_type
from ...ir.primitive import Primitive
from ...ir.types import Numeric, fresh_length
from ..arguments import along, numpy_call, require_inexact
from ..table import Body, case, composite, constant, normalize_axis
from .linalg.factorisations import named_result


def _infer_distinct(
    ar: Any, index: bool, inverse: bool, counts: bool, axis: Any, equal_nan: bool
) -> tuple[Numeric, ...]:
    found, count = numeric_type(ar), fresh_length()
    rank = np.unique(np.ones((1,) * found.ndim), return_inverse=True, axis=axis)[1].ndim
    places = replace(found.array([count]), dtype=np.dtype(np.intp))
    values = found.array([count] if axis is None else (*found.shape[:axis], count, *found.shape[axis + 1 :]))
    return values, places, places.array(found.shape if axis is None else [fresh_length() for _ in range(rank)]), places


_distinct = Primitive(
    "unique", _infer_distinct, numpy_call("unique", axis=None, equal_nan=True), static=(4, 5), hint="distinct"
)


def _all_of_unique(ar: Any, axis: Any, equal_nan: Any) -> Any:
    require_inexact(ar)
    ar, axis = np.atleast_1d(ar), None if axis is None else normalize_axis(axis, ar.ndim)
    _, index, inverse, counts = _distinct(ar, True, True, True, axis, bool(constant(equal_nan)))
    return np.ravel(ar)[index] if axis is None else ar[along(axis, index)], index, inverse, counts


@composite(
    np.unique,
    samples=[
        case(np.unique, (2, 3)),
        case(lambda x: np.unique(x, True, True, True), (2, 3)),
        case(lambda x: np.unique(x[[0, 1, 0]], return_inverse=True, axis=0), (2, 3)),
    ],
)
def unique(
    ar: Any,
    return_index: Any = False,
    return_inverse: Any = False,
    return_counts: Any = False,
    axis: Any = None,
    *,
    equal_nan: Any = True,
) -> Any:
    wanted = True, constant(return_index), constant(return_inverse), constant(return_counts)
    every = _all_of_unique(ar, axis, equal_nan)
    found = tuple([every[k] for k in (0, 1, 2, 3) if wanted[k]])
    return found[0] if len(found) == 1 else found


def _standard_form(function: Body, *fields: int) -> None:
    @composite(function, samples=[case(function, (2, 3))])
    def distinct(x: Any) -> Any:
        every = _all_of_unique(x, None, False)
        return named_result(function, *[every[k] for k in fields])


_standard_form(np.unique_all, 0, 1, 2, 3)
_standard_form(np.unique_inverse, 0, 2)
_standard_form(np.unique_counts, 0, 3)

_unordered = Primitive(
    "unique_values", lambda x: numeric_type(x).array([fresh_length()]), numpy_call("unique_values"), hint="distinct"
)


@composite(np.unique_values, samples=[case(lambda x: np.sort(np.unique_values(x)), (2, 3))])
def unique_values(x: Any) -> Any:
    ordered = _all_of_unique(x, None, False)[0]
    return ordered[np.searchsorted(ordered, _unordered(x))]  # NumPy may give them in any order


def _overlapping(function: Body) -> list:
    return [case(lambda x, y: function(x, np.append(x[:2], y)), (4,), (2,))]


@composite(np.union1d, arrays=2, samples=_overlapping(np.union1d))
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(np.concatenate((ar1, ar2), axis=None))


@composite(np.setdiff1d, arrays=2, samples=_overlapping(np.setdiff1d))
def setdiff1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    values = np.ravel(ar1) if constant(assume_unique) else unique(ar1)
    return values[~np.isin(values, ar2)]


@composite(np.setxor1d, arrays=2, samples=_overlapping(np.setxor1d))
def setxor1d(ar1: Any, ar2: Any, assume_unique: Any = False) -> Any:
    return np.sort(np.concatenate([setdiff1d(ar1, ar2, assume_unique), setdiff1d(ar2, ar1, assume_unique)]))


@composite(np.intersect1d, arrays=2, samples=_overlapping(np.intersect1d))
def intersect1d(ar1: Any, ar2: Any, assume_unique: Any = False, return_indices: Any = False) -> Any:
    first, first_places = unique(np.asarray(ar1, np.result_type(ar1.dtype, ar2.dtype)), True)
    second, second_places = unique(np.asarray(ar2, first.dtype), True)
    shared = np.isin(first, second)
    if constant(return_indices):
        return first[shared], first_places[shared], second_places[np.isin(second, first)]
    return first[shared]
