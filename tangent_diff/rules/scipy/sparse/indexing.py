"""Reading and assigning parts of sparse matrices."""

import operator
from typing import Any

import numpy as np
import scipy

from ....ir.nodes import type_of
from ....ir.types import INT, UNKNOWN
from ....runtime import sparse
from ...core import objects, sharing
from ...core.objects import MEMBERS
from ...table import Composite, inspects, is_constant
from .members import become, is_scalar, outline, to_array
from .values import (
    INCREMENTAL,
    Dense,
    Filled,
    block_of,
    computed,
    dense,
    entries,
    is_sparse,
    known,
    method,
    places,
    stored,
    vector_of,
)

_HAS_VECTORS = tuple(map(int, scipy.__version__.split(".")[:2])) >= (1, 15)  # a row of an array has one axis


def _index(key: Any) -> tuple:
    parts = key if isinstance(key, tuple) else (key, slice(None))
    parts = tuple([slice(None) if part is ... else part for part in parts])
    if len(parts) != 2 or any([part is None for part in parts]):
        raise NotImplementedError("its rule takes an index for each of two axes")
    return tuple([part if isinstance(part, slice) or is_scalar(part) else dense(part) for part in parts])


def _rank(part: Any) -> int:
    return -1 if isinstance(part, slice) else np.ndim(part)


@method("__getitem__")
def _get_item(x: Any, key: Any) -> Any:
    if isinstance(x, Filled) and _is_element(key):
        return x.log[objects.observed(INT, sparse.look_up, x.table, key)]
    row, column = _index(key)
    ranks, family, kind = (_rank(row), _rank(column)), outline(x).family, known(outline(x).kind)
    if kind not in ("csr", "csc", "", *INCREMENTAL):
        raise NotImplementedError("its rule takes a CSR, CSC, LIL or DOK matrix")
    if ranks == (0, 0):
        return stored(x).values[places(stored(x).layout, row, column)].sum(dtype=x.dtype)
    is_vector = family == "array" and 0 in ranks and 2 not in ranks
    if isinstance(x, Filled) and ranks != (1, 1) and not is_vector:
        return block_of(x, (row, column))
    if (ranks == (1, 1) and kind in INCREMENTAL) or (is_vector and not _HAS_VECTORS):
        raise NotImplementedError("its rule does not know this kind of index")
    args = entries(x), (row, column)
    if ranks == (1, 1):
        values = computed(operator.getitem, args, "moves", family, "coo").values
        return Dense(array=values[None]) if family == "matrix" else values
    return computed(operator.getitem, args, "moves", family, "coo" if is_vector else kind, ndim=1 if is_vector else 2)


@inspects
def _is_element(key: Any) -> bool:
    """Whether an index names one element. One whose type is not known is checked at run time."""
    types = [type_of(part) for part in (key if type(key) is tuple and len(key) == 2 else (key,))]
    return all(each == UNKNOWN or (len(types) == 2 and getattr(each, "ndim", None) == 0) for each in types)


method("getrow")(lambda x, i: stored(x).tocsr()[i : i + 1 or None, :])
method("getcol")(lambda x, j: stored(x).tocsr()[:, j : j + 1 or None])


@method("__iter__")
def _rows(x: Any) -> Any:
    m = stored(x).tocsr()
    return (m[k] for k in range(m.shape[0]))


def _enter(x: Any, key: Any, value: Any, is_diagonal: bool) -> None:
    if is_constant(value) and value == 0:
        return objects.observed(None, sparse.enter, x.table, key, 0, (), is_diagonal)
    value = to_array(value) if is_sparse(value) else value.array if isinstance(value, Dense) else value
    if is_scalar(value):
        objects.observed(None, sparse.enter, x.table, key, len(x.log), (), is_diagonal)
        return x.log.append(x.element.type(value))
    values = np.asarray(value, x.element)
    objects.observed(None, sparse.enter, x.table, key, len(x.log), values.shape, is_diagonal)
    for item in objects.typed(np.ravel(values), _vector_type(x.element)):
        x.log.append(item)


_vector_type = inspects(lambda dtype: vector_of(dtype))


def _change(x: Any, name: str, trace: str, *args: Any) -> None:
    m = stored(x)
    made = computed(name, (entries(m), *args), trace, m.family, m.kind, (), m.values.dtype)
    if known(m.kind) not in ("coo", *INCREMENTAL):  # those get new arrays
        sharing.overwrites(m.values, None if args else sparse.require_tidy, m.values, m.layout, name)
        if not args:
            sharing.shares(m.values, made.values)
    become(x, made)


@method("__setitem__")
def _set_item(x: Any, key: Any, value: Any) -> None:
    if isinstance(x, Filled):
        return _enter(x, key, value, False)
    _change(x, "__setitem__", "moves", _index(key), entries(value))


@method("setdiag")
def _set_diagonal(x: Any, values: Any, k: Any = 0) -> None:
    if isinstance(x, Filled):
        return _enter(x, k, values, True)
    _change(x, "setdiag", "moves", entries(values), k)


def _tidies(name: str) -> None:
    method(name)(lambda x: _change(x, name, "sum"))


for _name in ("eliminate_zeros", "sum_duplicates", "sort_indices"):
    _tidies(_name)


# These take values of any type, since a call left to run time would make the matrix escape.
for _name in ("__getitem__", "__setitem__", "setdiag"):
    MEMBERS[Filled][_name] = Composite(MEMBERS[Filled][_name].body, -1)
