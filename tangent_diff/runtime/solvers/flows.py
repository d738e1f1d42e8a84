"""Integrates the systems that give the derivative of an ODE's solution. What cannot be solved is NaN."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate as methods
from scipy.integrate import OdeSolution, odeint, solve_ivp
from scipy.sparse import csc_array

from ..errors import DifferentiationError, running_chain
from .switches import require_continuous as require_no_jump

Rates = Callable[[float, np.ndarray], np.ndarray]
_LEAST_RTOL = 100 * np.finfo(float).eps
_STRETCH = 16  # steps between checkpoints. The adjoint stops at each, so it cannot step over what the state has met
_MOST_KEPT = 1 << 21  # steps times states whose interpolants are kept. The others are found again from a checkpoint
_MOST_APART = 0.2  # two solutions, as a share of the largest value of a state
_MOST_GLOBAL_ERROR = 100  # in tolerances
_EVENT = "Make the switch smooth. Or end the integration there, and give each part a function without the switch."


def _sides(t0: float, times: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each side of `t0` that has times: which, their distinct values from `t0` outwards, and the place of each."""
    found = []
    for sign in (1.0, -1.0):
        if (chosen := sign * (times - t0) > 0).any():
            distinct, places = np.unique(sign * times[chosen], return_inverse=True)
            found.append((chosen, sign * distinct, places))
    return found


def _tolerances(y0: np.ndarray, rtol: float, atol: np.ndarray) -> tuple[float, np.ndarray]:
    """A sensitivity starts at zero, where a relative tolerance alone cannot be met."""
    rtol = max(rtol, _LEAST_RTOL)
    return rtol, atol if atol.all() else np.where(atol > 0, atol, 1e-9 * rtol * (np.abs(y0).max() or 1.0))


def integrate(
    rates: Rates, t0: float, y0: np.ndarray, times: np.ndarray, method: Any, rtol: float, atol: Any, max_step: float
) -> np.ndarray:
    """The states at these times, which may come in any order."""
    states, (rtol, atol) = np.tile(y0, (len(times), 1)), _tolerances(y0, rtol, atol)
    for chosen, distinct, places in _sides(t0, times):
        if not (np.isfinite(y0).all() and np.isfinite(rates(t0, y0)).all()):  # SciPy would never end
            return states * np.nan
        if method == "LSODA":  # the same method, whose steps are taken in compiled code
            options = {"tcrit": distinct[-1:], "hmax": 0.0 if np.isinf(max_step) else max_step, "mxstep": 10**6}
            with warnings.catch_warnings(action="ignore", category=methods.ODEintWarning):
                found, info = odeint(
                    rates, y0, np.append(t0, distinct), full_output=True, rtol=rtol, atol=atol, tfirst=True, **options
                )
            found = found[1:] if has_succeeded(info) else None
        else:
            solution = _solved(rates, (t0, distinct[-1]), y0, method, distinct, rtol=rtol, atol=atol, max_step=max_step)
            found = solution and solution.y.T
        states[chosen] = np.nan if found is None else found[places]
    return states


def has_succeeded(info: dict) -> bool:
    return info["message"].startswith(("Integration successful", "Nothing was done"))


def _solved(*args: Any, **options: Any) -> Any:
    try:
        solution = solve_ivp(*args, **options)
    except ValueError as error:
        if "infs or NaNs" not in str(error):  # in the Jacobian of an implicit method
            raise
        return None
    return solution if solution.success else None


@functools.cache
def _tableau(method: str) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """(exponent, stages, errors, dense) for `run_stepper`, from the coefficients that SciPy holds."""
    own = getattr(methods, method)
    last, extra = own.n_stages, getattr(own, "A_EXTRA", ())
    stages = np.zeros((last + 1 + len(extra), last + 2 + len(extra)))
    stages[:last, : own.A.shape[1]], stages[last, :last] = own.A, own.B
    stages[:, -1] = [*own.C, 1, *getattr(own, "C_EXTRA", ())]
    if method != "DOP853":
        return 1 / (own.error_estimator_order + 1), stages, np.array([own.E]), own.P[:, ::-1].copy()
    stages[last + 1 :, :-1] = extra
    step, (first, final) = stages[last, :-1], np.eye(len(stages))[[0, last]]
    dense, basis = np.zeros((len(stages), 8)), np.ones(1)
    for k, weights in enumerate([step, first - step, 2 * step - first - final, *own.D]):
        basis = np.convolve(basis, [-1, 1] if k % 2 else [1, 0])  # x, x (1 - x), x^2 (1 - x) and so on
        dense[:, -len(basis) :] += np.outer(weights, basis)
    return 1 / (own.error_estimator_order + 1), stages, np.array([own.E5, own.E3]), dense[:, :-1].copy()


def run_stepper(
    stepper: Any, span: tuple, y0: Any, times: Any, method: str, rtol: float, atol: Any, max_step: float, first: float
) -> tuple[np.ndarray, int, int] | None:
    """(rows, steps taken, evaluations that SciPy would count), or None if the end was not reached."""
    exponent, stages, errors, dense = _tableau(method)
    numbers = np.array([*span, rtol, max_step, first, exponent], float)
    with np.errstate(all="ignore"):
        rows, (reached, tried, taken, with_output) = stepper(y0, atol, times, numbers, stages, errors, dense)
    count = 1 + (not first) + tried * (errors.shape[1] - 1) + with_output * (len(stages) - errors.shape[1])
    return (rows, int(taken), int(count)) if reached == span[1] else None


def integrate_compiled(
    stepper: Any, t0: float, y0: Any, times: Any, method: str, rtol: float, atol: Any, max_step: float
) -> np.ndarray:
    """`integrate`, for times that lead away from `t0`."""
    if not len(times) or times[-1] == t0:
        return np.tile(y0, (len(times), 1))
    found = run_stepper(stepper, (t0, times[-1]), y0, times, method, *_tolerances(y0, rtol, atol), max_step, 0.0)
    return np.full((len(times), len(y0)), np.nan) if found is None else found[0][:, :-1]


def integrate_stiff(
    stepper: Any,
    known: np.ndarray,
    rates: Rates,
    t0: float,
    y0: np.ndarray,
    times: np.ndarray,
    method: Any,
    rtol: float,
    atol: np.ndarray,
    max_step: float,
) -> np.ndarray:
    """`integrate` by a compiled stiff method, if that finds the `known` states again, and else by the user's own."""
    if len(times) and times[-1] != t0:
        (tolerance, floor), count = _tolerances(y0, rtol, atol), known.shape[1]
        with np.errstate(all="ignore"):
            states = stepper(y0, floor, times, np.array([t0, tolerance, max_step]))
        allowed = _MOST_GLOBAL_ERROR * (floor[:count] + tolerance * np.abs(known).max(0))
        if (np.abs(states[:, :count] - known) <= allowed).all():
            return states
    return integrate(rates, t0, y0, times, method, rtol, atol, max_step)


def require_alike(
    states: np.ndarray,
    again: np.ndarray,
    rates: Rates,
    t0: float,
    y0: np.ndarray,
    times: np.ndarray,
    method: Any,
    rtol: float,
    atol: np.ndarray,
    max_step: float,
) -> None:
    """The derivative belongs to the second solution, so that must be much the same as the function's own."""
    gaps, sizes = np.abs(states - again) - 100 * atol, np.abs(states).max(0, initial=0)
    if not (gaps > _MOST_APART * sizes).any():
        return
    for _, distinct, _ in _sides(t0, times):  # a state may be small only at these times
        if path := _solved(rates, (t0, distinct[-1]), y0, method, rtol=rtol, atol=atol, max_step=max_step):
            sizes = np.maximum(sizes, np.abs(path.y).max(1))
    if (gaps > _MOST_APART * sizes).any():
        raise DifferentiationError(
            "the solution depends too much on the steps that the solver takes, so it has no reliable derivative",
            running_chain(),
            "It is chaotic over this span, or some steps pass over a short pulse.",
            "Tighten rtol and atol, set max_step, or shorten the span.",
        )


def _along(rates: Any, state: Any, t: float, sides: list) -> np.ndarray:
    return rates(t, state(t), sides)


def _across(rates: Any, t: float, start: np.ndarray, end: np.ndarray, share: float, sides: list) -> np.ndarray:
    return rates(t, (1 - share) * start + share * end, sides)


def require_continuous(
    rates: Any, states: Any, t0: float, y0: Any, times: Any, method: Any, rtol: float, atol: Any, max_step: float
) -> None:
    """Look for a jump of `rates(t, y, sides)` between the steps of the solution, and from there to any `states`."""
    rtol, atol = _tolerances(y0, rtol, atol)
    for chosen, distinct, _ in _sides(t0, times) if np.isfinite([y0, rates(t0, y0, [])]).all() else ():
        options = {"dense_output": True, "rtol": rtol, "atol": atol, "max_step": max_step}
        if solution := _solved(lambda t, y: rates(t, y, []), (t0, distinct[-1]), y0, method, **options):
            sizes = require_no_jump(functools.partial(_along, rates, solution.sol), solution.t, _EVENT)
            for k in np.flatnonzero(chosen) if states is not None else ():
                way = functools.partial(_across, rates, times[k], solution.sol(times[k]), states[k])
                require_no_jump(way, (0, 1), _EVENT, sizes)


class _Unsolved(Exception):
    pass


class _Adjoint:
    """Solves `a' = -a @ df/dy` backwards, and with it the integral of `a @ df/dp`."""

    def __init__(self, rates: Rates, pulled: Any, count: int, method: Any, options: dict) -> None:
        self._rates, self._pulled, self._count, self._options = rates, pulled, count, options
        self._method = getattr(methods, method) if isinstance(method, str) else method
        self._is_stiff = False
        self._jacobian: Any = None

    def _rows(self, t: float, y: np.ndarray) -> np.ndarray:
        return np.array([self._pulled(t, y, np.eye(1, self._count, k)[0]) for k in range(self._count)])

    def _stepped(self, solver: Any) -> None:
        solver.step()
        if solver.status == "failed" or not np.isfinite(solver.y).all():
            raise _Unsolved

    def _forward(self, t: float, y: np.ndarray, end: float, most_kept: float) -> list:
        """Each stretch as (its first time, the state there, its last time, its interpolant or None)."""
        is_sparse = self._method in (methods.BDF, methods.Radau)
        options = {"jac": lambda t, y: csc_array(self._rows(t, y)[:, : self._count])} if is_sparse else {}
        solver, stretches = self._method(self._rates, t, y, end, **self._options, **options), list[tuple]()
        while solver.status == "running":
            times, y, pieces = [solver.t], solver.y.copy(), list[Any]()
            while solver.status == "running" and len(pieces) < _STRETCH:
                self._stepped(solver)
                if solver.t != times[-1]:
                    times.append(solver.t)
                    pieces.append(solver.dense_output())
            is_kept = len(stretches) * _STRETCH * self._count < most_kept
            stretches += [(times[0], y, times[-1], OdeSolution(times, pieces) if is_kept else None)] if pieces else []
        self._is_stiff |= solver.njev > 0
        return stretches

    def _backward(self, state: Any, t: float, z: np.ndarray, end: float, atol: np.ndarray, step: Any) -> tuple:
        def rates(t: float, z: np.ndarray) -> np.ndarray:
            return -self._pulled(t, state(t), z[: self._count])

        def jacobian(now: float, z: np.ndarray) -> Any:
            if self._jacobian is None or now != t:  # at a restart the last one will do
                self._jacobian = csc_array(-self._rows(now, state(now)).T)
                self._jacobian.resize(len(z), len(z))
            return self._jacobian

        if not np.isfinite(rates(t, z)).all():
            raise _Unsolved
        options = self._options | {"atol": atol, "first_step": step and min(step, abs(end - t))}
        if self._is_stiff:  # Radau starts at its full order, which matters with so many restarts
            solver = methods.Radau(rates, t, z, end, jac=jacobian, **options)
        else:
            solver = (methods.RK45 if self._method is methods.LSODA else self._method)(rates, t, z, end, **options)
        steps = []
        while solver.status == "running":
            self._stepped(solver)
            steps.append(solver.step_size)
        return solver.y, max(steps[-2:])

    def solve(self, t0: float, y0: np.ndarray, times: np.ndarray, jumps: np.ndarray, atol: np.ndarray) -> tuple:
        """The adjoint at `t0` with the integral, and the states. The adjoint jumps at each of the distinct `times`."""
        z, states, left, step = np.zeros(len(atol)), np.empty(jumps.shape), len(times), None
        sign, stretches = np.sign(times[-1] - t0), self._forward(t0, y0, times[-1], _MOST_KEPT)
        while stretches:
            first, y, t, state = stretches.pop()
            if state is None:
                parts = [part[3] for part in self._forward(first, y, t, np.inf)]
                knots = [first, *(knot for part in parts for knot in part.ts[1:])]
                state = OdeSolution(knots, [piece for part in parts for piece in part.interpolants])
            while t != first:
                if left and times[left - 1] == t:
                    left -= 1
                    z[: self._count], states[left] = z[: self._count] + jumps[left], state(t)
                end = times[left - 1] if left and sign * (times[left - 1] - first) > 0 else first
                if z[: self._count].any():
                    z, step = self._backward(state, t, z, end, atol, step)
                t = end
        return z, states


def adjoint(
    rates: Rates,
    pulled: Any,
    d_states: np.ndarray,
    states: Any,
    units: np.ndarray,
    t0: float,
    y0: np.ndarray,
    times: np.ndarray,
    method: Any,
    rtol: float,
    atol: Any,
    max_step: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The cotangents of the initial state and of the inputs. `pulled(t, y, a)` joins `a @ df/dy` and `a @ df/dp`."""
    count, scale, (rtol, atol) = len(y0), np.abs(d_states).max(initial=0), _tolerances(y0, rtol, atol)
    total = np.zeros(count + len(units))
    if scale == 0 or not np.isfinite(scale):  # a NaN may carry a refusal
        return total[:count] + d_states.sum(), total[count:] + d_states.sum()
    total[:count] = d_states[times == t0].sum(0)
    solver = _Adjoint(rates, pulled, count, method, {"rtol": rtol, "atol": atol, "max_step": max_step})
    tolerances = atol.min() * np.append(np.full(count, 1 / max(np.abs(y0).max(), 1.0)), units)
    for chosen, distinct, places in _sides(t0, times):
        np.add.at(jumps := np.zeros((len(distinct), count)), places, d_states[chosen] / scale)
        try:
            z, again = solver.solve(t0, y0, distinct, jumps, tolerances)
        except _Unsolved:
            return total[:count] * np.nan, total[count:] * np.nan
        total += scale * z
        if states is not None:
            require_alike(states[chosen], again[places], rates, t0, y0, distinct, method, rtol, atol, max_step)
    return total[:count], total[count:]
