"""Sparse matrices as the arguments of a custom rule."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ....ir.primitive import Primitive
from ....ir.types import BOOL, Object
from ....runtime import sparse_cotangents as plain
from ...table import case, composite
from .values import FLAT, INDEX, LAYOUT, Stored, dense, is_sparse, known, stored, vector_of


def _pairs(name: str) -> Primitive:
    return Primitive(
        name,
        lambda *operands: Object(plain.Pairs),
        lambda py, *args: getattr(py.module(plain), name)(*args),
        hint="pairs",
    )


def _field(name: str, infer: Any) -> Primitive:
    return Primitive(name, lambda pairs: infer(), lambda py, pairs: py.attribute(pairs, name), hint=name)


_storing_all, _matching = _pairs("storing_all"), _pairs("matching")
_sources, _targets = (_field(name, lambda: vector_of(INDEX)) for name in ("sources", "targets"))
_is_unclear, _layout = _field("is_unclear", lambda: BOOL), _field("layout", lambda: LAYOUT)


@composite(plain.values_of, arrays=0, samples=[case(lambda x: plain.values_of(sp.csr_array(x)), (2, 3))])
def _values_of(matrix: Any) -> Any:
    return stored(matrix, (1, 2)).values


@composite(plain.with_zeros, arrays=0, samples=[case(lambda x: plain.with_zeros(sp.csc_array(x)).toarray(), (2, 3))])
def _with_zeros(matrix: Any) -> Any:
    m = stored(matrix, (1, 2))
    values, layout, kind = m.values, m.layout, m.kind
    if m.drops or known(kind) not in FLAT:
        pairs = _storing_all(layout, values)
        values, layout, kind = values[_sources(pairs)], _layout(pairs), kind if known(kind) in FLAT else ""
    return Stored(values=values, layout=layout, lengths=m.lengths, family=m.family, kind=kind, drops=False)


_SAMPLES = [
    case(
        lambda x, d: plain.cotangent_of_values(sp.csr_array(x), sp.csr_array(x), sp.csc_array(d), "")[0], (2, 3), (2, 3)
    )
]


@composite(plain.cotangent_of_values, arrays=0, samples=_SAMPLES)
def _cotangent_of_values(matrix: Any, seen: Any, given: Any, what: Any) -> Any:
    m = stored(matrix, (1, 2))
    found, layouts = np.zeros_like(m.values), (m.layout, stored(seen, (1, 2)).layout)
    if given is None:
        return found, False
    if is_sparse(given):
        other = stored(given, (1, 2))
        theirs, pairs = other.values, _matching(*layouts, other.layout, other.lengths, what)
    else:
        theirs, pairs = np.ravel(dense(given)), _matching(*layouts, None, dense(given).shape, what)
    chosen = theirs[_sources(pairs)]
    np.add.at(found, _targets(pairs), chosen if found.dtype.kind == "c" else chosen.real)
    return found, _is_unclear(pairs)
