"""The iterative solvers of `scipy.sparse.linalg`, for matrices and for a `LinearOperator`.

The derivative is that of the solution, and not of the steps that led to it.
"""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np
from scipy.sparse import linalg as spl

from ..api import grad, stop_gradient
from ..frontend.context import Context
from ..frontend.objects.classes import class_of
from ..ir.nodes import Var
from ..ir.types import BOOL, INT
from ..rules.core import objects
from ..rules.core.objects import MEMBERS, PROPERTIES, StandIn, held_by
from ..rules.scipy.sparse.values import Dense, dense, is_sparse, stored
from ..rules.table import Composite, constant, is_complex, is_numeric, static
from ..runtime.solvers import linear
from .callbacks import array_type, as_floats, is_callback, of_compiler, run, run_as_written, solver, traced, type_like
from .deferred import cotangents, unexplained, with_rule

_BY_FUNCTION, _BY_MATRIX = type(spl.LinearOperator((1, 1), abs, dtype=float)), type(spl.aslinearoperator(np.eye(1)))


class Operator(StandIn):
    """A `LinearOperator`: the `arguments` that it was made from, by name."""

    def realised(self) -> Any:
        return objects.wrapped(linear.from_arguments, objects.fields_of(self)["arguments"])


@solver(spl.LinearOperator, like=lambda shape, matvec, rmatvec=None, matmat=None, dtype=None, rmatmat=None: None)
def _linear_operator(function: Any, shape: Any, matvec: Any, **options: Any) -> Any:
    return Operator(arguments={"shape": shape, "matvec": matvec, **options})


@solver(spl.aslinearoperator)
def _as_operator(function: Any, A: Any) -> Any:
    if isinstance(A, Operator) or _is_foreign(A):
        return A
    functions = {"matvec": lambda v: A @ v, "rmatvec": lambda v: A.conj().T @ v}
    return Operator(arguments={"shape": A.shape, **functions, "dtype": A.dtype})


def _applied(A: Any, v: Any) -> Any:
    if np.ndim(v) != 1:
        raise NotImplementedError("its rule takes a vector")
    return _times(A, v)


MEMBERS[Operator] = dict.fromkeys(("matvec", "dot", "__call__", "__matmul__", "__mul__"), Composite(_applied, -1))
PROPERTIES[Operator] = {"shape": Composite(lambda A: tuple(A.arguments["shape"]), -1)}


@of_compiler
def _is_foreign(cx: Context, A: Any) -> bool:
    """Whether it is a `LinearOperator` that exists at run time."""
    return isinstance(A, Var) and issubclass(class_of(A) or object, spl.LinearOperator)


def _times(A: Any, v: Any) -> Any:
    if isinstance(A, Operator):
        return np.ravel(A.arguments["matvec"](v))
    if not _is_foreign(A):
        return (A if is_sparse(A) else dense(A)) @ v
    if type(A) is _BY_FUNCTION:
        return np.ravel(held_by(A, "_CustomLinearOperator__matvec_impl")(v))
    if type(A) is not _BY_MATRIX:
        raise NotImplementedError("its rule takes a LinearOperator that is made from a function or from a matrix")
    return _times(held_by(A, "A"), v)


def _described(A: Any, like: Any) -> Any:
    """The operator in the form that `runtime.solvers.linear` takes."""
    if A is None or _is_foreign(A):
        return A if A is None else (A, None)
    if is_sparse(A):
        return stored(A).values, stored(A).layout
    if isinstance(A, Operator):
        return traced("matvec", lambda v: _times(A, v), like), None
    if not (is_numeric(A) or isinstance(A, Dense)) or dense(A).ndim != 2:
        raise NotImplementedError("its rule takes a matrix or a LinearOperator")
    return dense(A), None


@static
def _dtype_of_iterates(*given: np.dtype) -> np.dtype:
    dtypes = [np.dtype(float) if each.kind in "biu" else each for each in given]
    if any(each.char not in "fdFD" for each in dtypes) or (given[0].kind in "biu" and given[-1].kind == "c"):
        raise NotImplementedError("SciPy would convert these dtypes with a loss")
    return np.result_type(*dtypes)


@of_compiler
def _dtype_of_result(cx: Context, callback: Any) -> np.dtype:
    return callback.args[0].function.result.type.dtype


def _dtype(A: Any, like: Any) -> Any:
    if isinstance(A, Operator) and A.arguments.get("dtype") is not None:
        return np.dtype(A.arguments["dtype"])
    if _is_foreign(A):
        return held_by(A, "dtype")
    return _dtype_of_result(_described(A, like)[0]) if isinstance(A, Operator) else _described(A, like)[0].dtype


def _solution(x: Any, b: Any, product: Any, how: tuple, is_adjoint: bool) -> Any:
    """The rule for `product(x) == b`. `how` is (the solve, whether it needs the product, its other arguments)."""

    def transposed(v: Any) -> Any:
        def total(u: Any) -> Any:
            return np.sum(np.real(np.conj(v) * product(u)) if is_complex(v) else v * product(u))

        return grad(total)(np.zeros_like(v))

    def pull(d_x: Any) -> tuple:
        d_b = _solve(np.asarray(d_x, x.dtype), traced("transposed", transposed, x), how, not is_adjoint)
        return cotangents(lambda b, product: b - product(x), (b, product), d_b)

    return pull


def _solve(b: Any, product: Any, how: tuple, is_adjoint: bool) -> Any:
    x = run(type_like(b), how[0], b, product if how[1] else None, is_adjoint, *how[2:])
    return with_rule(_solution, x, b, product, how, is_adjoint)


@static
def _unfinished(method: Any) -> str:
    return f"{method.__name__} has not converged, so its result is not the solution; raise maxiter, or use spsolve"


@solver(spl.cg, spl.cgs, spl.bicgstab, spl.gmres, spl.lgmres, spl.gcrotmk, spl.minres)
def _krylov(method: Any, A: Any, b: Any, M: Any = None, **options: Any) -> Any:
    b = np.ravel(dense(b))
    b = np.asarray(b, _dtype_of_iterates(_dtype(A, b), b.dtype))
    if options.get("x0") is not None and not isinstance(options["x0"], str):
        options["x0"] = dense(options["x0"])

    def times(v: Any) -> Any:
        return np.asarray(_times(A, v) - options["shift"] * v if "shift" in options else _times(A, v), v.dtype)

    product, given, preconditioner = traced("product", times, b), _described(A, b), _described(M, b)
    x, info, has_converged = run_as_written(
        (type_like(b), INT, BOOL), linear.iterate, method, given, b, preconditioner, **options
    )
    kept = tuple([(name, options[name]) for name in ("rtol", "atol", "maxiter", "restart", "shift") if name in options])
    is_function = is_callback(given[0]) or _is_foreign(A)
    how = linear.by_iteration, is_function, method, None if is_function else given, preconditioner, b, kept
    if has_converged:
        return with_rule(_solution, x, b, product, how, False), info
    return unexplained(x, (product, b, preconditioner, options.get("x0")), _unfinished(method)), info


@solver(spl.spsolve_triangular)
def _spsolve_triangular(
    function: Any, A: Any, b: Any, lower: Any = True, unit_diagonal: Any = False, **options: Any
) -> Any:
    if any([bool(each) for each in options.values()]):
        raise NotImplementedError("its rule overwrites nothing")
    b = dense(b)
    given = _described(A, b)
    b = np.asarray(b, np.result_type(given[0].dtype, np.float32, b.dtype))

    def times(v: Any) -> Any:
        if not unit_diagonal:
            return np.asarray(_times(A, v), v.dtype)
        return np.asarray(_times(A, v) + ((1 - A.diagonal()) * v.T).T, v.dtype)

    x = run_as_written(type_like(b), linear.solve_triangular, given, b, lower, unit_diagonal)
    how = linear.by_substitution, False, given, lower, unit_diagonal
    return with_rule(_solution, x, b, traced("product", times, b), how, False)


def _eigenpairs(pairs: Any, product: Any, mass: Any, A: Any, M: Any) -> Any:
    """Each row `(v, w)` of `pairs` is a root of `A v - w M v` and `(1 - v M v) / 2`, whose Jacobian is symmetric."""

    def residuals(product: Any, mass: Any, weights: Any) -> Any:
        total = np.float64(0.0)
        for k in range(len(pairs)):
            v, u = pairs[k, :-1], weights[k, :-1]
            total += u @ product(v) - (pairs[k, -1] * u + 0.5 * weights[k, -1] * v) @ mass(v)
        return total

    def pull(d_pairs: Any) -> tuple:
        weights = np.empty_like(pairs)
        for k in range(len(pairs)):
            weights[k] = _solve(
                -d_pairs[k], _bordered(product, mass, pairs[k]), (linear.by_bordering, False, A, M, pairs[k]), True
            )
        return cotangents(residuals, (product, mass), 1.0, weights)

    return pull


def _bordered(product: Any, mass: Any, pair: Any) -> Any:
    def times(z: Any) -> Any:
        border = -mass(pair[:-1])
        return np.append(product(z[:-1]) - pair[-1] * mass(z[:-1]) + z[-1] * border, border @ z[:-1])

    return traced("bordered", times, pair)


def _length(A: Any) -> Any:
    return held_by(A, "shape")[0] if _is_foreign(A) else A.shape[0]


@solver(spl.eigsh)
def _eigsh(function: Any, A: Any, **options: Any) -> Any:
    like, M = np.zeros(_length(A)), options.get("M")
    if _dtype(A, like).kind == "c" or constant(options.get("mode", "normal")) != "normal":
        raise NotImplementedError("its rule takes real matrices, in the normal mode")
    like = np.asarray(like, _dtype_of_iterates(_dtype(A, like)))
    options.update({name: _described(options[name], like) for name in ("M", "Minv", "OPinv") if name in options})
    product = traced("product", lambda v: np.asarray(_times(A, v), v.dtype), like)
    mass = traced("mass", lambda v: v if M is None else np.asarray(_times(M, v), v.dtype), like)
    given = _described(A, like)
    pairs = run_as_written(array_type(like.dtype, None, len(like) + 1), linear.eigenpairs, given, like, **options)
    pairs = with_rule(_eigenpairs, pairs, product, mass, given, options.get("M"))
    values = pairs[:, -1].copy()
    return (values, pairs[:, :-1].T.copy()) if options.get("return_eigenvectors", True) else values


@static
def _odes() -> Any:
    return importlib.import_module(f"{__package__}.odes")  # only now, since scipy.integrate is slow to import


@solver(spl.expm_multiply)
def _expm_multiply(function: Any, A: Any, B: Any, **options: Any) -> Any:
    """The solution of `y' = A y`."""
    if is_sparse(B) or isinstance(A, Operator) or _is_foreign(A):
        raise NotImplementedError("its rule takes a matrix and a dense array")
    B = dense(B)
    given = _described(A, B)
    B = np.asarray(B, np.result_type(given[0].dtype, B.dtype, np.float64))
    grid = {name: options[name] for name in ("start", "stop", "num", "endpoint") if options.get(name) is not None}
    times = as_floats(np.linspace(**grid)) if grid else np.ones(1)
    kind = array_type(B.dtype, len(times), *B.shape) if grid else type_like(B)
    states = run_as_written(kind, linear.exponential, given, B, **options).reshape(len(times), B.size)
    rates = traced("rates", lambda t, y: np.ravel(_times(A, y.reshape(B.shape))), 0.0, np.ravel(B))
    scale = stop_gradient(np.minimum(np.max(np.abs(B)), np.max(np.abs(states[-1]))))
    odes = _odes()
    problem = odes.initial_value_problem(rates, 0.0, np.ravel(B), "DOP853", 1e-11, 1e-13 * scale, np.inf)
    states = odes.states_at(states, times, odes.unsorted(problem))
    return states.reshape((len(times), *B.shape) if grid else B.shape)
