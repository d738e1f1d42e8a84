"""Initial value problems."""

import dataclasses
import functools

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from closed_forms import P, assert_refused, assert_same_derivative, in_modes
from numpy.testing import assert_allclose
from scipy.integrate import DOP853, odeint, solve_ivp
from scipy.optimize import brentq

from tangent_diff import DifferentiationError, grad, hvp, jacobian, jvp, source, value_and_grad
from tangent_diff.runtime.solvers import flows

thorough = pytest.mark.thorough
TIGHT = {"rtol": 1e-10, "atol": 1e-12}
TIMES = np.array([0.0, 0.4, 1.0])
METHODS = ["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"]


def shrinking(t, y, rate):
    return -rate * y**2


def shrunk(p, t=1.0):
    return p[1] / (1 + p[0] * p[1] * t)


def spring(t, y, k):
    position, speed = y
    return [speed, -k * position]


def falling(t, y, g):
    return y[1], -g


def ground(t, y, g):
    return y[0]


ground.terminal = True


@dataclasses.dataclass
class Drug:
    absorption: float
    elimination: float

    def rates(self, t, y):
        change = np.zeros(2)
        change[0] = -self.absorption * y[0]
        change[1] = -change[0] - self.elimination * y[1]
        return change


def in_blood(p, t):
    return p[0] / (p[1] - p[0]) * (np.exp(-p[0] * t) - np.exp(-p[1] * t))


def doses(p):
    y = np.zeros(2)
    for day in range(3):
        y[0] += 1
        y = solve_ivp(Drug(*p).rates, (day, day + 1), y, **TIGHT).y[:, -1].copy()
    return y[1]


def landing(p):
    solution = solve_ivp(falling, (0, np.inf), [p[1], 0], args=(p[0],), events=ground, first_step=0.1, **TIGHT)
    return solution.t[-1] + solution.y[1, -1] * solution.y_events[0][0, 1] * solution.t_events[0][0]


def period(p):
    def rising(t, y, k):
        return y[0] - p[0] / 4

    rising.direction = 1
    turning = functools.partial(lambda index, t, y, k: y[index], 1)
    turning.terminal, turning.direction = True, -1
    found = solve_ivp(spring, (0.1, 20), [p[0], -1e-9], args=[p[1]], events=[rising], t_eval=[1], **TIGHT)
    stopped = solve_ivp(spring, (0, 20), [p[0], -1e-9], args=[p[1]], events=turning, **TIGHT)
    return np.diff(found.t_events[0]).mean() + stopped.t[-1]


def dense(p):
    start = p[1:].copy()
    solution = solve_ivp(shrinking, (0, 2), start, args=(p[0],), dense_output=True, **TIGHT)
    start[0] = 7
    return solution.sol(p[0])[0] + np.sum(solution.sol([1.0, 0.4]) * [1, 2])


def half_life(p):
    solution = solve_ivp(lambda t, y: -p[0] * y, (0, 5), [p[1]], dense_output=True, **TIGHT)
    return brentq(lambda t: solution.sol(t)[0] - 1, 0, 5)


def kept_in_a_list(p):
    solutions = [solve_ivp(shrinking, (0, 1), [y], args=(p[0],), t_eval=[1], **TIGHT) for y in p[1] * np.ones(3)]
    return sum(each.y[0, 0] for each in solutions)


def lockdown(p):
    settings = {"rate": p[0], "day": 0.5}
    return odeint(lambda y, t: y * (settings["rate"] if t < settings["day"] else -p[1]), 1, [0, 1], **TIGHT)[1, 0]


SOLUTIONS = {
    "last": (lambda p: solve_ivp(shrinking, (0, 1), p[1:], args=(p[0],), **TIGHT).y[0, -1], shrunk),
    "t_eval": (
        lambda p: solve_ivp(fun=Drug(*p).rates, t_span=[0, 1], y0=[1, 0], t_eval=TIMES, **TIGHT)["y"][1] @ TIMES,
        lambda p: in_blood(p, TIMES) @ TIMES,
    ),
    "span": (
        lambda p: solve_ivp(lambda t, y: t * y, p, [1], DOP853, **TIGHT).y[0, -1],
        lambda p: np.exp((p[1] ** 2 - p[0] ** 2) / 2),
    ),
    "moving_times": (
        lambda p: odeint(shrinking, p[1], p[0] + TIMES * p[1], (p[0],), tfirst=True, **TIGHT).sum(),
        lambda p: np.sum(shrunk(p, TIMES * p[1])),
    ),
    "backwards": (
        lambda p: solve_ivp(lambda t, y: p[0] * y, (0, -1), p[1:], "LSODA", -TIMES, vectorized=True, **TIGHT).y.sum(),
        lambda p: p[1] * np.sum(np.exp(-p[0] * TIMES)),
    ),
    "complex": (
        lambda p: solve_ivp(lambda t, y: 1j * p[0] * y, (0, 1), [p[1] + 0j], **TIGHT).y[0, -1].imag,
        lambda p: p[1] * np.sin(p[0]),
    ),
    "matrix": (
        lambda p: (
            solve_ivp(lambda t, y: (np.diag(p) @ y.reshape(2, 5)).ravel(), (0, 1), np.ones(10), **TIGHT).y[:, -1].sum()
        ),
        lambda p: 5 * np.sum(np.exp(p)),
    ),
    "doses": (doses, lambda p: np.sum(in_blood(p, np.arange(1, 4)))),
    "landing": (landing, lambda p: np.sqrt(2 * p[1] / p[0]) * (1 + 2 * p[0] * p[1])),
    "dense": (dense, lambda p: shrunk(p, p[0]) + shrunk(p, 1.0) + 2 * shrunk(p, 0.4)),
    "fixed_switch": (lockdown, lambda p: np.exp((p[0] - p[1]) / 2)),
}
LONG = {
    "period": (period, lambda p: 4 * np.pi / np.sqrt(p[1])),
    "half_life": (half_life, lambda p: np.log(p[1]) / p[0]),
    "list": (kept_in_a_list, lambda p: 3 * shrunk(p)),
    "root_inside": (
        lambda p: solve_ivp(lambda t, y: -brentq(lambda z: z**3 - p[0] * y[0] ** 3, 0, 9), (0, 1), p[1:], **TIGHT).y[
            0, -1
        ],
        lambda p: p[1] * np.exp(-np.cbrt(p[0])),
    ),
    "gradient_inside": (
        lambda p: solve_ivp(lambda t, y: -grad(lambda y: p[0] * np.sum(y**3) / 3)(y), (0, 1), p[1:], **TIGHT).y[0, -1],
        shrunk,
    ),
    "kink": (
        lambda p: solve_ivp(lambda t, y: t - p[0] if t > p[0] else 0.0, (0, p[1]), [0], **TIGHT).y[0, -1],
        lambda p: (p[1] - p[0]) ** 2 / 2,
    ),
}


@in_modes(SOLUTIONS, "grad jvp hessian jit", quick=("moving_times",))
def test_a_solution(case, mode):
    assert_same_derivative(*case, mode, 1e-7)


@in_modes(LONG, "grad jvp")
def test_a_longer_program(case, mode):
    assert_same_derivative(*case, mode, 1e-7)


@in_modes({name: name for name in METHODS}, "grad jit")
def test_each_method(case, mode):
    def f(p):
        return solve_ivp(shrinking, (0, 1), p[1:], case, TIMES, args=(p[0],), rtol=1e-8, atol=1e-10).y.sum()

    assert_same_derivative(f, lambda p: np.sum(shrunk(p, TIMES)), mode, 1e-6)


@in_modes({name: name for name in ("RK45", "LSODA")}, "grad jit hessian", quick=("RK45",))
def test_a_state_at_rest_has_an_accurate_derivative(case, mode):
    """The steps that suit the state alone are so long that they give a derivative in the hundreds."""

    def f(p):
        return solve_ivp(lambda t, y: -p[1] * y, (0, 5), [p[0] - 0.5], case, rtol=1e-10, atol=1e-14).y[0, -1]

    assert_same_derivative(f, lambda p: (p[0] - 0.5) * np.exp(-5 * p[1]), mode, 1e-7)


@thorough
def test_a_large_parameter_has_an_accurate_derivative():
    def f(k):
        return solve_ivp(lambda t, y: k * 1e-9 * np.cos(9 * t) - np.cos(9 * t), (0, 5), [0], rtol=1e-8, atol=1e-8).y[
            0, -1
        ]

    assert_allclose(grad(f)(1e9), 1e-9 * np.sin(45) / 9, 1e-5)


@thorough
def test_an_event_at_the_default_tolerances():
    def distance(p):
        def rates(t, y):
            return [y[2], y[3], -0.1 * y[2], -9.8 - p[0] * y[3]]

        def landed(t, y):
            return y[1]

        landed.terminal, landed.direction = True, -1
        return solve_ivp(rates, (0, 99), [0, 0, 5, 90 * p[1]], events=landed).y_events[0][0, 0]

    def exact(p):
        time = brentq(lambda t: (90 * p[1] + 9.8 / p[0]) * (1 - np.exp(-p[0] * t)) - 9.8 * t, 1, 99)
        return 50 * (1 - np.exp(-0.1 * time))

    assert_same_derivative(distance, exact, "grad", 1e-2)


@thorough
@pytest.mark.parametrize("method", ["LSODA", "BDF"])
def test_small_stiff_sensitivities_are_compiled(method, monkeypatch):
    def f(p):
        def rates(t, y):
            return [
                -1e6 * (y[0] - np.sin(p[1] * t)) + p[1] * np.cos(p[1] * t),
                -p[0] * y[1] + 1e3 * (y[0] - np.sin(p[1] * t)),
            ]

        return solve_ivp(rates, (0, 3), [0, 1], method, 3 * TIMES, rtol=1e-8, atol=1e-10).y.sum()

    compiled = grad(f, jit=True)
    assert "flows.integrate_stiff" in source(compiled, P)
    monkeypatch.delattr(flows, "integrate")
    assert_allclose(compiled(P), grad(lambda p: np.sum(np.sin(3 * TIMES * p[1]) + np.exp(-3 * TIMES * p[0])))(P), 1e-6)


N = 30
MIXING = np.random.default_rng(0).normal(size=(N, N)) / 6
LAPLACIAN = sp.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(N, N)).tocsr() * N**2
START = np.sin(np.linspace(0, 3, N))


def mixed(A, method="RK45"):
    return np.sum(solve_ivp(lambda t, y: A @ y, (0, 1), START, method, TIMES, **TIGHT).y ** 2)


def mixed_exactly(A):
    return sum(np.sum((scipy.linalg.expm(t * A) @ START) ** 2) for t in tuple(TIMES))


def test_many_parameters_go_in_reverse():
    assert "adjoint_rates" in source(grad(mixed), MIXING)
    assert_allclose(grad(mixed)(MIXING), grad(mixed_exactly)(MIXING), 1e-7, 1e-8)


@thorough
def test_the_adjoint_has_a_forward_mode_and_a_second_order():
    assert_allclose(jvp(mixed, (MIXING,), (MIXING.T,))[1], np.sum(grad(mixed_exactly)(MIXING) * MIXING.T), 1e-7)
    assert_allclose(hvp(mixed)(MIXING, MIXING.T), hvp(mixed_exactly)(MIXING, MIXING.T), 1e-6, 1e-7)


@thorough
@pytest.mark.parametrize("method", ["BDF", "LSODA"])
@pytest.mark.parametrize("kept", [0, 10**6], ids=["checkpoints", "interpolants"])
def test_a_stiff_equation_in_reverse(method, kept, monkeypatch):
    def heat(k):
        return (
            solve_ivp(lambda t, u: k * (LAPLACIAN @ u), (0, 0.1), START, method, rtol=1e-8, atol=1e-10).y[:, -1].sum()
        )

    def exact(k):
        return np.sum(scipy.linalg.expm(0.1 * k[:, None] * LAPLACIAN.toarray()) @ START)

    monkeypatch.setattr(flows, "_MOST_KEPT", kept)
    assert_allclose(grad(heat)(1 + START), grad(exact)(1 + START), 1e-5, 1e-6)


@thorough
def test_the_adjoint_is_accurate_where_the_state_rests():
    waves = np.arange(1, N + 1)

    def f(amplitudes):
        return solve_ivp(lambda t, y: amplitudes @ np.cos(waves * t), (0, 2), [1], **TIGHT).y[0, -1]

    assert_allclose(grad(f)(np.zeros(N)), np.sin(2 * waves) / waves, 1e-7, 1e-9)


@pytest.mark.parametrize("mode", ["reverse", pytest.param("forward", marks=thorough)])
def test_a_jacobian_solves_the_sensitivities_once(mode, monkeypatch):
    def residuals(p):
        return solve_ivp(shrinking, (0, 1), p[1:], t_eval=TIMES, args=(p[0],), **TIGHT).y[0]

    calls, integrate = [], flows.integrate
    derivative = jacobian(residuals, mode=mode)
    assert "sensitivity_rates" in source(derivative, P)
    monkeypatch.setattr(flows, "integrate", lambda *args: calls.append(args) or integrate(*args))
    assert_allclose(derivative(P), jacobian(lambda p: shrunk(p, TIMES))(P), 1e-7, 1e-10)
    assert len(calls) == 1


def solved_densely(p):
    return solve_ivp(falling, (0, 9), [p[1], 0], args=(p[0],), events=ground, dense_output=True)


def lorenz(t, y, r):
    return [10 * (y[1] - y[0]), y[0] * (r - y[2]) - y[1], y[0] * y[1] - 8 / 3 * y[2]]


REFUSED = {
    "time_switch": (
        lambda p: solve_ivp(lambda t, y: [1.0 if t < p[0] else 0.0], (0, 2), [0]).y[0, -1],
        "jumps at a switch",
    ),
    "state_switch": (
        lambda p: odeint(lambda y, t: np.where(y > 1, -1.0, -3.0), p[1], [0, 2])[1, 0],
        "jumps at a switch",
    ),
    "blow_up": (lambda p: solve_ivp(lambda t, y: p[1] * y * y, (0, 2), [1]).y[0, -1], "has failed"),
    "excess_work": (lambda p: odeint(lambda y, t: np.cos(p[1] * 1e4 * t), 0, [0, 9])[-1, 0], "has failed"),
    "own_steps": (lambda p: solve_ivp(shrinking, (0, 2), [1], args=(p[0],)).y.mean(), "pass t_eval"),
    "own_times": (lambda p: solve_ivp(shrinking, (0, 2), [1], args=(p[0],)).t[1], "pass t_eval"),
    "outside": (
        lambda p: solve_ivp(shrinking, (0, 1), [1], args=(p[0],), dense_output=True).sol(2)[0],
        "outside the span",
    ),
    "interpolant": (lambda p: solved_densely(p).sol.interpolants[0](0.0)[0], "no derivative is known"),
    "end_of_dense": (lambda p: solved_densely(p).sol.t_max, "no derivative is known"),
    "chaos": (
        lambda p: solve_ivp(lorenz, (0, 20), [1, 1, 1], t_eval=np.arange(20), args=(14 * p[1],)).y.sum(),
        "depends too much on the steps",
    ),
    "no_slope": (lambda p: solve_ivp(lambda t, y: np.sqrt(y), (0, 1), [p[0] - 0.5]).y[0, -1], "cannot be solved"),
}


@pytest.mark.filterwarnings("ignore::scipy.integrate.ODEintWarning")
@in_modes(REFUSED, "grad jvp", quick=("time_switch", "own_steps"))
def test_what_has_no_reliable_derivative_is_refused(case, mode):
    assert_refused(*case, mode)


@thorough
def test_an_event_at_a_switch_is_right_or_refused():
    """Rounding decides on which side of the switch the event is found."""

    def arrival(p):
        def reached(t, y):
            return y[0] - 1

        reached.terminal = True
        found = solve_ivp(lambda t, y: -p[0] * y if y[0] > 1 else -9 * y, (0, 9), p[1:], events=reached, **TIGHT)
        return found.t_events[0][0]

    for p in P + np.linspace(0, 1, 12)[:, None]:
        try:
            assert_allclose(grad(arrival)(p), grad(lambda p: np.log(p[1]) / p[0])(p), 1e-6)
        except DifferentiationError as refusal:
            assert str(refusal).startswith(("the solver's function jumps", "the solver has not found a regular root"))


@thorough
def test_the_refusal_of_a_switch_shows_its_line():
    def f(p):
        def rates(t, y):
            is_on = t < p[0]
            return y * is_on

        return solve_ivp(rates, (0, 2), [1]).y[0, -1]

    assert "is_on = t < p[0]" in assert_refused(f, "jumps at a switch")


@in_modes({"failed": None}, "grad jvp jit")
def test_the_function_may_fall_back_when_the_integration_fails(case, mode):
    def f(p):
        solution = solve_ivp(lambda t, y: p[1] * y * y, (0, 2), [1], t_eval=[1, 2])
        return np.sum(solution.y) if solution.success else p[0] * p[1]

    assert_same_derivative(f, lambda p: p[0] * p[1], mode, 1e-14)


@thorough
@pytest.mark.parametrize("method", ["RK23", "RK45", "DOP853", "LSODA"])
@pytest.mark.parametrize("t_eval", [None, np.linspace(0, 15, 9)], ids=["steps", "t_eval"])
def test_a_compiled_method_takes_scipys_steps(method, t_eval):
    def f(p, options):
        solution = solve_ivp(
            lambda t, y: [y[1], p[1] * (1 - y[0] ** 2) * y[1] - y[0]], (0, 15), p, method, t_eval, **options
        )
        return solution.y[0, -1], solution

    compiled = value_and_grad(f, has_aux=True, jit=True)
    for rtol, max_step in ((1e-4, np.inf), (1e-6, 0.02)):
        found, expected = compiled(P, options := {"rtol": rtol, "max_step": max_step})[0][1], f(P, options)[1]
        assert found.keys() == expected.keys()
        assert (found.nfev, found.njev, found.message) == (expected.nfev, expected.njev, expected.message)
        assert_allclose(found.t, expected.t, 1e-8)
        columns = slice(None) if t_eval is not None else [0, -1]  # the steps' own times differ by their rounding
        assert_allclose(found.y[:, columns], expected.y[:, columns], 1e-8, 1e-8)
    with pytest.raises(ValueError, match="max_step"):
        compiled(P, {"rtol": 1e-4, "max_step": -1.0})
