"""Calls of SciPy's solvers, alone and in whole scientific jobs at a small size."""

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as spla
from case import Case
from scipy import integrate, optimize
from scipy.integrate import solve_ivp
from scipy.optimize import fsolve


def at(*values):
    return lambda rng: tuple(np.array(v, dtype=float) for v in values)


P = at([0.5, 2.0])
LOAD = np.array([1.0, 2.0])


def through_solve_ivp(p):
    return solve_ivp(lambda t, y: -p[0] * y**2, (0, 1), p[1:], rtol=1e-11, atol=1e-12).y[0, -1]


def through_odeint(p):
    return integrate.odeint(lambda y, t, k: -k * y**2, p[1], [0, 1], args=(p[0],), rtol=1e-12, atol=1e-13)[-1, 0]


def through_quad(p):
    return integrate.quad(lambda t: np.exp(-p[0] * t * t), 0, p[1])[0]


def through_fixed_quad(p):
    return integrate.fixed_quad(lambda t: np.exp(-p[0] * t * t), 0, p[1], n=12)[0]


def through_brentq(p):
    return optimize.brentq(lambda x: x**3 + p[0] * x - p[1], 0, 3, xtol=1e-14)


def through_fsolve(p):
    return fsolve(lambda x: x**3 + p[0] * x - p[1], 1.0, xtol=1e-13)[0]


def through_minimize(p):
    return optimize.minimize(lambda x: np.sum((x - p) ** 2 + x**4), np.zeros(2), tol=1e-10).fun


def through_cg(p):
    return np.sum(spla.cg(sp.diags(p).tocsr(), LOAD, rtol=1e-13)[0] ** 2)


def through_eigsh(p):
    A = sp.diags([np.ones(4), p[0] * np.arange(5.0), np.ones(4)], [-1, 0, 1])
    return spla.eigsh(A, k=1, which="LA", v0=np.ones(5))[0][0]


# Ordinary differential equations.

DAYS = np.linspace(0, 30, 11)
INFECTED = 0.3 * np.exp(-(((DAYS - 15) / 7) ** 2))


def sir(t, y, beta, gamma):
    s, i, r = y
    return [-beta * s * i, beta * s * i - gamma * i, gamma * i]


def epidemic_fit(p):
    sol = solve_ivp(sir, (0, 30), [0.99, 0.01, 0.0], args=tuple(p), t_eval=DAYS, rtol=1e-10, atol=1e-12)
    if not sol.success:
        return 1e6
    return np.sum((sol.y[1] - INFECTED) ** 2)


def landed(t, y, drag):
    return y[1]


landed.terminal = True
landed.direction = -1


def flight(t, y, drag):
    speed = np.hypot(y[2], y[3])
    return [y[2], y[3], -drag * speed * y[2], -9.81 - drag * speed * y[3]]


def range_until_landing(p):
    angle, drag = p
    start = [0.0, 1.0, 20 * np.cos(angle), 20 * np.sin(angle)]
    sol = solve_ivp(flight, (0, 20), start, args=(drag,), events=landed, rtol=1e-11, atol=1e-12)
    return sol.y_events[0][0, 0] + sol.t_events[0][0]


# A Darcy inverse problem.

SIDE = 6
CELL = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
SOURCE = np.full(SIDE * SIDE, 1 / SIDE**2)


def conductance_matrix(k):
    k = k.reshape(SIDE, SIDE)
    w = np.r_[(2 / (1 / k[:-1] + 1 / k[1:])).ravel(), (2 / (1 / k[:, :-1] + 1 / k[:, 1:])).ravel()]
    a = np.r_[CELL[:-1].ravel(), CELL[:, :-1].ravel()]
    b = np.r_[CELL[1:].ravel(), CELL[:, 1:].ravel()]
    A = sp.coo_matrix((np.r_[w, w, -w, -w], (np.r_[a, b, a, b], np.r_[a, b, b, a]))).tocsr()
    edge = np.zeros((SIDE, SIDE))
    edge[0] = 2 * k[0]
    return A + sp.diags(edge.ravel())


def darcy_with_cg(log_k):
    head, info = spla.cg(conductance_matrix(np.exp(log_k)), SOURCE, rtol=1e-13)
    return np.sum((head[::5] - 0.3) ** 2)


def growth_steady_state(p):
    share, depreciation = p

    def conditions(v):
        capital, consumption = v
        return [
            share * capital ** (share - 1) - depreciation - 0.04,
            capital**share - depreciation * capital - consumption,
        ]

    capital, consumption = fsolve(conditions, [3.0, 1.0], xtol=1e-12)
    return (capital - 3) ** 2 + (consumption - 1) ** 2


def small(*shape):
    return lambda rng: (0.3 * rng.normal(size=shape),)


CASES = [
    Case(through_solve_ivp, P, rtol=1e-4),
    Case(through_odeint, P, rtol=1e-4),
    Case(through_quad, P),
    Case(through_fixed_quad, P),
    Case(through_brentq, P),
    Case(through_fsolve, P),
    Case(through_minimize, P, rtol=1e-4),
    Case(through_cg, P),
    Case(through_eigsh, P),
    Case(epidemic_fit, at([0.45, 0.12]), rtol=1e-4),
    Case(range_until_landing, at([0.7, 0.02]), rtol=1e-4),
    Case(darcy_with_cg, small(SIDE * SIDE), rtol=1e-5),
    Case(growth_steady_state, at([0.33, 0.1]), rtol=1e-5),
]
