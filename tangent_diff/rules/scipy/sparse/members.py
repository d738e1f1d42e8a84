"""The methods, operators and attributes of sparse matrices."""

import operator
from typing import Any

import numpy as np

from ....ir.primitive import Primitive
from ....ir.types import INT, Numeric, fresh_length
from ....runtime import sparse
from ...core import objects, sharing
from ...core.arithmetic import as_dtype, identity
from ...core.objects import AS_BRANCH, StandIn
from ...table import Body, constant, inspects, is_constant, is_numeric, normalize_axis, static
from .values import (
    CLASSES,
    FLAT,
    INCREMENTAL,
    Dense,
    Filled,
    Leaf,
    Stored,
    as_leaf,
    attribute,
    computed,
    converted,
    dense,
    dot,
    entries,
    index_of,
    is_sparse,
    kind_and_family,
    known,
    lends_values,
    method,
    on_same_values,
    own_view,
    places,
    sharing_with,
    sorted_in_place,
    stored,
    stored_count,
    transposed,
    vector_of,
    with_values,
    without_dropped,
)


def outline(x: Any) -> Any:
    """Something with the `lengths`, `family` and `kind` of a matrix."""
    return x if isinstance(x, Filled) else stored(x, (1, 2))


def _as_result(x: Any, array: Any) -> Any:
    return Dense(array=array) if outline(x).family == "matrix" else array


def is_scalar(x: Any) -> bool:
    return is_numeric(x) and np.ndim(x) == 0


def become(x: Any, new: Any) -> Any:
    """Give a matrix the contents of another."""
    if not objects.is_private(x) or type(x) is not type(new):
        raise NotImplementedError("only a matrix that the function has made and kept to itself can change its pattern")
    StandIn.__init__(x, **objects.fields_of(new))
    return x


# Attributes

attribute("shape")(lambda x: outline(x).lengths)
attribute("ndim")(lambda x: len(outline(x).lengths))
attribute("dtype")(lambda x: x.element if isinstance(x, Filled) else stored(x, (1, 2)).values.dtype)
method("get_shape")(lambda x: x.shape)


@attribute("format")
def _format(x: Any) -> Any:
    return known(outline(x).kind) or objects.attribute_at_run_time(x, "format")


def _infer_described(values: Any, layout: Any, name: str) -> Any:
    if name in ("nonzero", "coords"):
        return Numeric(np.dtype(np.int32), (2, fresh_length()))
    return vector_of(np.int32) if name in ("indices", "indptr", "row", "col") else INT


_described = Primitive(
    "describe", _infer_described, lambda py, *operands: py.module(sparse).describe(*operands), reads_order=True
)


objects.READ_ONLY[_described] = "a write into the indices of a sparse matrix", "Copy them, and build a new matrix."


def _describes(name: str, register: Body) -> None:
    @register(name)
    def describe(x: Any) -> Any:
        m = stored(x)
        if name == "count_nonzero":
            sorted_in_place(m)
        found = _described(m.values, m.layout, name)
        if name == "nonzero":
            return found[0].copy(), found[1].copy()
        return (found[0], found[1]) if name == "coords" else found


for _name in ("nnz", "size", "indices", "indptr", "row", "col", "coords"):
    _describes(_name, attribute)
for _name in ("getnnz", "count_nonzero", "nonzero"):
    _describes(_name, method)

_DROPPED = (
    "`data` leaves out entries of this sparse matrix that are exactly zero, but have a derivative; "
    "build the matrix from (values, (rows, columns)) to keep them"
)


@attribute("data")
def _data(x: Any) -> Any:
    m = stored(x, (1, 2))
    values = m.values
    if known(m.kind) in INCREMENTAL:
        raise NotImplementedError("the values of a LIL matrix are in lists")
    if m.drops:
        count = stored_count(m.layout)
        if count < len(values):
            values += sharing.dropped(values[count:], _DROPPED)
        values = values[:count]
    if known(m.kind) not in FLAT:
        sharing.exposes(m.values, m.values)
        return objects.attribute_at_run_time(x, "data")
    values = identity(values) if objects.is_private(x) else values
    sharing.exposes(values, m.values)
    return values


@method("data=")
def _set_data(x: Any, data: Any) -> None:
    m = stored(x, (1, 2))
    if not isinstance(data, np.ndarray) or known(m.kind) in INCREMENTAL:
        raise NotImplementedError("the values must be an array")
    if objects.is_private(x) and isinstance(x, Stored) and known(m.kind) in FLAT and data.ndim == 1:
        data, layout = own_view(data), without_dropped(m.layout)
        become(x, Stored(values=data, layout=layout, lengths=m.lengths, family=m.family, kind=m.kind, drops=False))
    elif data is not m.values:
        objects.attribute_at_run_time(x, "data", data)


# Other forms of the same matrix


@attribute("T")
@method("transpose")
def _transpose(x: Any, axes: Any = None, copy: Any = False) -> Any:
    m = stored(x)
    if axes is not None:
        raise NotImplementedError("its rule takes no axes")
    if known(m.kind) not in FLAT:
        made = computed("transpose", (entries(m),), "moves", m.family, m.kind)
        return made if constant(copy) or known(m.kind) else sharing_with(m, made)
    layout = (*m.layout[:5], not m.layout[5]) if type(m.layout) is tuple else transposed(m.layout)
    kind = "coo" if m.kind == "coo" else "csr" if m.kind == "csc" else "csc"
    flipped = Stored(values=m.values, layout=layout, lengths=m.lengths[::-1], family=m.family, kind=kind, drops=m.drops)
    return _copy(flipped) if constant(copy) else flipped


@method("copy")
def _copy(x: Any) -> Any:
    m = stored(x, (1, 2))
    return converted(m, m.kind) if known(m.kind) in INCREMENTAL else with_values(m, m.values.copy())


_SORTED_ON_THE_WAY = ("coo", "dia"), ("coo", "dok"), ("csr", "lil")


@static
def may_share(before: str, after: str) -> bool:
    """Whether SciPy's conversion without a copy can keep the array of values."""
    return after not in INCREMENTAL and (before in ("", after) or (after == "coo" and before in ("csr", "csc", "bsr")))


@method("asformat")
def as_format(x: Any, format: Any, copy: Any = False) -> Any:
    if format is None or constant(format) == known(outline(x).kind):
        return _copy(x) if constant(copy) else x
    m, kind = stored(x), constant(format)
    if (known(m.kind), kind) in _SORTED_ON_THE_WAY:
        sorted_in_place(m)
    if kind == "coo" and not constant(copy) and lends_values(m, "tocoo", False):
        return on_same_values(m, "tocoo", (False,), m.family, kind)
    made = converted(m, kind)
    return sharing_with(m, made) if not constant(copy) and may_share(known(m.kind), kind) else made


def _converts(kind: str) -> None:
    @method(f"to{kind}")
    def convert(x: Any, copy: Any = None) -> Any:
        copies_anyway = kind == "coo" and known(outline(x).kind) in ("csc", "bsr")
        return as_format(x, kind, copies_anyway if copy is None else copy)


for _name in ("csr", "csc", "coo", "dia", "bsr", *INCREMENTAL):
    _converts(_name)


@method("astype")
def _astype(x: Any, dtype: Any, copy: Any = True) -> Any:
    m = stored(x)
    if m.values.dtype == as_dtype(dtype):
        return _copy(x) if constant(copy) else x
    return computed("astype", (entries(m), as_dtype(dtype)), "sum", m.family, m.kind, (), as_dtype(dtype))


@method("toarray")
def to_array(x: Any) -> Any:
    m = stored(x, (1, 2))
    array = np.zeros(m.lengths, m.values.dtype)
    index = (index_of(m.layout, 0), index_of(m.layout, 1))[-len(m.lengths) :]
    np.add.at(array, index, _inside(m))
    return array


def _inside(m: Any) -> Any:
    """The values, without the padding of diagonals."""
    return m.values if known(m.kind) in FLAT else m.values[places(m.layout)]


method("todense")(lambda x: _as_result(x, to_array(x)))


@method("reshape")
def _reshape(x: Any, *shape: Any, order: str = "C") -> Any:
    m, lengths = stored(x), tuple(shape[0]) if len(shape) == 1 and not is_numeric(shape[0]) else shape
    if len(lengths) != 2 or known(m.kind) in INCREMENTAL:
        raise NotImplementedError("its rule gives a matrix with two axes")
    if constant(order) == "C" and lends_values(m, "reshape", (1, 4)):
        return on_same_values(m, "reshape", (lengths,), m.family, "")
    made = computed("reshape", (entries(m), lengths), "moves", m.family, "", (("order", constant(order)),))
    return sharing_with(m, made)


# Reductions


@method("sum")
def _sum(x: Any, axis: Any = None) -> Any:
    m = stored(x, (1, 2))
    if axis is None or len(m.lengths) == 1:
        return _inside(sorted_in_place(m) if axis is None else m).sum()
    axis = normalize_axis(axis, 2)
    ones = np.ones(m.lengths[axis], m.values[:0].sum().dtype)
    total = dot(m.values, m.layout, ones, axis == 0, m.lengths[1 - axis])
    return Dense(array=total[:, None] if axis else total[None]) if m.family == "matrix" else total


@method("mean")
def _mean(x: Any, axis: Any = None) -> Any:
    m = stored(x)
    if axis is None:
        return _inside(m).sum() / (m.lengths[0] * m.lengths[1])
    return _as_result(m, dense(_sum(m, axis)) / m.lengths[normalize_axis(axis, 2)])


@method("diagonal")
def _diagonal(x: Any, k: Any = 0) -> Any:
    m = stored(x)
    rows, columns = index_of(m.layout, 0), index_of(m.layout, 1)
    on_it = columns - rows == k
    found = np.zeros(max(min(m.lengths[0] + min(k, 0), m.lengths[1] - max(k, 0)), 0), m.values.dtype)
    np.add.at(found, np.minimum(rows, columns)[on_it], _inside(m)[on_it])
    return found


method("trace")(lambda x, offset=0: _diagonal(x, offset).sum())


# Arithmetic


def _scaled(x: Any, factor: Any) -> Any:
    m = stored(x, (1, 2))
    return with_values(m, m.values * factor)


def _maps(name: str, function: Any, merges: bool = True) -> None:
    """A function of each element that is zero at zero."""

    @method(name)
    def apply(x: Any, *args: Any) -> Any:
        m = stored(x)
        if merges:
            m = computed(sparse.summed, (entries(sorted_in_place(m)),), "sum", m.family, m.kind)
        return with_values(m, function(m.values, *args))


for _name in "sqrt sin tan sinh tanh arcsin arctan arcsinh arctanh expm1 log1p sign".split():
    _maps(_name, getattr(np, _name))
_maps("__abs__", np.abs)
_maps("power", operator.pow)
for _name, _function in (("__neg__", np.negative), ("conj", np.conj), ("conjugate", np.conj)):
    _maps(_name, _function, merges=False)
attribute("real")(lambda x: with_values(stored(x), stored(x).values.real))
attribute("imag")(lambda x: with_values(stored(x), np.imag(stored(x).values)))


def _kind_of_result(m: Any) -> str:
    """The format of a sum or a product that has `m` on its left."""
    return m.kind if known(m.kind) in ("csr", "csc") else "csr" if known(m.kind) == "lil" else ""


@method("__add__", "__radd__")
def _add(x: Any, other: Any) -> Any:
    if is_scalar(other):
        if not is_constant(other) or other != 0:
            raise NotImplementedError("SciPy adds no scalar but zero to a sparse matrix")
        return _copy(x)
    if not is_sparse(other):
        return _as_result(x, to_array(x) + dense(other))
    m = stored(x)
    return computed(operator.add, (entries(m), entries(other)), "sum", m.family, _kind_of_result(m))


def _negated(x: Any) -> Any:
    values = stored(x).values if is_sparse(x) else dense(x)
    if values.dtype.kind in "ub":
        raise NotImplementedError("its rule subtracts signed numbers only")
    return _scaled(x, -1) if is_sparse(x) else -x if is_numeric(x) else -values


method("__sub__")(lambda x, other: _add(x, _negated(other)))
method("__rsub__")(lambda x, other: _add(_negated(x), other))


@method("multiply")
def _multiply(x: Any, other: Any) -> Any:
    if is_scalar(other):
        return _scaled(x, other)
    m = stored(x)
    return computed("multiply", (entries(m), entries(other)), "pairs", m.family, "")


def _product(x: Any, other: Any, is_left: bool) -> Any:
    """`x @ other`, or `other @ x`."""
    if not isinstance(x, StandIn) and kind_and_family(type(x))[0] in INCREMENTAL:
        x = objects.at_run_time(sparse.compressed, x)
        return x @ other if is_left else other @ x
    m = stored(x, (1, 2))
    if is_sparse(other):
        return computed(operator.matmul, (entries(m), entries(other)), "product", m.family, _kind_of_result(m))
    array = dense(other)
    if len(m.lengths) == 1:
        found = to_array(m) @ array if is_left else array @ to_array(m)
    elif is_left:
        found = dot(m.values, m.layout, array, False, m.lengths[0])
    else:
        found = dot(m.values, m.layout, array.T, True, m.lengths[1]).T
    return _as_result(m, found) if isinstance(other, Dense) else found


method("__matmul__")(lambda x, other: _product(x, other, True))
method("__rmatmul__")(lambda x, other: _product(x, other, False))
method("dot")(lambda x, other: _scaled(x, other) if is_scalar(other) else _product(x, other, True))


def _family(x: Any) -> str:
    return outline(x).family if isinstance(x, StandIn) else kind_and_family(type(x))[1]


def _times(x: Any, other: Any, is_left: bool) -> Any:
    return _multiply(x, other) if is_scalar(other) or _family(x) == "array" else _product(x, other, is_left)


method("__mul__")(lambda x, other: _times(x, other, True))
method("__rmul__")(lambda x, other: _times(x, other, False))


@method("__truediv__")
def _divide(x: Any, other: Any) -> Any:
    if not is_scalar(other):
        return _multiply(x, 1 / dense(other))
    m = stored(x, (1, 2))
    return with_values(m, m.values.astype(np.result_type(m.values.dtype, np.float64)) * (1 / other))


@method("__pow__")
def _power(x: Any, exponent: Any) -> Any:
    if _family(x) == "array":
        return x.power(exponent)
    if constant(exponent) < 1:
        raise NotImplementedError("its rule takes positive powers")
    if constant(exponent) == 1:
        return _copy(x)
    half = _power(x, exponent // 2)
    return x @ half @ half if constant(exponent % 2) else half @ half


def _in_place(name: str, function: Any) -> None:
    @method(f"__i{name}__")
    def update(x: Any, other: Any) -> Any:
        if name in ("add", "sub", "matmul") and known(outline(x).kind) not in INCREMENTAL:
            return function(x, other)  # SciPy makes a new matrix
        if name not in ("mul", "truediv") or not is_scalar(other):
            result = function(x, other)
            return become(x, converted(result, x.kind)) if isinstance(x, Filled) and is_sparse(result) else result
        if isinstance(x, Filled):
            return become(x, converted(function(x, other), x.kind))
        values = stored(x, (1, 2)).values
        if not objects.is_private(x) and known(outline(x).kind) not in FLAT:
            raise NotImplementedError("its rule takes a CSR, CSC or COO matrix")
        values *= other if name == "mul" else 1.0 / other
        return x


for _name in ("add", "sub", "mul", "truediv", "matmul"):
    _in_place(_name, getattr(operator, _name))


_AS_METHODS = {np.sum: "sum", np.mean: "mean", np.transpose: "transpose", np.abs: "__abs__", np.shape: "get_shape"}
_method_for = inspects(lambda function: _AS_METHODS.get(function))


def _in_numpy(function: Any, x: Any = None, *args: Any, **keywords: Any) -> Any:
    if _method_for(function) is None or not is_sparse(x):
        raise NotImplementedError("its rule takes no sparse matrix")
    return getattr(stored(x), _method_for(function))(*args, **keywords)


objects.IN_NUMPY.update(dict.fromkeys((Stored, Leaf, Filled, *CLASSES), _in_numpy))
AS_BRANCH.update({cls: as_leaf for cls in (Stored, Leaf, *CLASSES) if CLASSES.get(cls, ("",))[0] not in INCREMENTAL})
