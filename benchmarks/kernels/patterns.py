"""Small programs, one or two for each pattern that takes care to differentiate quickly. The compiler is tuned on these.

A "twin" is the same computation in another spelling. No function writes into its arguments.
"""

import numpy as np
from workloads import Workload


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


# ---- updates of slices in place


def elimination(A):
    U = A.copy()
    for k in range(len(U) - 1):
        for i in range(k + 1, len(U)):
            U[i, k:] -= U[i, k] / U[k, k] * U[k, k:]
    return np.sum(U**2)


def elimination_twin(A):
    U = A.copy()
    for k in range(len(U) - 1):
        for i in range(k + 1, len(U)):
            U[i, k:] = U[i, k:] - U[i, k] / U[k, k] * U[k, k:]
    return np.sum(U**2)


def staggered_sound(p, u, steps):
    p, u = p.copy(), u.copy()
    for _ in range(steps):
        u[1:-1] -= 0.4 * (p[1:] - p[:-1])
        p -= 0.4 * (u[1:] - u[:-1])
    return np.sum(p**2)


# ---- slices of equal lengths


def upwind(a, b, steps):
    a, b = a.copy(), b.copy()
    for _ in range(steps):
        b[1:] = 0.7 * a[1:] + 0.3 * a[:-1]
        a[1:] = 0.7 * b[1:] + 0.3 * b[:-1]
    return np.sum(a**2)


def edge_energy(image, n, m):
    across = image[0:n, 2 : m + 2] + 2 * image[1 : n + 1, 2 : m + 2] + image[2 : n + 2, 2 : m + 2]
    across = across - image[0:n, 0:m] - 2 * image[1 : n + 1, 0:m] - image[2 : n + 2, 0:m]
    down = image[2 : n + 2, 0:m] + 2 * image[2 : n + 2, 1 : m + 1] + image[2 : n + 2, 2 : m + 2]
    down = down - image[0:n, 0:m] - 2 * image[0:n, 1 : m + 1] - image[0:n, 2 : m + 2]
    return np.sum(across * across + down * down)


# ---- outer products


def power_iteration(A, x):
    for _ in range(10):
        x = A @ x
        x = x / np.sqrt(x @ x)
    return x @ (A @ x)


def normal_residual(A, x, b):
    r = A.T @ (A @ x - b)
    return r @ r


# ---- complex values


def transfer_matrices(index, thickness):
    field = np.array([1.0 + 0j, 1.0 + 0j])
    for n, d in zip(index, thickness):
        c, s = np.cos(n * d), np.sin(n * d)
        field = np.array([[c, 1j * s / n], [1j * n * s, c]]) @ field
    return abs(field[0]) ** 2


def resonator(samples, frequency):
    turn, state = np.exp(1j * frequency), 0j
    for i in range(len(samples)):
        state = turn * state + samples[i]
    return state.real**2 + state.imag**2


# ---- a slice that no later write touches


def volterra(memory, force):
    y = np.zeros(len(force))
    for t in range(len(force)):
        y[t] = np.tanh(force[t] + memory[len(force) - t :] @ y[:t])
    return np.sum(y**2)


# ---- sweeps over rows


def column_sweep(lower, diagonal, rhs):
    d, r = diagonal.copy(), rhs.copy()
    for k in range(1, len(d)):
        w = lower[k] / d[k - 1]
        d[k] = d[k] - w * lower[k]
        r[k] = r[k] - w * r[k - 1]
    r[-1] = r[-1] / d[-1]
    for k in range(len(d) - 2, -1, -1):
        r[k] = (r[k] - lower[k + 1] * r[k + 1]) / d[k]
    return np.sum(r**2)


# ---- indexing with a mask


def bouncing(height, speed, steps):
    height, speed = height.copy(), speed.copy()
    for _ in range(steps):
        speed = speed - 0.01
        height = height + 0.01 * speed
        below = height < 0
        speed[below] = -0.9 * speed[below]
        height[below] = -height[below]
    return np.sum(height**2)


def bouncing_twin(height, speed, steps):
    for _ in range(steps):
        speed = speed - 0.01
        height = height + 0.01 * speed
        below = height < 0
        speed = np.where(below, -0.9 * speed, speed)
        height = np.where(below, -height, height)
    return np.sum(height**2)


# ---- a long time step


def shallow_water(h, u, v, g, dx, dt, steps):
    def along(f):
        return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * dx)

    def across(f):
        return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * dx)

    def around(f):
        return (f[2:, 1:-1] + f[:-2, 1:-1] + f[1:-1, 2:] + f[1:-1, :-2]) / 4

    h, u, v = h.copy(), u.copy(), v.copy()
    for _ in range(steps):
        mass = along(u) + across(v)
        push_u = along(u * u / h + g * h * h / 2) + across(u * v / h)
        push_v = along(u * v / h) + across(v * v / h + g * h * h / 2)
        h[1:-1, 1:-1] = around(h) - dt * mass
        u[1:-1, 1:-1] = around(u) - dt * push_u
        v[1:-1, 1:-1] = around(v) - dt * push_v
        h[0], h[-1] = h[1], h[-2]
        h[:, 0], h[:, -1] = h[:, 1], h[:, -2]
    return np.sum(h**2) + np.sum(u**2) + np.sum(v**2)


# ---- library functions with costly rules


def spectrum(energy, counts):
    return np.sum(np.histogram(energy, 256, weights=counts)[0] ** 2)


def correlated_draw(covariance, z):
    return np.sum(np.tanh(np.linalg.cholesky(covariance) @ z))


# ---- short slices as vectors


def gyration(state, steps):
    v, field = state[:3], state[3:6]
    for _ in range(steps):
        v = v + 0.01 * np.cross(v, field)
        v = v / np.sqrt(np.sum(v**2))
    return v[0]


def gyration_twin(state, steps):
    v, field = state[:3].reshape(3), state[3:6].reshape(3)
    for _ in range(steps):
        v = v + 0.01 * np.cross(v, field)
        v = v / np.sqrt(np.sum(v**2))
    return v[0]


def angular_momentum(bodies):
    total = np.zeros(3)
    for i in range(len(bodies)):
        total = total + bodies[i, 6] * np.cross(bodies[i, :3], bodies[i, 3:6])
    return total @ total


# ---- recursion


def pairwise(x):
    if len(x) == 1:
        return x[0]
    left, right = pairwise(x[: len(x) // 2]), pairwise(x[len(x) // 2 :])
    return (left + right) / (1 + left * right)


# ---- assignment to a shape


def flattened(x):
    y = np.outer(x, x)
    y.shape = -1
    return np.sum(np.cumsum(y) ** 2)


def dominant(n):
    return normal(n, n) / n**0.5 + 3 * np.eye(n)


def root(scale, n, power=2):
    return int(n * scale ** (1 / power))


PROGRAMS = {
    "elimination": (elimination, lambda s: (dominant(root(s, 60)),), (0,)),
    "elimination_twin": (elimination_twin, lambda s: (dominant(root(s, 60)),), (0,)),
    "staggered_sound": (staggered_sound, lambda s: (normal(200), normal(201, seed=1), int(1000 * s)), (0, 1)),
    "upwind": (upwind, lambda s: (normal(4000), normal(4000, seed=1), int(500 * s)), (0, 1)),
    "edge_energy": (edge_energy, lambda s: (normal(int(500 * s) + 2, 502), int(500 * s), 500), (0,)),
    "power_iteration": (power_iteration, lambda s: (dominant(root(s, 800)), normal(root(s, 800))), (0, 1)),
    "normal_residual": (
        normal_residual,
        lambda s: (normal(int(1500 * s), 1000), normal(1000, seed=1), normal(int(1500 * s), seed=2)),
        (0, 1),
    ),
    "transfer_matrices": (
        transfer_matrices,
        lambda s: (1.5 + 0.01 * normal(int(1000 * s)), 1 + 0.1 * normal(int(1000 * s), seed=1)),
        (0, 1),
    ),
    "resonator": (resonator, lambda s: (normal(int(10_000 * s)), 0.3), (0,)),
    "volterra": (volterra, lambda s: (normal(root(s, 3000)) / 100, normal(root(s, 3000), seed=1)), (0, 1)),
    "column_sweep": (
        column_sweep,
        lambda s: tuple(c + 0.3 * normal(int(200 * s), 1000, seed=k) for k, c in enumerate((0, 5, 0))),
        (0, 1, 2),
    ),
    "bouncing": (bouncing, lambda s: (abs(normal(50)), normal(50, seed=1), int(500 * s)), (0, 1)),
    "bouncing_twin": (bouncing_twin, lambda s: (abs(normal(50)), normal(50, seed=1), int(500 * s)), (0, 1)),
    "shallow_water": (
        shallow_water,
        lambda s: (*((k == 0) + 0.01 * normal(40, 40, seed=k) for k in range(3)), 9.8, 1.0, 0.05, int(50 * s)),
        (0, 1, 2, 3, 4, 5),
    ),
    "spectrum": (spectrum, lambda s: (normal(int(200_000 * s)), normal(int(200_000 * s), seed=1)), (1,)),
    "correlated_draw": (
        correlated_draw,
        lambda s: (dominant(root(s, 400, 3)) @ dominant(root(s, 400, 3)).T, normal(root(s, 400, 3)) / 3),
        (0,),
    ),
    "gyration": (gyration, lambda s: (normal(6), int(200 * s)), (0,)),
    "gyration_twin": (gyration_twin, lambda s: (normal(6), int(200 * s)), (0,)),
    "angular_momentum": (angular_momentum, lambda s: (normal(int(200 * s), 7),), (0,)),
    "pairwise": (pairwise, lambda s: (normal(int(1000 * s)) / 100,), (0,)),
    "flattened": (flattened, lambda s: (normal(root(s, 300)),), (0,)),
}
PATTERNS = {name: Workload(*program, "patterns") for name, program in PROGRAMS.items()}
