"""The stand-ins that represent sparse matrices while compiling, and the primitives that work on them."""

import functools
import operator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from ....ir.nodes import Op, is_op, numeric_type, variables
from ....ir.primitive import Complex, Effect, Primitive
from ....ir.types import INT, UNKNOWN, Numeric, Object, fresh_length
from ....runtime import sparse
from ...core import expansions, objects, sharing
from ...core.arithmetic import identity
from ...core.objects import MEMBERS, PROPERTIES, StandIn, held_by, probe
from ...core.shapes import as_dim
from ...table import Body, Composite, constant, general, inspects, is_numeric, static

FLAT = ("csr", "csc", "coo")  # their `data` is a vector, which the transpose shares
INCREMENTAL = ("lil", "dok")
CLASSES = {
    getattr(scipy.sparse, f"{format}_{family}"): (format, family)
    for format in (*sparse.INDICES, *INCREMENTAL)
    for family in ("matrix", "array")
}
INDEX = np.dtype(np.intp)


class Stored(StandIn):
    """A matrix: `values`, `layout`, `lengths`, `family` ("matrix" or "array") and `kind`, its format.

    `kind` is "" where SciPy chooses by the values. If `drops`, `values` may end with entries that SciPy dropped.
    """

    def realised(self) -> Any:
        fields = objects.fields_of(self)
        if known(fields["kind"]) in INCREMENTAL:  # it is held as CSR
            objects.out_of_sight(Filled)
        if known(fields["kind"]) in ("csr", "csc"):  # other code may sort it
            sharing.sorts(fields["values"], fields["layout"], sparse.require_canonical)
        return objects.wrapped(sparse.matrix, fields["values"], fields["layout"])


class Leaf(StandIn):
    """A matrix in a tree. Only `values` is a leaf, so a gradient gets the same pattern."""

    def realised(self) -> Any:
        return objects.wrapped(sparse.matrix, objects.fields_of(self)["values"], objects.with_option(self)[0])


class Filled(StandIn):
    """A LIL or DOK matrix: a list `log` of all that was assigned, and a `table` of positions in it."""


class Dense(StandIn):
    """An `np.matrix`, as the sums of the matrix classes give."""

    @staticmethod
    def may_be(cls: Any) -> bool:
        return not isinstance(cls, type) or issubclass(np.matrix, cls)

    def realised(self) -> Any:
        return objects.wrapped(np.asmatrix, objects.fields_of(self)["array"])


def _register(table: dict[type, dict[str, Composite]], names: tuple[str, ...], body: Body) -> Body:
    for cls in (Stored, Leaf, Filled, *CLASSES):
        own = [name for name in names if table is PROPERTIES or cls not in CLASSES or hasattr(cls, name) or "=" in name]
        table.setdefault(cls, {}).update(dict.fromkeys(own, Composite(body, 0)))
    return body


def method(*names: str) -> Body:
    return functools.partial(_register, MEMBERS, names)


def attribute(*names: str) -> Body:
    return functools.partial(_register, PROPERTIES, names)


@inspects
def known(kind: Any) -> str:
    """A format that depends on the path taken counts as unknown."""
    return kind if isinstance(kind, str) else ""


def _helper(name: str, infer: Any) -> Primitive:
    """A function of the runtime whose result has no derivative."""
    return Primitive(name, infer, lambda py, *operands: getattr(py.module(sparse), name)(*operands), hint=name)


def vector_of(dtype: Any) -> Numeric:
    return Numeric(np.dtype(dtype), (fresh_length(),))


LAYOUT, MADE = Object(sparse.Layout), Object(sparse.Made)
transposed, copied = _helper("transposed", lambda layout: LAYOUT), _helper("copied", lambda layout: LAYOUT)
without_dropped = _helper("without_dropped", lambda layout: LAYOUT)
_with_dropped = _helper("with_dropped", lambda *layouts: LAYOUT)
stored_count = _helper("stored_count", lambda layout: INT)
places = _helper("places", lambda *operands: vector_of(INDEX))
index_of = _helper("index_of", lambda *operands: vector_of(INDEX))
compute = _helper("compute", lambda *operands: MADE)
compute.hint = "made"
_compute_constant = replace(compute)  # no later operation tells what its values depend on
compute.prepares = True
values_of = _helper("values_of", lambda made, dtype: vector_of(dtype))
layout_in = Primitive("layout", lambda made: LAYOUT, lambda py, made: made.layout, hint="layout")
_length = Primitive("length", lambda made, axis: INT, lambda py, made, axis: made.layout.shape[axis], hint="length")
_sources = Primitive("sources", lambda made, k: vector_of(INDEX), lambda py, made, k: made.sources[k], hint="sources")
_targets = Primitive("targets", lambda made: vector_of(INDEX), lambda py, made: made.targets, hint="targets")


def _spell_values(py: Any, made: Any, dtype: Any, *unused: Any) -> Any:
    return py.module(sparse).values_of(made, dtype)


@general(lambda made, dtype, terms: vector_of(dtype), _spell_values, on_complex=Complex.ADJOINT, hint="values")
def _added_up(d: Any, out: Any, made: Any, dtype: Any, terms: Any) -> Any:
    """SciPy has added the terms already."""
    return None, None, d[_targets(made)]


@general(lambda made, dtype, *rest: vector_of(dtype), _spell_values, on_complex=Complex.ADJOINT, hint="values")
def _taken_for_constant(d: Any, out: Any, made: Any, dtype: Any, speculation: Any, *operands: Any) -> Any:
    objects.refute(speculation)
    return None, None, None, *[operand * np.nan for operand in operands]


def _spell_product(py: Any, matrix: Any, x: Any) -> Any:
    return py.operator(operator.matmul, matrix, x)


_product = Primitive("sparse_product", lambda matrix, x: None, _spell_product)
_turned = Primitive("sparse_transpose", lambda matrix: UNKNOWN, lambda py, matrix: matrix.T, total=True, hint="turned")
_layout_of = _helper("layout_of", lambda matrix: LAYOUT)
_layout_of.hint = "layout"


def _given_matrix(rw: Any, layout: Any) -> Any:
    """The program's own matrix, if this is its layout or that of its transpose, and nothing can change it."""
    if type(layout) is not tuple or layout[4] is not None or not variables(layout[3]) or rw.is_mutable(layout):
        return None
    if any(each.effect in (Effect.STORE, Effect.CALL) for each in rw.primitives):
        return None
    holders = set()
    for var in variables(layout[3]):
        while is_op(made := rw.definition.get(var), objects.field):
            var, is_attribute = made.args[0], made.args[2]
            if is_attribute:
                break
        holders.add(var)
    return var if len(holders) == 1 and getattr(var.type, "cls", None) is layout[0] else None


def _as_product(rw: Any, op: Op) -> None:
    values, layout, x, transpose = op.args[:4]
    matrix, made = _given_matrix(rw, layout), rw.definition.get(values)
    if matrix and is_op(made, objects.field) and made.args == (matrix, "data", True) and not rw.is_mutable(values):
        rw.become(op, _product, rw.emit(_turned, matrix) if transpose != layout[5] else matrix, x)
    else:
        with_short_layout(rw, op)


def with_short_layout(rw: Any, op: Op) -> None:
    """Take a layout from its matrix in one step, instead of spelling out its parts."""
    place = int(op.primitive is not sample)
    if (matrix := _given_matrix(rw, op.args[place])) and not op.args[place][5]:
        rw.become(op, op.primitive, *op.args[:place], rw.emit(_layout_of, matrix), *op.args[place + 1 :])


def _infer_dot(values: Any, layout: Any, x: Any, transpose: bool, length: Any) -> Numeric:
    found = numeric_type(x)
    if found.device or found.ndim not in (1, 2):
        raise ValueError("the dense operand must be a NumPy vector or matrix")
    return Numeric(np.result_type(numeric_type(values).dtype, found.dtype), (as_dim(length), *found.shape[1:]))


def _spell_dot(py: Any, values: Any, layout: Any, x: Any, transpose: bool, length: Any) -> Any:
    return py.module(sparse).dot(values, layout, x, **({"transpose": True} if transpose else {}))


@general(
    _infer_dot,
    _spell_dot,
    on_complex=Complex.HOLOMORPHIC,
    multilinear=True,
    static=(3,),
    plain_form=_as_product,
    expansion=expansions.sparse_product,
)
def dot(d: Any, out: Any, values: Any, layout: Any, x: Any, transpose: bool, length: Any) -> Any:
    d_values = sample(layout, x, d) if transpose else sample(layout, d, x)
    return d_values, None, dot(values, layout, d, not transpose, len(x))


@general(
    lambda layout, left, right: vector_of(np.result_type(left.type.dtype, right.type.dtype)),
    lambda py, *operands: py.module(sparse).sample(*operands),
    multilinear=True,
    plain_form=with_short_layout,
    expansion=expansions.sparse_sample,
    on_complex=Complex.HOLOMORPHIC,
)
def sample(d: Any, out: Any, layout: Any, left: Any, right: Any) -> Any:
    return None, dot(d, layout, right, False, len(left)), dot(d, layout, left, True, len(right))


# From the program's objects to stand-ins


@static
def kind_and_family(cls: type) -> tuple[str, str] | None:
    return CLASSES.get(cls)


@static
def class_for(kind: str, family: str) -> type:
    return getattr(scipy.sparse, f"{kind}_{family}")


@static
def _index_names(kind: str) -> tuple[str, ...]:
    return sparse.INDICES[kind]


def is_sparse(x: Any) -> bool:
    return isinstance(x, (Stored, Leaf, Filled)) or (not is_numeric(x) and kind_and_family(type(x)) is not None)


def stored(x: Any, ndims: tuple = (2,)) -> Any:
    if isinstance(x, Stored):
        found = x
    elif isinstance(x, Filled):
        found = block_of(x, None)
    elif isinstance(x, Leaf):
        layout, lengths, family, kind, drops = objects.with_option(x)
        found = Stored(values=x.values, layout=layout, lengths=lengths, family=family, kind=kind, drops=drops)
    else:
        found = _opened(x)
    if len(found.lengths) not in ndims:
        raise NotImplementedError("its rule takes a sparse matrix with two axes")
    return found


def _opened(x: Any) -> Any:
    if not is_sparse(x):
        raise NotImplementedError("its rule takes a sparse matrix")
    kind, family = kind_and_family(type(x))
    if kind in INCREMENTAL:
        raise NotImplementedError("a LIL or DOK matrix from outside must be converted first, as with tocsr()")
    data, lengths = held_by(x, "data"), held_by(x, "_shape")
    index = held_by(x, "coords") if kind == "coo" else tuple([held_by(x, name) for name in _index_names(kind)])
    drops = probe(sparse.carries_dropped, x)
    values = held_by(x, "_with_dropped") if drops else data if data.ndim == 1 else data.reshape(-1)
    layout = type(x), lengths, data.shape, index, held_by(x, "_dropped") if drops else None, False
    if not probe(sparse.has_unit_axis, x):
        lengths = tuple([objects.typed(length, _never_one(length)) for length in lengths])
    return Stored(values=values, layout=layout, lengths=lengths, family=family, kind=kind, drops=drops)


@inspects
def _never_one(length: Any) -> Numeric:
    """The type of a length along which no product will be broadcast."""
    dim = as_dim(length)
    return replace(numeric_type(length), length=dim if isinstance(dim, int) else replace(dim, maybe_one=False))


def as_leaf(x: Any) -> Any:
    m = stored(x, (1, 2))
    leaf = Leaf(values=m.values)
    objects.with_option(leaf, (m.layout, m.lengths, m.family, m.kind, m.drops))
    return leaf


def sorted_in_place(m: Any) -> Any:
    sharing.sorts(m.values, m.layout, sparse.require_canonical)
    return m


def sharing_with(m: Any, made: Any) -> Any:
    sharing.shares(m.values, made.values)
    return made


@static
def _keeps_values(function: Any, cls: type, *args: Any) -> bool:
    example = cls(np.eye(2))
    made = getattr(example, function)(*args) if isinstance(function, str) else function(example, *args)
    return bool(np.shares_memory(made.data, example.data))


def lends_values(m: Any, function: Any, *args: Any) -> bool:
    """Whether the result of this conversion shares its `data` with `m` in SciPy."""
    return known(m.kind) in FLAT and _keeps_values(function, class_for(m.kind, m.family), *args)


def on_same_values(m: Any, function: Any, args: tuple, family: str, kind: str) -> Any:
    made = compute(function, (entries(m), *args), ())
    layout, lengths = _with_dropped(layout_in(made), m.layout), (_length(made, 0), _length(made, 1))
    return Stored(values=m.values, layout=layout, lengths=lengths, family=family, kind=kind, drops=m.drops)


def own_view(data: Any) -> Any:
    """A view of the user's array to hold a matrix's values, so that uses of the two can be told apart."""
    values = identity(data)
    sharing.exposes(data, values)
    return values


def with_values(m: Any, values: Any) -> Any:
    layout = copied(m.layout) if type(m.layout) is tuple else m.layout
    return Stored(values=values, layout=layout, lengths=m.lengths, family=m.family, kind=m.kind, drops=m.drops)


def dense(x: Any) -> Any:
    if is_sparse(x):
        raise NotImplementedError("its rule takes a dense array here")
    return x.array if isinstance(x, Dense) else np.asarray(x)


def entries(x: Any) -> tuple:
    """An operand of `computed` whose elements reach the result."""
    if not is_sparse(x):
        return sparse.ENTRIES, dense(x), None
    m = stored(x)
    return sparse.ENTRIES, m.values, m.layout


@inspects
def _values_in(tree: Any) -> tuple:
    if type(tree) is not tuple:
        return ()
    if tree and tree[0] is sparse.ENTRIES:
        if any(getattr(var.type, "device", False) for var in variables(tree)):
            raise ValueError("SciPy takes no arrays that are on the device")
        return (tree[1],)
    return tuple(values for part in tree for values in _values_in(part))


@inspects
def common_dtype(tree: Any) -> Any:
    return np.result_type(*(numeric_type(values).dtype for values in _values_in(tree)))


def computed(
    function: Any,
    args: tuple,
    trace: str,
    family: str,
    kind: str,
    keywords: tuple = (),
    dtype: Any = None,
    ndim: int = 2,
) -> Any:
    """A matrix that SciPy makes. `trace` says how its entries follow from those of the operands."""
    dtype = common_dtype(args) if dtype is None else dtype
    operands = _values_in(args)
    is_constant = dtype.kind not in "fc" or not any([each.dtype.kind in "fc" for each in operands])
    speculation = None if is_constant else objects.speculate_constant(*operands)
    drops = not is_constant and speculation is None
    run = _compute_constant if is_constant else compute
    made = run(function, args, keywords, trace) if drops else run(function, args, keywords)
    if drops:
        parts = [each if each.ndim == 1 else np.ravel(each) for each in operands]
        pool = parts[0] if len(operands) == 1 else np.concatenate(parts)
        terms = pool[_sources(made, 0)]
        values = _added_up(made, dtype, terms if trace in ("sum", "moves") else terms * pool[_sources(made, 1)])
    else:
        values = values_of(made, dtype) if is_constant else _taken_for_constant(made, dtype, speculation, *operands)
    return from_made(made, values, family, kind, drops, ndim)


def from_made(made: Any, values: Any, family: str, kind: str, drops: bool = False, ndim: int = 2) -> Any:
    lengths = (_length(made, 0),) if ndim == 1 else (_length(made, 0), _length(made, 1))
    return Stored(values=values, layout=layout_in(made), lengths=lengths, family=family, kind=kind, drops=drops)


# Matrices that are filled element by element


def filled(kind: str, family: str, lengths: tuple, dtype: Any, m: Any = None) -> Any:
    objects.stays_in_sight(Filled)
    log = [dtype.type(0)]
    if m is not None:
        for value in m.values:
            log.append(value)
    table = objects.observed(_TABLE, sparse.new_table, lengths, None if m is None else m.layout)
    return Filled(log=log, table=table, lengths=lengths, family=family, kind=kind, element=dtype)


_TABLE = Object(object)


def block_of(x: Any, key: Any) -> Any:
    made = objects.observed(MADE, sparse.extract, x.table, key, class_for("csr", x.family))
    positions = values_of(made, INDEX)
    values = np.empty(len(positions), x.element)
    for k in range(len(positions)):
        values[k] = x.log[positions[k]]
    return computed("eliminate_zeros", (entries(from_made(made, values, x.family, "csr")),), "sum", x.family, x.kind)


def converted(m: Any, kind: Any) -> Any:
    """A new matrix in that format."""
    if constant(kind) not in INCREMENTAL:
        return computed("asformat", (entries(m), kind, True), "sum", m.family, kind)
    plain = computed(sparse.summed, (entries(converted(m, "csr")),), "sum", m.family, "csr")
    return filled(kind, m.family, m.lengths, m.values.dtype, plain)
