"""The program's own calls of `solve_ivp` and `odeint`."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np
import scipy
from scipy.integrate import LSODA, odeint, solve_ivp
from scipy.integrate._ivp.ivp import MESSAGES, OdeResult

from ..tiers import is_finite
from .flows import has_succeeded, run_stepper

_KNOWN_LSODA = ("1.17.",)  # the releases whose private parts `_by_lsoda` is tested with


def _event(function: Any, terminal: Any, direction: Any) -> Any:
    made: Any = functools.partial(function)
    made.terminal, made.direction = terminal, direction
    return made


def solve(rates: Any, span: tuple, y0: np.ndarray, events: Any = None, **options: Any) -> OdeResult:
    """`solve_ivp`, with each event as (function, terminal, direction). A dense output keeps its own copy of `y0`."""
    return solve_ivp(rates, span, y0.copy(), events=events and [_event(*each) for each in events], **options)


def trajectory(result: OdeResult, count: int, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """The times, and a row of states for each. SciPy gives empty lists if it has reached none."""
    return np.array(result.t, float), np.array(result.y, dtype).reshape(count, -1).T


def occurrences(result: OdeResult, k: int, count: int, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    return np.array(result.t_events[k], float), np.array(result.y_events[k], dtype).reshape(-1, count)


def interpolated(result: OdeResult, times: np.ndarray) -> tuple[np.ndarray, bool]:
    """The states, and whether the times are all within the span that was solved."""
    low, high = result.sol.t_min, result.sol.t_max
    slack = 1e-12 * max(abs(low), abs(high))
    return result.sol(times).T, bool(low - slack <= times.min() and times.max() <= high + slack)


def _are_usual(span: tuple, y0: np.ndarray, t_eval: Any, rtol: Any, max_step: float, first_step: Any) -> bool:
    """Whether SciPy would take these without an error, a warning or a special case."""
    t0, end = span
    if not (isinstance(rtol, float) and rtol >= 1e-13 and max_step > 0 and t0 != end and len(y0) and is_finite(y0)):
        return False
    if first_step is not None and not 0 < first_step <= abs(end - t0):
        return False
    if t_eval is None or t_eval.ndim != 1 or not len(t_eval):
        return t_eval is None
    rising, low, high = (t_eval, t0, end) if end > t0 else (t_eval[::-1], end, t0)
    return bool(low <= rising[0] and rising[-1] <= high and (rising[1:] > rising[:-1]).all())


def _finished(times: np.ndarray, rows: np.ndarray, evaluations: int, jacobians: int = 0) -> OdeResult:
    counts = {"nfev": evaluations, "njev": jacobians, "nlu": jacobians}
    empty = dict.fromkeys(("sol", "t_events", "y_events"))
    return OdeResult(t=times, y=rows.T, **empty, **counts, status=0, message=MESSAGES[0], success=True)


def _by_stepper(stepper: Any, span: tuple, y0: np.ndarray, method: str, t_eval: Any, *settings: Any) -> Any:
    if t_eval is not None:
        found = run_stepper(stepper, span, y0, t_eval, method, *settings)
        return found and _finished(t_eval.copy(), found[0][:, :-1], found[2])
    room = 512
    while (found := run_stepper(stepper, span, y0, np.full(room, np.nan), method, *settings)) and found[1] > room:
        room = found[1]
    if found is None:
        return None
    rows = np.vstack([np.append(y0, span[0]), found[0][: found[1]]])
    return _finished(rows[:, -1], rows[:, :-1], found[2])


def _by_lsoda(rates: Any, span: tuple, y0: np.ndarray, t_eval: np.ndarray, **options: Any) -> Any:
    """SciPy returns to Python after each step. This takes the same steps, but returns only where there is output."""
    solver, rows = LSODA(rates, span[0], y0, span[1], **options), []
    inner = solver._lsoda_solver
    integrator = inner._integrator
    integrator.iwork[5] = 10**8  # steps in one call
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        solver.step()
        integrator.call_args[2] = 4  # go on to the step that passes the given time, but never past the end
        for t in (*t_eval, span[1]):
            if solver.direction * (t - integrator.rwork[12]) > 0 and integrator.success:
                inner._y, inner.t = integrator.run(rates, lambda: None, inner._y, inner.t, t, (), ())
            if not integrator.success:
                return None
            solver.t = integrator.rwork[12]
            rows.append(solver._dense_output_impl()(t))
    return _finished(t_eval.copy(), np.array(rows[:-1]), int(integrator.iwork[11]), int(integrator.iwork[12]))


def solve_compiled(
    stepper: Any,
    rates: Any,
    span: tuple,
    y0: np.ndarray,
    method: str = "RK45",
    t_eval: Any = None,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    max_step: float = np.inf,
    first_step: Any = None,
) -> OdeResult:
    """`solve_ivp` with no Python between the steps. SciPy takes what is unusual or fails, so its errors are its own."""
    options, found = {"rtol": rtol, "atol": atol, "max_step": max_step, "first_step": first_step}, None
    if _are_usual(span, y0, t_eval, rtol, max_step, first_step) and np.shape(atol) in ((), y0.shape):
        if stepper is not None and (atol := np.full(len(y0), atol, float)).min() > 0:
            found = _by_stepper(stepper, span, y0, method, t_eval, rtol, atol, max_step, first_step or 0.0)
        elif stepper is None and t_eval is not None and scipy.__version__.startswith(_KNOWN_LSODA):
            found = _by_lsoda(rates, span, y0, t_eval, **options)
    return found or solve_ivp(rates, span, y0, method, t_eval, **options)


def solve_odeint(rates: Any, y0: np.ndarray, times: np.ndarray, **options: Any) -> tuple[np.ndarray, dict, bool]:
    states, info = odeint(rates, y0, times, full_output=True, tfirst=True, **options)
    return states, info, has_succeeded(info)
