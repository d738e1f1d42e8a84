"""Sorting and searching."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...ir.nodes import numeric_type
from ...ir.primitive import Complex, Primitive
from ...ir.types import Numeric
from ..arguments import numpy_call, require_inexact
from ..core import expansions
from ..core.indexing import take_along_axis
from ..table import case, composite, constant, general, normalize_axis, same_type


def _infer_places(ordered: Any, values: Any, side: str) -> Numeric:
    found = numeric_type(values)
    return replace(found.shaped(found.shape, np.intp), device=numeric_type(ordered).device)


_places = Primitive(
    "searchsorted",
    _infer_places,
    numpy_call("searchsorted", side="left"),
    static=(2,),
    hint="index",
    expansion=expansions.places,
)


@composite(
    np.searchsorted,
    method="searchsorted",
    arrays=2,
    samples=[case(lambda x: x * np.searchsorted([-1.0, 0.0, 1.0], x, "right"), (2, 3))],
)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    return _places(a if sorter is None else a[sorter], v, side)


@composite(
    np.sort,
    samples=[
        case(lambda x: np.sort(x, axis=0) * np.sort(x), (3, 4)),
        case(lambda x: np.sort(x, None, "stable"), (2, 3)),
    ],
)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    require_inexact(a)
    is_stable = constant(stable) or constant(kind) in ("stable", "mergesort")
    return take_along_axis(a, np.argsort(a, axis=axis, kind="stable") if is_stable else np.argsort(a, axis=axis), axis)


@composite(method="sort", samples=[case(lambda x: x.sort(0) or x, (3, 2))])
def sort_in_place(a: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
    a[...] = np.sort(a, normalize_axis(axis, a.ndim), kind, stable=stable)


@general(same_type, numpy_call("partition", axis=-1), static=(2,), hint="parted", on_complex=Complex.ADJOINT)
def _partitioned(d: Any, out: Any, x: Any, kth: Any, axis: int) -> Any:
    return _by_rank(d, out, x, axis)


def _by_rank(d: Any, out: Any, x: Any, axis: int) -> Any:
    # `argpartition` need not give the same order, so the elements are matched by rank.
    ranks = np.argsort(np.argsort(x, axis=axis), axis=axis)
    return take_along_axis(d, take_along_axis(np.argsort(out, axis=axis), ranks, axis), axis)


_partitioned.reaches = lambda mask, x, kth, axis: _by_rank(mask, _partitioned(x, kth, axis), x, axis)


@composite(np.partition, samples=[case(lambda x: np.partition(x, (1, 3)), (2, 6))])
def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    return _partitioned(np.ravel(a), kth, -1) if axis is None else _partitioned(a, kth, axis)


@composite(method="partition", samples=[case(lambda x: x.partition(2) or x, (6,))])
def partition_in_place(a: Any, kth: Any, axis: int = -1) -> None:
    a[...] = _partitioned(a, kth, axis)


@composite(np.sort_complex, samples=[case(np.sort_complex, (2, 3))])
def sort_complex(a: Any) -> Any:
    return np.asarray(sort(a), a.dtype if a.dtype.kind == "c" else np.promote_types(a.dtype, complex))
