"""The minimisers of `scipy.optimize`. At a minimum, each unknown stays on its bound or keeps a slope of zero."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

from ..api import grad, jacobian, stop_gradient
from ..frontend.context import Context
from ..frontend.objects import heap
from ..frontend.objects.classes import class_of
from ..frontend.values import Closure, is_stand_in
from ..ir.types import BOOL, FLOAT64, INT, Object
from ..rules.core import objects
from ..rules.core.objects import MEMBERS, PROPERTIES, StandIn
from ..rules.table import Composite, constant
from ..runtime import solvers
from ..runtime.solvers import minima
from .callbacks import (
    array_type,
    as_float,
    as_floats,
    is_function,
    of_compiler,
    run,
    run_as_written,
    solver,
    spread,
    traced,
    type_like,
)
from .deferred import cotangents, unexplained, unless, with_rule
from .results import RAW, TEXT, field, result
from .theorem import reach, regular_inverse

_DOUBTFUL = "the solver has not found a strict minimum: it stopped early, or at a kink, a saddle or a flat bottom"
_REMEDY = "Tighten its tolerances, give it the gradient, or add a penalty that makes the minimum unique."
_BOUNDS = Object(optimize.Bounds)


def _minimum(x: Any, objective: Any, lower: Any, upper: Any, limit: Any) -> Any:
    slopes, hessian = grad(objective)(x), jacobian(grad(objective), mode="reverse")(x)
    # An interior method stops short of a bound, so a bound counts if Newton's step for that unknown would pass it.
    mask = array_type(bool, len(x))
    is_low, is_high, is_free = run((mask, mask, mask), minima.active, x, slopes, hessian, lower, upper)

    def conditions(objective: Any, lower: Any, upper: Any, x: Any) -> Any:
        return np.where(is_low, x - lower, np.where(is_high, x - upper, grad(objective)(x)))

    def with_bounds(hessian: Any) -> Any:
        return np.where(is_free[:, None], hessian, np.eye(len(x)))

    def matrix_at(x: Any) -> Any:
        return with_bounds(jacobian(grad(stop_gradient(objective)), mode="reverse")(x))

    values = np.where(is_low, x - lower, np.where(is_high, x - upper, slopes))
    inverse, is_doubtful = regular_inverse(with_bounds(hessian), values, matrix_at, x, limit)
    is_doubtful = is_doubtful | run(BOOL, solvers.is_saddle, hessian, is_free)
    parts = objective, lower, upper
    return unless(is_doubtful, _DOUBTFUL, _REMEDY, lambda d_x: cotangents(conditions, parts, -(d_x @ inverse), x))


def _at_minimum(x: Any, objective: Any, lower: Any, upper: Any, has_converged: Any = True) -> Any:
    """A minimiser often reports a loss of precision when it is as close as it can get, so that is no refusal."""
    return with_rule(_minimum, x, objective, lower, upper, reach(x, 1e-2 if has_converged else 1e-4))


class Box(StandIn):
    """An `optimize.Bounds`."""

    def realised(self) -> Any:
        return objects.wrapped(optimize.Bounds, objects.fields_of(self)["lb"], objects.fields_of(self)["ub"])


@solver(optimize.Bounds)
def _bounds(function: Any, lb: Any = -np.inf, ub: Any = np.inf, **options: Any) -> Any:
    if options:
        raise NotImplementedError("its rule does not know keep_feasible")
    lb, ub = np.broadcast_arrays(np.atleast_1d(as_floats(lb)), np.atleast_1d(as_floats(ub)))
    return Box(lb=lb, ub=ub)


@of_compiler
def _box(cx: Context, bounds: Any) -> Any:
    """(lower, upper) of an `optimize.Bounds`, or None for anything else."""
    if class_of(bounds) not in (Box, optimize.Bounds):
        return None
    if is_stand_in(bounds):
        return heap.read(cx, bounds, "lb"), heap.read(cx, bounds, "ub")
    return cx.call(objects.held_by, bounds, "lb"), cx.call(objects.held_by, bounds, "ub")


MEMBERS[Box] = {}
PROPERTIES[Box] = {"lb": Composite(lambda box: _box(box)[0], -1), "ub": Composite(lambda box: _box(box)[1], -1)}


def _limits(start: Any, options: dict, are_pairs: bool) -> tuple:
    """The lower and upper bounds, as vectors."""
    bounds = options.get("bounds")
    if bounds is None:
        sides: Any = -np.inf, np.inf
    elif _box(bounds) is not None:
        sides = _box(bounds)
        options["bounds"] = run(_BOUNDS, minima.box, *sides) if isinstance(bounds, Box) else bounds
    elif not are_pairs:
        sides = bounds[0], bounds[1]
    elif isinstance(bounds, np.ndarray):
        sides = bounds[:, 0], bounds[:, 1]
    else:
        lower = [-np.inf if pair[0] is None else as_float(pair[0]) for pair in bounds]
        sides = lower, [np.inf if pair[1] is None else as_float(pair[1]) for pair in bounds]
    return as_floats(sides[0]) + np.zeros(len(start)), as_floats(sides[1]) + np.zeros(len(start))


def _as_given(name: str, f: Any, args: tuple, kwargs: dict, like: Any) -> Any:
    return traced(name, lambda x: f(x, *args, **kwargs), like)


@solver(optimize.minimize)
def _minimize(function: Any, fun: Any, x0: Any, args: Any = (), **options: Any) -> Any:
    start, args = np.atleast_1d(as_floats(x0)), spread(args)
    if options.get("constraints"):
        raise NotImplementedError(
            "its rule takes bounds, but no constraints; use implicit on the Lagrangian's gradient"
        )
    lower, upper = _limits(start, options, True)
    if options.get("jac") is True:

        def with_gradient(x: Any) -> tuple:
            value, gradient = fun(x, *args)
            return as_float(value), as_floats(gradient)

        given = traced("objective", with_gradient, start)
        objective = traced("objective", lambda x: given(x)[0], start)
    else:
        objective = given = traced("objective", lambda x: as_float(fun(x, *args)), start)
    for name in ("jac", "hess"):
        if is_function(options.get(name)):
            options[name] = _as_given(name, options[name], args, {}, start)
    if is_function(options.get("hessp")):
        product = options["hessp"]
        options["hessp"] = traced("hessp", lambda x, v: as_floats(product(x, v, *args)), start, start)
    raw = run_as_written(RAW, function, given, start, **options)
    x = _at_minimum(field(raw, "x", type_like(start)), objective, lower, upper, field(raw, "success", BOOL))
    return result(raw, (objective, lower, upper), x=x, fun=objective(x))


@solver(optimize.minimize_scalar)
def _minimize_scalar(function: Any, fun: Any, args: Any = (), **options: Any) -> Any:
    given = traced("objective", lambda x: as_float(fun(x, *spread(args))), np.float64(0))
    raw = run_as_written(RAW, function, given, **options)
    found = np.array([field(raw, "x", FLOAT64)])
    objective, (lower, upper) = traced("objective", lambda x: given(x[0]), found), _limits(found, options, False)
    x = _at_minimum(found, objective, lower, upper, field(raw, "success", BOOL))[0]
    return result(raw, (objective, lower, upper), x=x, fun=given(x))


def _cost(residuals: Any, options: dict) -> Any:
    loss, scale = options.get("loss", "linear"), options.get("f_scale", 1.0)
    if is_function(loss):
        raise NotImplementedError("its rule takes only SciPy's own losses")
    if constant(loss) == "linear":
        return 0.5 * np.sum(residuals**2)
    z = (residuals / scale) ** 2
    if loss == "huber":
        losses = np.where(z <= 1, z, 2 * np.sqrt(np.where(z <= 1, 1.0, z)) - 1)
    else:
        losses = 2 * (np.sqrt(1 + z) - 1) if loss == "soft_l1" else np.log1p(z) if loss == "cauchy" else np.arctan(z)
    return 0.5 * scale**2 * np.sum(losses)


@solver(optimize.least_squares)
def _least_squares(function: Any, fun: Any, x0: Any, args: Any = (), kwargs: Any = None, **options: Any) -> Any:
    start, args, kwargs = np.atleast_1d(as_floats(x0)), tuple(args), {} if kwargs is None else kwargs
    residuals = traced("residuals", lambda x: np.atleast_1d(as_floats(fun(x, *args, **kwargs))), start)
    lower, upper = _limits(start, options, False)
    objective = traced("cost", lambda x: _cost(residuals(x), options), start)
    if is_function(options.get("jac")):
        options["jac"] = _as_given("jac", options["jac"], args, kwargs, start)
    raw = run_as_written(RAW, function, residuals, start, **options)
    x = _at_minimum(field(raw, "x", type_like(start)), objective, lower, upper, field(raw, "success", BOOL))
    return result(raw, (objective, lower, upper), x=x, fun=residuals(x), cost=objective(x))


@of_compiler
def _count_of_parameters(cx: Context, model: Any) -> Any:
    return model.code.co_argcount - 1 if isinstance(model, Closure) else None


@solver(optimize.curve_fit)
def _curve_fit(function: Any, f: Any, xdata: Any, ydata: Any, p0: Any = None, **options: Any) -> Any:
    if options.get("nan_policy") is not None:
        raise NotImplementedError("its rule does not know nan_policy; drop the NaNs first")
    count = _count_of_parameters(f) if p0 is None else constant(len(np.atleast_1d(as_floats(p0))))
    if not count:
        raise NotImplementedError("its rule needs p0 for this model")
    xdata, ydata, sigma = as_floats(xdata), as_floats(ydata), options.get("sigma")
    like = np.zeros(count)

    def of_parameters(name: str, function: Any) -> Any:
        return traced(name, lambda x, p: as_floats(function(x, *[p[k] for k in tuple(range(count))])), xdata, like)

    def cost(p: Any) -> Any:
        errors = np.ravel(model(xdata, p) - ydata)
        if sigma is not None and np.ndim(sigma) == 2:
            return 0.5 * np.sum(np.linalg.solve(np.linalg.cholesky(as_floats(sigma)), errors) ** 2)
        return _cost(errors if sigma is None else errors / as_floats(sigma), options)

    if sigma is not None and np.ndim(sigma) == 2 and "loss" in options:
        raise NotImplementedError("its rule takes a loss or a covariance matrix, but not both")
    model, (lower, upper) = of_parameters("model", f), _limits(like, options, False)
    objective = traced("cost", cost, like)
    if is_function(options.get("jac")):
        options["jac"] = of_parameters("jac", options["jac"])
    kinds = type_like(like), array_type(float, count, count), *((RAW, TEXT, INT) if options.get("full_output") else ())
    found = run_as_written(kinds, minima.curve_fit, model, xdata, ydata, p0, count, **options)
    problem = objective, lower, upper
    covariance = unexplained(found[1], problem, "the covariance that curve_fit estimates has no derivative")
    return _at_minimum(found[0], *problem), covariance, *((result(found[2], problem), *found[3:]) if found[2:] else ())
