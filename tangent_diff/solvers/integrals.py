"""The quadratures of `scipy.integrate`, by Leibniz's rule: the integral of the derivative, and the limits' terms."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

from ..api import jacobian
from ..ir.types import FLOAT
from ..rules.table import constant
from ..runtime.solvers import integrals
from .callbacks import (
    array_type,
    as_float,
    as_floats,
    fail,
    is_careful,
    is_function,
    refuse,
    result_type,
    run,
    run_as_written,
    solver,
    spread,
    traced,
)
from .deferred import estimated_size, joined, moving, parted, put, taken, unexplained, unless, with_rule
from .switches import probe

_UNFINISHED = "the integral has not converged"
_REMEDY = "Raise `limit`, name the singular `points`, or remove a singularity by a change of variables."
_ESTIMATE = "the estimate of an integral's error has no derivative"


def _leibniz(value: Any, integrand: Any, a: Any, b: Any, options: tuple, is_doubtful: Any) -> Any:
    places, given = moving(integrand), dict(options)
    if "weight" in given and moving((a, b, given.get("wvar"))):
        remedy = "Write the weight as a factor of the integrand."
        refuse("a weighted integral has no derivative in its limits or in wvar", remedy)
    if (noting := probe(integrand)) is not None:
        run((), integrals.require_continuous, noting, a, b, **given)
    inputs, count = taken(integrand, places), np.size(value)
    if places:
        mode = "forward" if estimated_size((value,)) > estimated_size(inputs) else "reverse"

        def with_slopes(t: Any) -> Any:
            blocks = jacobian(lambda values: put(integrand, places, values)(t), mode=constant(mode))(inputs)
            return np.concatenate([np.ravel(integrand(t)), np.ravel(joined(blocks, inputs, np.shape(value)))])

        # The integrand goes first, to show the quadrature where a narrow derivative lies.
        both = traced("with_slopes", with_slopes, 0.0)
        found = run(array_type(float, None), integrals.of_elements, both, a, b, count, **given)
        if is_careful() and not is_doubtful and not np.all(np.isfinite(found)):
            fail("the integral of the derivative does not converge", _REMEDY)
        found = with_rule(_leibniz, found, both, a, b, options, False)
        slopes = np.where(is_doubtful, 0.0, found[count:].reshape(count, -1))
    ends = [(b, _at_limit(integrand, b, a, value))] if moving(b) else []
    ends += [(a, -_at_limit(integrand, a, b, value))] if moving(a) else []

    def pull(d_value: Any) -> tuple:
        pairs = tuple(zip(inputs, parted(np.ravel(d_value) @ slopes, inputs), strict=True)) if places else ()
        return *pairs, *[(limit, np.sum(d_value * height)) for limit, height in ends]

    return unless(is_doubtful, _UNFINISHED, _REMEDY, pull)


def _at_limit(integrand: Any, limit: Any, other: Any, value: Any) -> Any:
    if not np.isfinite(limit):
        return np.zeros_like(value) if np.ndim(value) else np.float64(0.0)
    height = integrand(limit + run(FLOAT, integrals.way_in, integrand, limit, other))
    return height.reshape(np.shape(value)) if np.ndim(value) else height


def _integral(found: tuple, integrand: Any, a: Any, b: Any, options: dict) -> tuple:
    """SciPy's value and error, with their derivatives."""
    value, error = found
    size = np.sqrt(np.sum(value * value))
    tolerance = np.maximum(options.get("epsabs", 1.49e-8), options.get("epsrel", 1.49e-8) * size)
    is_doubtful = np.logical_not(error <= 100 * tolerance + 1e-6 * size)
    names = [
        name for name in ("epsabs", "epsrel", "limit", "points", "weight", "wvar") if options.get(name) is not None
    ]
    kept = tuple([(name, as_floats(options[name]) if name in ("points", "wvar") else options[name]) for name in names])
    problem = integrand, as_float(a), as_float(b)
    return with_rule(_leibniz, value, *problem, kept, is_doubtful), unexplained(error, problem, _ESTIMATE)


@solver(integrate.quad)
def _quad(function: Any, func: Any, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
    if options.get("full_output"):
        raise NotImplementedError("its rule does not know full_output")
    if options.pop("complex_func", False):
        real = _quad(function, lambda x: np.real(func(x, *spread(args))), a, b, **options)
        imaginary = _quad(function, lambda x: np.imag(func(x, *spread(args))), a, b, **options)
        return real[0] + 1j * imaginary[0], real[1] + 1j * imaginary[1]
    integrand = traced("integrand", lambda x: as_float(func(x, *spread(args))), 0.0)
    return _integral(run_as_written((FLOAT, FLOAT), function, integrand, a, b, **options), integrand, a, b, options)


@solver(integrate.quad_vec)
def _quad_vec(function: Any, f: Any, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
    if options.get("full_output") or "workers" in options:
        raise NotImplementedError("its rule does not know full_output or workers")

    def values(x: Any) -> Any:
        found = f(x, *spread(args))
        return as_floats(found) if np.ndim(found) else as_float(found)

    integrand = traced("integrand", values, 0.0)
    found = run_as_written((result_type(integrand), FLOAT), function, integrand, a, b, **options)
    return _integral(found, integrand, a, b, {"epsabs": 1e-200, "epsrel": 1e-8, **options})


def _edge(edge: Any, *outer: Any) -> Any:
    return as_float(edge(*outer) if is_function(edge) else edge)


@solver(integrate.dblquad)
def _dblquad(function: Any, func: Any, a: Any, b: Any, gfun: Any, hfun: Any, args: Any = (), **options: Any) -> Any:
    integrand = traced("integrand", lambda y, x: as_float(func(y, x, *args)), 0.0, 0.0)
    low, high = traced("low", lambda x: _edge(gfun, x), 0.0), traced("high", lambda x: _edge(hfun, x), 0.0)
    found = run_as_written((FLOAT, FLOAT), function, integrand, a, b, low, high, **options)
    strip = traced("strip", lambda x: integrate.quad(integrand, low(x), high(x), x, **options)[0], 0.0)
    return _integral(found, strip, a, b, options)


@solver(integrate.tplquad)
def _tplquad(
    function: Any, func: Any, a: Any, b: Any, gfun: Any, hfun: Any, qfun: Any, rfun: Any, args: Any = (), **options: Any
) -> Any:
    integrand = traced("integrand", lambda z, y, x: as_float(func(z, y, x, *args)), 0.0, 0.0, 0.0)
    low, high = traced("low", lambda x: _edge(gfun, x), 0.0), traced("high", lambda x: _edge(hfun, x), 0.0)
    floor = traced("floor", lambda x, y: _edge(qfun, x, y), 0.0, 0.0)
    roof = traced("roof", lambda x, y: _edge(rfun, x, y), 0.0, 0.0)
    found = run_as_written((FLOAT, FLOAT), function, integrand, a, b, low, high, floor, roof, **options)

    def sheet(x: Any) -> Any:
        edges = lambda y: floor(x, y), lambda y: roof(x, y)
        return integrate.dblquad(integrand, low(x), high(x), *edges, (x,), **options)[0]

    return _integral(found, traced("sheet", sheet, 0.0), a, b, options)
