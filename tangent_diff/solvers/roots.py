"""The root finders of `scipy.optimize`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from ..api import stop_gradient
from ..ir.types import BOOL, FLOAT, FLOAT64, INT
from ..rules.table import constant
from . import iterations
from .callbacks import (
    as_float,
    as_floats,
    is_compiled,
    is_function,
    rank_of,
    run_as_written,
    solver,
    spread,
    traced,
    type_like,
)
from .deferred import with_rule
from .results import RAW, TEXT, field, result
from .theorem import reach, root, scalar_root


def _of_scalar(name: str, f: Any, args: tuple, like: Any = 0.0) -> Any:
    return traced(name, lambda x: as_float(f(x, *args)), like)


def _limit(x: Any, tolerance: Any, options: dict) -> Any:
    rtol = 0.0 if options.get("rtol") is None else options["rtol"]
    return 100 * tolerance + (100 * rtol + 1e-6) * np.abs(x)


def _is_plain(options: dict, *names: str) -> bool:
    return all([name in names for name in options])


def _found(function: Any, kind: Any, residual: Any, tolerance: Any, options: dict, *start: Any) -> Any:
    """Call a solver that gives a root, or with `full_output` a root and a report."""
    if options.get("full_output"):
        x, raw = run_as_written((kind, RAW), function, residual, *start, **options)
        x = with_rule(scalar_root, x, residual, _limit(x, tolerance, options), False)
        return x, result(raw, residual, root=x)
    x = run_as_written(kind, function, residual, *start, **options)
    return with_rule(scalar_root, x, residual, _limit(x, tolerance, options), "disp" not in options)


@solver(optimize.brentq, optimize.brenth, optimize.bisect, optimize.ridder, optimize.toms748)
def _bracketed(function: Any, f: Any, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
    kind = FLOAT64 if function is optimize.toms748 else FLOAT
    residual, tolerance = _of_scalar("residual", f, spread(args)), options.get("xtol", 2e-12)
    is_written = function is optimize.brentq or function is optimize.bisect
    if not (is_written and is_compiled(residual) and _is_plain(options, "xtol", "rtol", "maxiter")):
        return _found(function, kind, residual, tolerance, options, a, b)
    if (tolerance <= 0) | (options.get("rtol", 1.0) < 2.0**-50):
        raise ValueError("xtol or rtol too small")
    iterate = iterations.brent if function is optimize.brentq else iterations.bisection
    x = float(iterate(*stop_gradient((residual, as_float(a), as_float(b))), **stop_gradient(options)))
    return with_rule(scalar_root, x, residual, _limit(x, tolerance, options), True)


def _traced_derivatives(options: dict, args: tuple, like: Any, *names: str) -> None:
    for name in names:
        if is_function(options.get(name)):
            options[name] = _of_array(name, options[name], args, like)


def _of_array(name: str, f: Any, args: tuple, like: Any) -> Any:
    return traced(name, lambda x: as_floats(f(x, *args)) if np.ndim(like) else as_float(f(x, *args)), like)


@solver(optimize.newton)
def _newton(function: Any, func: Any, x0: Any, args: Any = (), **options: Any) -> Any:
    start, args = as_floats(x0) if np.ndim(x0) else as_float(x0), tuple(args)
    residual, tolerance = _of_array("residual", func, args, start), options.get("tol", 1.48e-8)
    _traced_derivatives(options, args, start, "fprime", "fprime2")
    if np.ndim(start):
        if options.get("full_output"):
            raise NotImplementedError("its rule takes full_output only for one equation")
        x = run_as_written(type_like(start), function, residual, start, **options)
        return with_rule(scalar_root, x, residual, _limit(x, tolerance, options), False)
    if not (is_compiled(residual) and _is_plain(options, "fprime", "fprime2", "tol", "rtol", "maxiter")):
        return _found(function, FLOAT64, residual, tolerance, options, start)
    if tolerance <= 0:
        raise ValueError("tol too small")
    held, start, given = stop_gradient((residual, start, options))
    slope, curvature = given.pop("fprime", None), given.pop("fprime2", None)
    if slope is None:
        x = iterations.secant(held, start, start * 1.0001 + (1e-4 if start >= 0 else -1e-4), **given)
    else:
        x = iterations.newton(held, start, slope, curvature, **given)
    return with_rule(scalar_root, x, residual, _limit(x, tolerance, options), True)


@solver(optimize.root_scalar)
def _root_scalar(function: Any, f: Any, args: Any = (), **options: Any) -> Any:
    args, like = spread(args), 0.0 if options.get("x0") is None else as_float(options["x0"])
    gives_more = any([not is_function(options.get(name)) and bool(options.get(name)) for name in ("fprime", "fprime2")])
    given = (
        traced("residual", lambda x: tuple(f(x, *args)), like) if gives_more else _of_scalar("residual", f, args, like)
    )
    residual = _of_scalar("residual", lambda x: given(x)[0], (), like) if gives_more else given
    _traced_derivatives(options, args, like, "fprime", "fprime2")
    raw = run_as_written(RAW, function, given, **options)
    x, tolerance = field(raw, "root", FLOAT64), 1.48e-8 if options.get("xtol") is None else options["xtol"]
    return result(raw, residual, root=with_rule(scalar_root, x, residual, _limit(x, tolerance, options), False))


def _of_vector(f: Any, args: tuple, start: Any) -> Any:
    return traced("residual", lambda x: np.ravel(as_floats(f(x, *args))), start)


@solver(optimize.fsolve)
def _fsolve(function: Any, func: Any, x0: Any, args: Any = (), **options: Any) -> Any:
    start, args = np.ravel(as_floats(x0)), spread(args)
    residual, kind = _of_vector(func, args, start), type_like(start)
    _traced_derivatives(options, args, start, "fprime")
    tolerance = np.maximum(1e-5, 10 * options.get("xtol", 0.0))
    if not options.get("full_output"):
        x = run_as_written(kind, function, residual, start, **options)
        return with_rule(root, x, residual, reach(x, tolerance))
    x, raw, status, message = run_as_written((kind, RAW, INT, TEXT), function, residual, start, **options)
    x = with_rule(root, x, residual, reach(x, tolerance))
    return x, result(raw, residual, fvec=residual(x)), status, message


@solver(optimize.root)
def _root(function: Any, fun: Any, x0: Any, args: Any = (), **options: Any) -> Any:
    args, is_minpack = spread(args), constant(options.get("method", "hybr")).lower() in ("hybr", "lm")
    start = np.ravel(as_floats(x0)) if is_minpack else as_floats(x0)
    if not is_function(options.get("jac")) and options.get("jac"):
        given = traced("residual", lambda x: tuple([as_floats(each) for each in fun(x, *args)]), start)
        residual = _of_vector(lambda x: given(x.reshape(start.shape))[0], (), np.ravel(start))
    else:
        given = traced("residual", lambda x: as_floats(fun(x, *args)), start)
        residual = _of_vector(lambda x: given(x.reshape(start.shape)), (), np.ravel(start))
    _traced_derivatives(options, args, start, "jac")
    raw = run_as_written(RAW, function, given, start, **options)
    x = np.ravel(field(raw, "x", type_like(start)))
    x = with_rule(root, x, residual, reach(x, 1e-3 if field(raw, "success", BOOL) else 1e-5))
    is_flat = is_minpack or constant(options["method"]).lower() == "df-sane" or start.ndim == 1
    return result(raw, residual, x=x.reshape(start.shape), **({"fun": residual(x)} if is_flat else {}))


@solver(optimize.fixed_point)
def _fixed_point(function: Any, func: Any, x0: Any, args: Any = (), **options: Any) -> Any:
    start, args = as_floats(x0) if np.ndim(x0) else as_float(x0), tuple(args)
    step = _of_array("step", func, args, start)
    if rank_of(step) != np.ndim(start):
        raise NotImplementedError("its rule takes a start with the shape of the solution")
    x = np.ravel(run_as_written(type_like(start), function, step, start, **options))
    residual = _of_vector(lambda x: np.ravel(step(x.reshape(start.shape) if start.ndim else x[0])) - x, (), x)
    x = with_rule(root, x, residual, reach(x, np.maximum(1e-4, 100 * options.get("xtol", 0.0))))
    return x.reshape(start.shape) if start.ndim else x[0]
