"""The functions of `scipy.sparse` that make matrices."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ...core.arithmetic import as_dtype
from ...table import Sample, case, composite, constant, is_numeric
from .members import as_format, may_share
from .values import (
    CLASSES,
    FLAT,
    INCREMENTAL,
    class_for,
    common_dtype,
    compute,
    computed,
    converted,
    dense,
    entries,
    filled,
    from_made,
    is_sparse,
    known,
    lends_values,
    on_same_values,
    own_view,
    sharing_with,
    stored,
)

_KEEPS_INTEGERS = sp.diags([1], dtype=None).dtype.kind == "i"


def _sample(make: Any, *shapes: tuple[int, ...]) -> list[Sample]:
    return [case(lambda *args: make(*args).toarray(), *shapes)]


def _dtype(dtype: Any) -> Any:
    return None if dtype is None else as_dtype(dtype)


def _shape(shape: Any) -> Any:
    return None if shape is None else tuple(shape)


def _made(function: Any, args: tuple, trace: str, family: str, format: Any, dtype: Any = None, **options: Any) -> Any:
    """A call of a function that takes a `format`."""
    is_incremental = constant(format) in INCREMENTAL
    keywords = (*options.items(), ("format", "csr" if is_incremental else constant(format)))
    m = computed(function, args, trace, family, "csr" if is_incremental else constant(format) or "", keywords, dtype)
    return converted(m, format) if is_incremental else m


def _on_these_values(kind: str, family: str, parts: tuple, shape: Any, dtype: Any, copy: Any) -> Any:
    """A matrix whose `data` is the array that it is given."""
    data = np.array(dense(parts[0]), dtype, copy=constant(copy))
    index = tuple([dense(each) for each in (parts[1] if kind == "coo" else parts[1:])])
    if kind == "coo" and len(index) != 2:
        raise NotImplementedError("its rule makes a matrix with two axes")
    made = compute(class_for(kind, family), ((data, index) if kind == "coo" else (data, *index),), (("shape", shape),))
    values = data if data.ndim == 1 else data.reshape(-1)
    return from_made(made, values if kind == "coo" else own_view(values), family, kind)  # COO is sorted into new arrays


def _constructor(cls: type, kind: str, family: str) -> None:
    @composite(cls, arrays=0, samples=_sample(lambda x: cls(x), (2, 3)))
    def construct(arg1: Any, shape: Any = None, dtype: Any = None, copy: Any = False) -> Any:
        shape, dtype = _shape(shape), _dtype(dtype)
        is_shape = isinstance(arg1, tuple) and all([is_numeric(each) and np.ndim(each) == 0 for each in arg1])
        if is_shape and len(arg1) != 2:
            raise NotImplementedError("its rule makes a matrix with two axes")
        if kind in INCREMENTAL:
            if is_shape:
                return filled(kind, family, arg1, as_dtype(dtype))
            return converted(class_for("csr", family)(arg1, shape, dtype), kind)
        if is_shape:
            return computed(cls, (arg1,), "sum", family, kind, (("dtype", dtype),), as_dtype(dtype))
        if isinstance(arg1, tuple):
            is_coo = len(arg1) == 2 and kind != "dia"
            m = _on_these_values("coo" if is_coo else kind, family, arg1, shape, dtype, copy)
            return as_format(m, kind)
        if is_sparse(arg1):
            m = stored(arg1)
            if known(m.kind) == kind and m.family == family and shape is None and dtype in (None, m.values.dtype):
                if constant(copy):
                    return m.copy()
                return m.T.T if kind in FLAT else sharing_with(m, m.copy())
            if kind in FLAT and not constant(copy) and shape is None and dtype is None and lends_values(m, cls):
                return on_same_values(m, cls, (), family, kind)
        elif dense(arg1).ndim != 2 and family == "array":
            raise NotImplementedError("its rule makes a matrix with two axes")
        made = computed(cls, (entries(arg1),), "sum", family, kind, (("shape", shape), ("dtype", dtype)), dtype)
        is_shared = is_sparse(arg1) and not constant(copy) and may_share(known(m.kind), kind)
        return sharing_with(m, made) if is_shared and made.values.dtype == m.values.dtype else made


for _cls, _names in CLASSES.items():
    _constructor(_cls, *_names)


@composite(sp.issparse, arrays=0, samples=[case(lambda x: x * sp.issparse(sp.csr_array(x)), (2, 2))])
def issparse(x: Any) -> Any:
    return is_sparse(x) or isinstance(x, (sp.spmatrix, sp.sparray))


def _diagonals(function: Any, family: str, diagonals: Any, offsets: Any, shape: Any, format: Any, dtype: Any) -> Any:
    offsets = offsets if is_numeric(offsets) else np.asarray(offsets)
    is_ragged = np.ndim(offsets) > 0 and isinstance(diagonals, (list, tuple))
    args = (tuple([entries(each) for each in diagonals]) if is_ragged else entries(diagonals),)
    found = common_dtype(args)
    if dtype is None or dtype is ...:  # SciPy makes integers floats unless it is given None
        dtype = found if found.kind in "fc" or (dtype is None and _KEEPS_INTEGERS) else np.dtype(float)
    keywords = ("offsets", offsets), ("shape", _shape(shape)), ("dtype", as_dtype(dtype))
    return as_format(computed(function, args, "moves", family, "dia", keywords, as_dtype(dtype)), format)


@composite(sp.diags, arrays=0, samples=_sample(lambda x, y: sp.diags([x, y, 1.5], [0, 1, -1]), (3,), ()))
def diags(diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = ...) -> Any:
    return _diagonals(sp.diags, "matrix", diagonals, offsets, shape, format, dtype)


@composite(sp.diags_array, arrays=0, samples=_sample(lambda x: sp.diags_array(x, offsets=1, format="csr"), (3,)))
def diags_array(diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = ...) -> Any:
    return _diagonals(sp.diags_array, "array", diagonals, offsets, shape, format, dtype)


@composite(sp.spdiags, arrays=0, samples=_sample(lambda x: sp.spdiags(x, [0, -1], 3, 3), (2, 3)))
def spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Any:
    shape = (len(data[0]), len(data[0])) if m is None else tuple(m) if n is None else (m, n)
    return as_format(sp.dia_matrix((data, diags), shape=shape), format)


def _identity(function: Any, family: str, args: tuple, k: Any, dtype: Any, format: Any) -> Any:
    kind = "csr" if constant(format) in INCREMENTAL else constant(format) or "dia"
    keywords = ("k", k), ("dtype", as_dtype(dtype)), ("format", kind)
    return as_format(computed(function, args, "sum", family, kind, keywords, as_dtype(dtype)), format)


@composite(sp.eye, arrays=0, samples=_sample(lambda x: x * sp.eye(2, 3, 1), ()))
def eye(m: Any, n: Any = None, k: Any = 0, dtype: Any = float, format: Any = None) -> Any:
    return _identity(sp.eye, "matrix", (m, n), k, dtype, format)


@composite(sp.eye_array, arrays=0, samples=_sample(lambda x: x * sp.eye_array(2), ()))
def eye_array(m: Any, n: Any = None, *, k: Any = 0, dtype: Any = float, format: Any = None) -> Any:
    return _identity(sp.eye_array, "array", (m, n), k, dtype, format)


@composite(sp.identity, arrays=0, samples=_sample(lambda x: x * sp.identity(2), ()))
def identity(n: Any, dtype: Any = float, format: Any = None) -> Any:
    return eye(n, n, 0, dtype, format)


def _family_of(*operands: Any) -> str:
    """One sparse array among the operands makes the result one."""
    families = [stored(each).family for each in operands if is_sparse(each)]
    return "array" if "array" in families else "matrix"


def _frozen(x: Any) -> Any:
    return stored(x) if is_sparse(x) else x


@composite(sp.kron, arrays=0, samples=_sample(lambda x, y: sp.kron(sp.diags(x), y), (2,), (2, 2)))
def kron(A: Any, B: Any, format: Any = None) -> Any:
    A, B = _frozen(A), _frozen(B)
    if _family_of(A, B) == "array" and not all([is_sparse(each) or dense(each).ndim == 2 for each in (A, B)]):
        raise NotImplementedError("its rule takes operands with two axes")
    return _made(sp.kron, (entries(A), entries(B)), "pairs", _family_of(A, B), format)


@composite(sp.kronsum, arrays=0, samples=_sample(lambda x, y: sp.kronsum(x, sp.diags(y)), (2, 2), (2,)))
def kronsum(A: Any, B: Any, format: Any = None) -> Any:
    family = _family_of(A, B)
    A, B = class_for("coo", family)(A), class_for("coo", family)(B)
    dtype, make = common_dtype((entries(A), entries(B))), eye_array if family == "array" else eye
    left, right = kron(make(B.shape[0], dtype=dtype), A, "coo"), kron(B, make(A.shape[0], dtype=dtype), "coo")
    return as_format(left + right, format)


def _stacks(function: Any, is_grid: bool, always: str | None = None) -> None:
    sample = (lambda x: function([[sp.diags(x), None], [x[None], sp.eye(1)]])) if is_grid else None

    @composite(function, arrays=0, samples=_sample(sample or (lambda x: function([sp.diags(x), sp.eye(2)])), (2,)))
    def stack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
        rows = tuple([tuple([_frozen(each) for each in row]) for row in (blocks if is_grid else (blocks,))])
        family = always or _family_of(*[each for row in rows for each in row])
        grid = tuple([tuple([None if each is None else entries(each) for each in row]) for row in rows])
        m = _made(function, (grid if is_grid else grid[0],), "moves", family, format)
        return m if dtype is None else m.astype(dtype, copy=False)


for _function in (sp.hstack, sp.vstack, sp.block_diag):
    _stacks(_function, False)
_stacks(sp.bmat, True)
_stacks(sp.block_array, True, "array")


def _triangle(function: Any) -> None:
    @composite(function, arrays=0, samples=_sample(lambda x: function(sp.csr_array(x), 1), (3, 3)))
    def triangle(A: Any, k: Any = 0, format: Any = None) -> Any:
        A = _frozen(A)
        return _made(function, (entries(A), k), "moves", _family_of(A), format or "coo")


_triangle(sp.triu)
_triangle(sp.tril)


@composite(sp.find, arrays=0, samples=[case(lambda x: sp.find(sp.diags(x))[2], (3,))])
def find(A: Any) -> Any:
    m = sp.coo_array(A, copy=True)
    m.sum_duplicates()
    data = m.data
    return m.row[data != 0], m.col[data != 0], data[data != 0]
