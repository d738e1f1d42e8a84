"""Tuning controllers."""

import control as ct
import numpy as np
from point import at

PLANT = ct.tf([1.0], [1.0, 1.4, 1.0])
TIMES = np.linspace(0, 6, 25)
A = np.array([[0.0, 1.0], [-2.0, -0.3]])
B = np.array([[0.0], [1.0]])
C = np.array([[1.0, 0.0]])


@at(2.0, 0.8)
def step_tracking(gains):
    loop = ct.feedback(ct.tf([gains[0], gains[1]], [1, 0]) * PLANT, 1)
    response = ct.step_response(loop, TIMES)
    return np.mean((response.outputs - 1) ** 2)


@at(2.0, 0.4)
def forced_oscillator(p):
    system = ct.ss([[0, 1], [-p[0], -p[1]]], B, C, 0)
    _, y = ct.forced_response(system, TIMES, np.sin(TIMES))
    return np.sum(y**2)


@at(1.3, 0.35)
def frequency_fit(p):
    system = ct.tf([p[0] ** 2], [1, 2 * p[1] * p[0], p[0] ** 2])
    response = ct.frequency_response(system, np.logspace(-1, 1, 10))
    return np.sum((response.magnitude - 0.8) ** 2)


@at(2.0, 0.5, 4.0)
def sensitivity(p):
    s = ct.tf("s")
    lead = p[0] * (s + p[1]) / (s + p[2])
    return abs((1 / (1 + lead * PLANT))(1.5j))


@at(1.5, 0.9)
def slowest_pole(gains):
    closed = ct.ss(A - B @ gains[None], B, C, 0)
    return np.max(closed.poles().real)


@at(3.0, 0.5, 0.2)
def regulator_weights(p):
    K, S, _ = ct.lqr(A, B, np.diag(p[:2]), p[2])
    return np.trace(S) + np.sum(K**2)


@at(1.5, 0.9)
def lyapunov_cost(gains):
    K = gains.reshape(1, 2)
    return np.trace(ct.lyap((A - B @ K).T, np.eye(2) + K.T @ K))


@at(2.0, 0.4, 0.1)
def discretised(p):
    sampled = ct.c2d(ct.ss([[0, 1], [-p[0], -p[1]]], B, C, 0), p[2])
    return np.sum(sampled.A**2) + np.sum(sampled.B)


@at(2.0, 0.8)
def steady_state_gain(p):
    return ct.dcgain(ct.feedback(ct.series(ct.tf([p[0]], [1, p[1]]), PLANT)))
