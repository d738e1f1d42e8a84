"""`solve_ivp` and `odeint`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate
from scipy.integrate._ivp.ivp import OdeResult

from ..api import stop_gradient
from ..frontend.context import Context
from ..frontend.objects import heap
from ..frontend.values import MISSING, Bound, Closure, Partial
from ..ir.types import BOOL, INT
from ..rules.core import objects
from ..rules.core.objects import MEMBERS, PROPERTIES, StandIn
from ..rules.table import Composite, constant, is_complex, static
from ..runtime.solvers import odes
from . import flows, runge_kutta
from .callbacks import (
    array_type,
    as_array,
    as_float,
    as_floats,
    is_compiled,
    is_function,
    of_compiler,
    run,
    run_as_written,
    solver,
    traced,
)
from .deferred import estimated_size, frozen, known_size, unexplained, with_rule, with_short_lengths
from .results import RAW, field, register, result
from .theorem import scalar_root

register(OdeResult)
_FAILED = "the integration has failed, so its result is not the solution; test `success`, or use another method"
_STEPS = "the solver's own steps move with the parameters; pass t_eval, or use only the first and the last state"
_OUTSIDE = "the dense output is used outside the span that was solved; lengthen the span"
_COMPILED_OPTIONS = ("method", "t_eval", "rtol", "atol", "max_step", "first_step")


def _as_real(y: Any) -> Any:
    return np.concatenate([y.real, y.imag], -1) if is_complex(y) else y


def _as_complex(y: Any) -> Any:
    half = y.shape[-1] // 2
    return y[..., :half] + 1j * y[..., half:]


@static
def _name_of(method: Any) -> Any:
    name = getattr(method, "__name__", "")
    return name if getattr(integrate, name, None) is method else method


def initial_value_problem(rates: Any, t0: Any, y0: Any, method: Any, rtol: Any, atol: Any, max_step: Any) -> tuple:
    """(system, settings) for `flows`. A complex state becomes its two parts."""
    real, atol = _as_real(y0), np.zeros(len(y0)) + atol
    if is_complex(y0):
        given, atol = rates, np.concatenate([atol, atol])
        rates = traced("real_rates", lambda t, y: _as_real(given(t, _as_complex(y))), t0, real)
    numbers = stop_gradient((np.min(as_floats(rtol)) if np.ndim(rtol) else as_float(rtol), atol, as_float(max_step)))
    size = estimated_size((y0, y0) if is_complex(y0) else (y0,))
    system = with_short_lengths((rates, traced("start", lambda: real), t0), flows.MOST_FORWARD, True)
    return system, (_name_of(method), *numbers, size, True)


def unsorted(problem: tuple) -> tuple:
    return problem[0], (*problem[1][:-1], False)


def states_at(states: Any, times: Any, problem: tuple) -> Any:
    found = flows.with_derivative(_as_real(states), times, *problem)
    return _as_complex(found) if is_complex(states) else found


def _shaped_like(y: Any, values: Any) -> Any:
    values = np.asarray(values)
    if is_complex(values) and not is_complex(y):
        raise NotImplementedError("its right-hand side is complex, but the initial state is real")
    values = np.asarray(values, y.dtype)
    return values if values.ndim == 1 and known_size(y) == (known_size(values) or -1) else values.reshape(y.shape)


@of_compiler
def _flag(cx: Context, event: Any, name: str, default: Any) -> Any:
    """An attribute of an event's function."""
    while isinstance(event, Bound):
        event = event.function
    if isinstance(event, Closure) and event.source is not None:
        found = heap.read(cx, cx.inputs.attributes_of(event.source), name)
        return default if found is MISSING else found
    if isinstance(event, (Closure, Partial)):
        return dict(event.attributes).get(name, default)
    return cx.call(getattr, event, name, default)


def _traced_events(events: Any, args: tuple, t0: Any, y0: Any) -> list:
    def as_callback(event: Any) -> Any:
        return traced("event", lambda t, y: as_float(event(t, y, *args)), t0, y0)

    events = (events,) if is_function(events) else events
    return [(as_callback(each), _flag(each, "terminal", None), _flag(each, "direction", 0)) for each in events]


def _occurrences(raw: Any, k: int, event: Any, y0: Any, problem: tuple, span: Any) -> tuple:
    """The times of an event are roots of its function along the solution."""
    kind = array_type(float, None)
    times, states = run((kind, array_type(y0.dtype, None, len(y0))), odes.occurrences, raw, k, len(y0), y0.dtype)

    def heights(times: Any) -> Any:
        rows, found = flows.solution(times, *problem), np.empty(len(times))
        for j in range(len(times)):
            found[j] = event(times[j], _as_complex(rows[j]) if is_complex(y0) else rows[j])
        return found

    times = with_rule(scalar_root, times, traced("heights", heights, times), stop_gradient(0.01 * span), False)
    return times, states_at(states, times, problem)


class DenseOutput(StandIn):
    """An `OdeSolution`: SciPy's `raw` result, `y0` for the type of the states, and the `problem`."""

    def realised(self) -> Any:
        fields = objects.fields_of(self)
        return objects.attribute_at_run_time(result(fields["raw"], fields["problem"]), "sol")


def _interpolated(dense: Any, t: Any) -> Any:
    raw, y0, problem, times = dense.raw, dense.y0, dense.problem, np.atleast_1d(as_floats(t))
    states, is_within = run_as_written((array_type(y0.dtype, len(times), len(y0)), BOOL), odes.interpolated, raw, times)
    if is_within & field(raw, "success", BOOL):
        states = states_at(states, times, problem)
    else:
        states = unexplained(states, (problem, times), _OUTSIDE)
    return states.T if np.ndim(t) else states[0]


MEMBERS[DenseOutput], PROPERTIES[DenseOutput] = {"__call__": Composite(_interpolated, 0)}, {}


def _own_steps(times: Any, states: Any, y0: Any, end: Any, problem: tuple) -> tuple:
    """Without `t_eval`, only the two ends are at times that the program has chosen."""
    inner_times, inner = times[1:-1], states[1:-1]
    if len(times) > 2:
        inner_times, inner = (
            unexplained(inner_times, (problem, end), _STEPS),
            unexplained(inner, (problem, end), _STEPS),
        )
    last = np.array([end])
    times = np.concatenate([np.array([problem[0][2]]), inner_times, last])
    return times, np.concatenate([y0[None], inner, states_at(states[-1:], last, problem)])


@solver(integrate.solve_ivp)
def _solve_ivp(function: Any, fun: Any, t_span: Any, y0: Any, args: Any = None, **options: Any) -> Any:
    (t0, end), y0, args = t_span, as_array(y0), () if args is None else tuple(args)
    t0, end, y0 = as_float(t0), as_float(end), np.asarray(y0, np.complex128 if is_complex(y0) else np.float64)
    if y0.ndim != 1:
        raise NotImplementedError("the initial state must be a vector")
    y0 = with_short_lengths(y0, flows.SHORT, False)
    is_vectorised, events = bool(options.pop("vectorized", False)), options.pop("events", None)
    rates = traced("rates", lambda t, y: _shaped_like(y, fun(t, y[:, None] if is_vectorised else y, *args)), t0, y0)
    method, t_eval = _name_of(options.get("method", "RK45")), options.get("t_eval")
    tolerances = options.get("rtol", 1e-3), options.get("atol", 1e-6), options.get("max_step", np.inf)
    problem = initial_value_problem(rates, t0, y0, method, *tolerances)
    if t_eval is not None:
        t_eval = options["t_eval"] = as_floats(t_eval)
    if is_function(options.get("jac")):
        given = options["jac"]
        options["jac"] = traced("jac", lambda t, y: given(t, y, *args), t0, y0)
    if events is not None:
        options["events"] = events = _traced_events(events, args, t0, y0)
    is_plain = all([name in _COMPILED_OPTIONS for name in options]) and not is_complex(y0)
    if is_plain and (runge_kutta.is_explicit(method) or constant(method) == "LSODA") and is_compiled(rates):
        stepper = runge_kutta.stepper(rates, y0, method) if runge_kutta.is_explicit(method) else None
        raw = run_as_written(RAW, odes.solve_compiled, stepper, rates, (t0, end), y0, **{**options, "method": method})
    else:
        function = odes.solve if events is not None or options.get("dense_output") else function
        raw = run_as_written(RAW, function, rates, (t0, end), y0, **options)

    kinds = array_type(float, None), array_type(y0.dtype, None, len(y0))
    times, states = run(kinds, odes.trajectory, raw, len(y0), y0.dtype)
    fields: dict[str, Any] = {"sol": None, "t_events": None, "y_events": None}
    if events is not None:
        found = [_occurrences(raw, k, each[0], y0, unsorted(problem), abs(end - t0)) for k, each in enumerate(events)]
        fields["t_events"], fields["y_events"] = [each[0] for each in found], [each[1] for each in found]
        for moments in fields["t_events"] if t_eval is None else ():
            if field(raw, "status", INT) == 1 and len(moments) and stop_gradient(moments[-1]) == times[-1]:
                end = moments[-1]
    if options.get("dense_output"):
        fields["sol"] = DenseOutput(raw=raw, y0=y0, problem=frozen(unsorted(problem)))
    everything = problem, end, t_eval, tuple([each[0] for each in events or ()])
    if not field(raw, "success", BOOL):
        times, states = unexplained(times, everything, _FAILED), unexplained(states, everything, _FAILED)
    elif t_eval is None:
        times, states = _own_steps(times, states, y0, end, problem)
    else:
        times = t_eval[: len(times)].copy()
        states = states_at(states, times, problem)
    return result(raw, everything, t=times, y=states.T, **fields)


@solver(integrate.odeint)
def _odeint(function: Any, func: Any, y0: Any, t: Any, args: Any = (), **options: Any) -> Any:
    if not isinstance(args, tuple):
        raise NotImplementedError("args must be a tuple")
    y0, times = with_short_lengths(np.atleast_1d(as_floats(y0)), flows.SHORT, False), as_floats(t)
    is_time_first, wants_report = bool(options.pop("tfirst", False)), options.pop("full_output", False)

    def called(f: Any, t: Any, y: Any) -> Any:
        return f(t, y, *args) if is_time_first else f(y, t, *args)

    rates = traced("rates", lambda t, y: _shaped_like(y, called(func, t, y)), 0.0, y0)
    if (given := options.get("Dfun")) is not None:
        options["Dfun"] = traced("jac", lambda t, y: as_floats(called(given, t, y)), 0.0, y0)
    rtol, atol = [1.49012e-8 if options.get(name) is None else options[name] for name in ("rtol", "atol")]
    longest = options.get("hmax", 0.0)
    problem = initial_value_problem(rates, times[0], y0, "LSODA", rtol, atol, np.where(longest > 0, longest, np.inf))
    kinds = array_type(float, len(times), len(y0)), RAW, BOOL
    states, raw, has_succeeded = run_as_written(kinds, odes.solve_odeint, rates, y0, times, **options)
    if has_succeeded:
        states = states_at(states, times, problem)
    else:
        states = unexplained(states, (problem, times), _FAILED)
    return (states, result(raw, (problem, times))) if wants_report else states
