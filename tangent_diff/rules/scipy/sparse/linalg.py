"""The direct solvers of `scipy.sparse.linalg`. The backward pass uses the factors of the forward pass."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as spl

from ....ir.nodes import numeric_type
from ....ir.primitive import Complex, Primitive
from ....ir.types import Numeric, Object
from ....runtime import sparse
from ...core import objects
from ...core.arithmetic import snapshot
from ...core.objects import MEMBERS, PROPERTIES, StandIn
from ...table import Composite, case, composite, constant, general
from .values import dense, is_sparse, known, sample, sorted_in_place, stored, with_short_layout


class Factors(StandIn):
    """A `SuperLU`: the `factors` themselves, and the `values` and `layout` of the matrix."""


_factorise = Primitive(
    "factorise",
    lambda *operands: Object(spl.SuperLU),
    lambda py, *operands: py.module(sparse).factorise(*operands),
    hint="factors",
    plain_form=with_short_layout,
)


def _infer_solved(values: Any, layout: Any, factors: Any, b: Any, dtype: Any, *options: Any) -> Numeric:
    if numeric_type(b).device or numeric_type(b).ndim not in (1, 2):
        raise ValueError("the right-hand side must be a NumPy vector or matrix")
    return Numeric(dtype, numeric_type(b).shape)


def _spell_solved(py: Any, *operands: Any) -> Any:
    return py.module(sparse).solve(*operands[:5], **({"adjoint": True} if operands[5] else {}))


@general(_infer_solved, _spell_solved, on_complex=Complex.ADJOINT, static=(4, 5), plain_form=with_short_layout)
def _solved(d: Any, out: Any, values: Any, layout: Any, factors: Any, b: Any, dtype: Any, adjoint: bool) -> Any:
    d_b = _solved(values, layout, factors, d, dtype, not adjoint)
    if values is None:
        return None, None, None, d_b
    return sample(layout, -out, d_b.conj()) if adjoint else sample(layout, -d_b, out.conj()), None, None, d_b


def _system(x: Any) -> Any:
    return sp.diags([x + 5, x[1:]], [0, 1], format="csc")


_SAMPLES = [case(lambda x, b: spl.splu(_system(x)).solve(b, "T"), (3,), (3, 2))]


@composite(sparse.solve, arrays=0, samples=_SAMPLES)
def _solve(values: Any, layout: Any, factors: Any, b: Any, dtype: Any, adjoint: Any = False) -> Any:
    return _solved(values, layout, factors, dense(b), dtype, adjoint)


def _factors(A: Any, dtype: Any, options: tuple, may_be_singular: bool) -> Any:
    m = stored(A if is_sparse(A) else sp.csc_array(A))
    if known(m.kind) in ("", "csc") or (may_be_singular and known(m.kind) == "csr"):  # it converts the others
        sorted_in_place(m)
    wanted = np.result_type(m.values.dtype, dtype)  # either way, later writes to the matrix do not reach the values
    values = snapshot(m.values) if wanted == m.values.dtype else m.values.astype(wanted)
    factors = _factorise(values, m.layout, options, may_be_singular)
    return Factors(values=values, layout=m.layout, factors=factors, lengths=m.lengths)


@composite(spl.spsolve, arrays=0, samples=[case(lambda x, b: spl.spsolve(_system(x), b), (3,), (3,))])
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: Any = True) -> Any:
    if is_sparse(b) and constant(b.shape[1] != 1):
        raise NotImplementedError("its rule takes a dense right-hand side")
    b = b.toarray() if is_sparse(b) else dense(b)
    options = () if permc_spec is None else (("permc_spec", constant(permc_spec)),)
    x = _solve_with(_factors(A, np.result_type(b.dtype, np.float32), options, True), b)
    return x[:, 0] if x.ndim == 2 and x.shape[1] == 1 else x


@composite(spl.splu, arrays=0, samples=_SAMPLES)
def splu(A: Any, permc_spec: Any = None, diag_pivot_thresh: Any = None) -> Any:
    objects.stays_in_sight(Factors)
    return _factors(A, np.float32, (("permc_spec", permc_spec), ("diag_pivot_thresh", diag_pivot_thresh)), False)


@composite(spl.factorized, arrays=0, samples=[case(lambda x, b: spl.factorized(_system(x))(b), (3,), (3,))])
def factorized(A: Any) -> Any:
    return splu(A).solve


def _solve_with(lu: Any, rhs: Any, trans: str = "N") -> Any:
    if isinstance(lu, Factors):
        parts, dtype = (lu.values, lu.layout, lu.factors), lu.values.dtype
    elif objects.is_nested_call():
        raise NotImplementedError("the matrix that was factorised is out of sight")
    else:
        parts, dtype = (None, None, lu), objects.probe(sparse.dtype_of_factors, lu)
    if constant(trans) not in ("N", "T", "H"):
        raise NotImplementedError("trans must be N, T or H")
    if trans == "T" and dtype.kind == "c":
        return np.conj(sparse.solve(*parts, np.conj(rhs), dtype, True))
    return sparse.solve(*parts, rhs, dtype, trans != "N")


for _cls in (Factors, spl.SuperLU):
    MEMBERS[_cls], PROPERTIES[_cls] = {"solve": Composite(_solve_with, -1)}, {}
PROPERTIES[Factors]["shape"] = Composite(lambda lu: lu.lengths, 0)


@composite(spl.norm, arrays=0, samples=[case(lambda x: spl.norm(_system(x)), (3,))])
def norm(x: Any, ord: Any = None) -> Any:
    if constant(ord) not in (None, "f", "fro"):
        raise NotImplementedError("its rule gives the Frobenius norm")
    return np.linalg.norm(sp.coo_array(sorted_in_place(stored(x)), copy=True).tocsr().values)
