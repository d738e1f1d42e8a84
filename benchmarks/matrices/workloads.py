"""The workloads: plain NumPy in float64, each differentiated in its first argument."""

import inspect
import types
from collections import namedtuple

import numpy as np

Workload = namedtuple("Workload", "kind derivative fn args")


# ---- batched


def example_loss(params, x, target):
    w1, b1, w2, b2 = params
    logits = np.tanh(x @ w1 + b1) @ w2 + b2
    return np.log(np.sum(np.exp(logits))) - np.sum(logits * target)


def network(params, x):
    w1, b1, w2, b2, w3 = params
    return np.tanh(np.tanh(x * w1 + b1) @ w2 + b2) @ w3


def pinn(u_xx):
    """A loss for u'' = -sin(x) with u(0) = 0, given a tool's `u_xx(params, xs)` at each point."""
    return lambda params, xs: np.mean((u_xx(params, xs) + np.sin(xs)) ** 2) + network(params, 0.0) ** 2


def u_xx_by_hand(params, xs):
    w1, b1, w2, b2, w3 = params
    h = np.tanh(xs[:, None] * w1 + b1)
    g, slope = np.tanh(h @ w2 + b2), (1 - h**2) * w1
    return ((1 - g**2) * ((-2 * h * slope * w1) @ w2 - 2 * g * (slope @ w2) ** 2)) @ w3


def curve_fit(p, t, y):
    peaks = p[2] * np.exp(-(((t - p[3]) / p[4]) ** 2)) + p[5] * np.exp(-(((t - p[6]) / p[7]) ** 2))
    return p[0] * np.exp(-p[1] * t) + peaks - y


def duffing_step(x, v, force, p):
    v = v + 0.004 * (p[0] * force - p[1] * v - p[2] * v * v * v - p[3] * x - p[4] * x * x * x + p[5])
    return x + 0.004 * v, v


def sensitivities(p, forces):
    x, v, path = 1.0, 0.0, np.empty(len(forces))
    for i in range(len(forces)):
        x, v = duffing_step(x, v, forces[i], p)
        path[i] = x
    return path


def dense_hessian(w, x, y):
    return np.sum(np.log1p(np.exp(-y * (x @ w)))) + 0.5 * np.sum(w**2)


# ---- sparse


def brusselator(y):
    u, v = fields = y.reshape(2, 50, 50)
    near = np.roll(fields, 1, 1) + np.roll(fields, -1, 1) + np.roll(fields, 1, 2) + np.roll(fields, -1, 2)
    return (np.stack([1.0 + u * u * v - 4.4 * u, 3.4 * u - u * u * v]) + 5.0 * (near - 4 * fields)).ravel()


def project(camera, point):
    """Rotate by Rodrigues' formula, shift, divide by depth and distort. Coordinates lie along axis 0."""
    angle = np.sqrt(camera[0] ** 2 + camera[1] ** 2 + camera[2] ** 2)
    a, b, c, x, y, z = camera[0] / angle, camera[1] / angle, camera[2] / angle, point[0], point[1], point[2]
    cos, sin = np.cos(angle), np.sin(angle)
    along = (a * x + b * y + c * z) * (1 - cos)
    depth = z * cos + (a * y - b * x) * sin + c * along + camera[5]
    u = (x * cos + (b * z - c * y) * sin + a * along + camera[3]) / depth
    v = (y * cos + (c * x - a * z) * sin + b * along + camera[4]) / depth
    r2 = u * u + v * v
    scale = camera[6] * (1 + camera[7] * r2 + camera[8] * r2 * r2)
    return scale * u, scale * v


def bundle(x, camera_of, point_of, seen):
    cameras, points = x[:144].reshape(-1, 9), x[144:].reshape(-1, 3)
    return (np.stack(project(cameras[camera_of].T, points[point_of].T), axis=1) - seen).ravel()


def cart_pole(s, force):
    sin, cos = np.sin(s[1]), np.cos(s[1])
    push = (force + 0.3 * sin * (0.5 * s[3] ** 2 + 9.8 * cos)) / (1 + 0.3 * sin**2)
    return np.array([s[2], s[3], push, -2 * (push * cos + 9.8 * sin)])


def stage(knot, following, multiplier):
    s, force = knot[:4], knot[4]
    defect = s + 0.05 * cart_pole(s + 0.025 * cart_pole(s, force), force) - following[:4]
    return 0.1 * force**2 + np.sum(s**2) + np.sum(multiplier * defect)


def trajectory(z, multipliers):
    knots, total = z.reshape(-1, 5), 0.0
    for k in range(len(multipliers)):
        total += stage(knots[k], knots[k + 1], multipliers[k])
    return total


def make_workloads():
    rng, array = np.random.default_rng(0), np.array

    def normal(*shape, std=1.0):
        return rng.normal(0.0, std, shape)

    mlp = [normal(*shape, std=0.2) for shape in [(32, 64), (64,), (64, 10), (10,)]], normal(128, 32)
    net = [normal(*shape, std=0.3) for shape in [(32,), (32,), (32, 32), (32,), (32,)]], np.linspace(0, 3, 256)
    peaks = array([1.0, 0.3, 2.0, 3.0, 0.8, 1.5, 6.0, 1.2]), np.linspace(0, 10, 2000), normal(2000)
    spring = array([0.5, 0.3, 0.05, 1.0, 0.4, 0.1]), np.cos(0.005 * np.arange(5000))
    logistic = normal(100, std=0.1), normal(500, 100), np.sign(normal(500))
    scene = np.append(normal(16, 9, std=0.2) + [0, 0, 0, 0, 0, 8, 5, 0, 0], normal(500, 3))
    views = array([rng.permutation(16)[:4] for _ in range(500)]).ravel(), np.repeat(np.arange(500), 4)
    return {
        "per_example": Workload("batched", "grads", example_loss, (*mlp, np.eye(10)[rng.integers(10, size=128)])),
        "pinn": Workload("batched", "grad", pinn(u_xx_by_hand), net),
        "curve_fit": Workload("batched", "jacobian", curve_fit, peaks),
        "sensitivities": Workload("batched", "jacobian", sensitivities, spring),
        "dense_hessian": Workload("batched", "hessian", dense_hessian, logistic),
        "brusselator": Workload("sparse", "jacobian", brusselator, (2 + normal(5000, std=0.3),)),
        "bundle": Workload("sparse", "jacobian", bundle, (scene, *views, normal(2000, 2))),
        "trajectory": Workload("sparse", "hessian", trajectory, (normal(505), normal(100, 4))),
    }


def over(xp):
    """This module's functions, with `xp` in place of NumPy."""
    scope = globals() | {"np": xp}
    scope |= {k: types.FunctionType(f.__code__, scope) for k, f in scope.items() if inspect.isfunction(f)}
    return types.SimpleNamespace(**scope)
