"""The derivative of the solution of an ordinary differential equation.

A *system* is `(rates, start, t0)`: the right-hand side `rates(t, y)`, and `start()`, which gives the state at `t0`.
Its `settings` are `(method, rtol, atol, max_step, size, are_sorted)`, with an estimate of the number of states, and
whether the times are known to lead away from `t0`. States have one row for each time.

For few parameters the sensitivities `S = dy/dp` are solved for along with the state: `S' = S @ df/dy.T + df/dp`. They
are part of the error norm, so they are accurate even where the state rests. For many, the adjoint equations are solved
backwards, with the state from a forward solution.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..api import grad, jacobian, jvp, stop_gradient
from ..rules.table import constant, inspects, static
from ..runtime.solvers import flows
from . import extrapolation, runge_kutta
from .callbacks import array_type, fail, is_careful, is_compiled, run, traced, type_like
from .deferred import (
    cotangents,
    estimate,
    estimated_size,
    includes_last,
    joined,
    known_size,
    moving,
    parted,
    put,
    taken,
    with_rule,
)
from .switches import probe

MOST_FORWARD, _MOST_IMPLICIT = 24, 200  # parameters; and equations, where each step factorises a dense matrix
_MOST_UNROLLED = 150  # products in the sensitivity equations, up to which scalars are quicker than arrays
SHORT = 8  # states, up to which their number is part of the signature
_UNSOLVED = "the equations that give the derivative of this solution cannot be solved"
_REMEDY = "The right-hand side may have no finite derivative on the way. If the problem is stiff, use BDF or Radau."


def with_derivative(states: Any, times: Any, system: tuple, settings: tuple) -> Any:
    """`states`, which SciPy has found for these times."""
    return with_rule(_flow, states, times, system, settings, True)


def solution(times: Any, system: tuple, settings: tuple, *, known: Any = None) -> Any:
    """The states at these times. If the system extends a short one, `known` may have SciPy's solution of that."""
    (rates, start, t0), (method, rtol, atol, max_step, _, are_sorted) = system, settings
    y0 = start()
    kind, given = array_type(float, len(times), len(y0)), (t0, y0, times, method, rtol, atol, max_step)
    if are_sorted and runge_kutta.is_explicit(method) and is_compiled(rates):
        states = run(kind, flows.integrate_compiled, runge_kutta.stepper(rates, y0, method), *given)
    elif are_sorted and known is not None and is_compiled(rates):
        stepper = extrapolation.stepper(rates, y0, constant(known.shape[1]))
        states = run(kind, flows.integrate_stiff, stepper, known, rates, *given)
    else:
        states = run(kind, flows.integrate, rates, *given)
    _require_solved(states)
    return with_rule(_flow, states, times, system, settings, False)


def _require_solved(values: Any) -> None:
    if is_careful() and not np.all(np.isfinite(values)):  # a lean run goes on, to be followed by a careful one
        fail(_UNSOLVED, _REMEDY)


@static
def _goes_forward(method: Any, states: int, parameters: int) -> bool:
    is_light = method in runge_kutta.METHODS or states * (1 + parameters) <= _MOST_IMPLICIT
    return parameters <= MOST_FORWARD and is_light


@static
def _is_tiny(states: int | None, parameters: int | None) -> bool:
    return bool(states and parameters and states * states * parameters <= _MOST_UNROLLED)


@inspects
def _is_zero(value: Any) -> bool:
    return isinstance(value, (int, float)) and value == 0


def _flow(states: Any, times: Any, system: tuple, settings: tuple, is_given: bool) -> Any:
    (rates, start, t0), places, count = system, moving(system), states.shape[1]
    inputs, given = taken(system, places), (t0, start(), times, *settings[:4])
    if places and (noting := probe(rates)) is not None:
        run((), flows.require_continuous, noting, states if moving(times) else None, *given)
    goes_forward = bool(places) and _goes_forward(settings[0], settings[4], estimated_size(inputs))
    if goes_forward:
        known = states if is_given and (known_size(start()) or np.inf) <= SHORT else None
        extended = solution(times, *_extended(system, settings, places, None), known=known)
        sensitivities = extended[:, count:].reshape(len(times), len(joined(inputs, inputs, ())), count)
        if is_given:
            run((), flows.require_alike, states, extended[:, :count], rates, *given)
    if moving(times):
        velocities = np.empty(states.shape)
        for k in range(len(times)):
            velocities[k] = rates(times[k], states[k])

    def pull(d_states: Any) -> tuple:
        pairs = ((times, np.sum(d_states * velocities, 1)),) if moving(times) else ()
        if not places:
            return pairs
        if goes_forward:
            d_inputs = np.sum(sensitivities * d_states[:, None, :], (0, 2))
        else:
            d_inputs = _adjoint(d_states, states if is_given else None, times, system, settings, places)
        return *pairs, *zip(inputs, parted(d_inputs, inputs), strict=True)

    return pull


def _initial(system: tuple, places: tuple) -> Any:
    """A function of the inputs whose derivative is that of the state at the present `t0`, which may itself move."""
    rates, start, t0 = system
    is_moving = includes_last(system, places)
    velocity = rates(t0, start()) if is_moving else None

    def initial(values: tuple) -> Any:
        _, moved, time = put(system, places, values)
        return moved() - time * velocity if is_moving else moved()

    return initial


def _units(inputs: tuple) -> Any:
    """A sensitivity to a large parameter is small, and needs a tolerance to match."""
    return 1 / np.maximum(np.abs(joined(inputs, inputs, ())), 1.0)


def _extended(system: tuple, settings: tuple, places: tuple, direction: Any) -> tuple:
    """The system and settings for the state and its sensitivities: to each input, or along one direction."""
    (rates, start, t0), (method, rtol, atol, max_step, size, are_sorted) = system, settings
    inputs, count = taken(system, places), len(start())
    width = 1 if direction is not None else len(_units(inputs))

    def moved(y: Any, values: tuple, t: Any) -> Any:
        return put(system, places, values)[0](t, y)

    def extended_start() -> Any:
        if direction is None:
            columns = joined(jacobian(_initial(system, places), mode="reverse")(inputs), inputs, (count,)).T
        else:
            columns = jvp(_initial(system, places), (inputs,), (parted(direction, inputs),))[1]
        return np.concatenate([start(), np.ravel(columns)])

    def by_rows(t: Any, z: Any) -> Any:
        y, sensitivities = z[:count], z[count:].reshape(width, count)
        by_state, by_inputs = jacobian(moved, (0, 1), mode="reverse")(y, inputs, t)
        change = sensitivities @ by_state.T + joined(by_inputs, inputs, (count,)).T
        return np.concatenate([rates(t, y), np.ravel(change)])

    def by_scalars(t: Any, z: Any) -> Any:
        indices = tuple(range(count))
        y = tuple([z[i] for i in indices])
        numbers = tuple([tuple([x[j] for j in tuple(range(len(x)))]) if np.ndim(x) else (x,) for x in inputs])

        def packed(numbers: tuple) -> tuple:
            return tuple([np.array(own) if np.ndim(x) else own[0] for x, own in zip(inputs, numbers, strict=True)])

        def rate(y: tuple, numbers: tuple, i: int) -> Any:
            return traced("rate", lambda: moved(np.array(y), packed(numbers), t)[i])()  # tracing folds the arrays away

        rows = [grad(rate, (0, 1))(y, numbers, i) for i in indices]
        change = [
            sum(
                [by_state[j] * z[count * (k + 1) + j] for j in indices if not _is_zero(by_state[j])],
                sum(by_inputs, ())[k],
            )
            for k in tuple(range(known_size(*inputs)))
            for by_state, by_inputs in rows
        ]
        return np.array([*[rate(y, numbers, i) for i in indices], *change], float)

    def by_columns(t: Any, z: Any) -> Any:
        rows, change = z.reshape(1 + width, count), np.empty((1 + width, count))
        change[0] = rates(t, rows[0])
        for k in range(width):
            unit = direction if direction is not None else (np.arange(width) == k) * 1.0
            change[k + 1] = jvp(moved, (rows[0], inputs, t), (rows[k + 1], parted(unit, inputs), None))[1]
        return np.ravel(change)

    if direction is None:
        units, parameters = _units(inputs), estimated_size(inputs)
    else:
        units, parameters = np.array([np.max(np.abs(direction) * _units(inputs))]), 1
    atol = np.ravel(np.concatenate([np.ones(1), np.where(units > 0, units, 1.0)])[:, None] * atol)
    if direction is None and _is_tiny(known_size(start()), known_size(*inputs)):
        form = by_scalars
    else:
        form = by_rows if direction is None and constant(size <= 2 * parameters) else by_columns
    extended = traced("sensitivity_rates", form, t0, atol)
    settings = method, rtol, stop_gradient(atol), max_step, size * (1 + parameters), are_sorted
    return (extended, traced("sensitivity_start", extended_start), t0), settings


def _adjoint(d_states: Any, states: Any, times: Any, system: tuple, settings: tuple, places: tuple) -> Any:
    """The cotangents of the inputs, joined."""
    rates, y0, t0, inputs = system[0], system[1](), system[2], taken(system, places)

    def adjoint_rates(t: Any, y: Any, weights: Any) -> Any:
        def total(y: Any, values: tuple) -> Any:
            return np.sum(weights * put(system, places, values)[0](t, y))

        d_y, d_inputs = grad(total, (0, 1))(y, inputs)
        return np.concatenate([d_y, joined(d_inputs, inputs, ())])

    units, backward = _units(inputs), traced("adjoint_rates", adjoint_rates, t0, y0, y0)
    given = rates, backward, d_states, states, units, t0, y0, times, *settings[:4]
    d_y0, d_inputs = run((type_like(y0), type_like(units)), flows.adjoint, *given)
    initial = _initial(system, places)
    d_inputs = d_inputs + joined(grad(lambda values: np.sum(d_y0 * initial(values)))(inputs), inputs, ())
    if is_careful() and np.all(np.isfinite(d_states)):
        _require_solved(d_inputs)
    estimate(d_inputs := stop_gradient(d_inputs), estimated_size(inputs))
    return with_rule(_transposed, d_inputs, d_states, times, system, settings, places)


def _transposed(d_inputs: Any, d_states: Any, times: Any, system: tuple, settings: tuple, places: tuple) -> Any:
    """The adjoint's own rule. Along a direction, the cotangents add up to `d_states` times the states' tangent."""

    def tangent(direction: Any, times: Any, system: tuple) -> Any:
        return solution(times, *_extended(system, settings, places, direction))[:, d_states.shape[1] :]

    def pull(direction: Any) -> tuple:
        def total(d_states: Any, times: Any, system: tuple) -> Any:
            return np.sum(d_states * tangent(direction, times, system))

        return cotangents(total, (d_states, times, system), 1.0)

    return pull
