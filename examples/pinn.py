"""A physics-informed network solves Poisson's equation on a square. It is written for one point, and mapped."""

import numpy as np
from common import figure, is_due

from tangent_diff import laplacian, optim, value_and_grad, vmap


def exact(x, y):
    """The solution, which the training never sees."""
    return np.sin(np.pi * x) * np.sin(2 * np.pi * y)


def load(point):
    return 5 * np.pi**2 * np.sin(np.pi * point[0]) * np.sin(2 * np.pi * point[1])


def solution(layers, point):
    """The network, times a factor that is zero on the boundary."""
    h = 2 * point - 1
    for weight, bias in layers[:-1]:
        h = np.tanh(weight @ h + bias)
    weight, bias = layers[-1]
    x, y = point
    return 16 * x * (1 - x) * y * (1 - y) * (weight @ h + bias)[0]


def residual(layers, point):
    return laplacian(solution, 1)(layers, point) + load(point)


def loss(layers, points):
    return np.mean(vmap(residual, in_axes=(None, 0))(layers, points) ** 2)


def run(steps=3000, width=32, size=64):
    rng, sizes = np.random.default_rng(0), [(width, 2), (width, width), (1, width)]
    layers = [(rng.normal(0, shape[1] ** -0.5, shape), rng.normal(0, 0.3, shape[0])) for shape in sizes]
    moments, d_loss = optim.adam(0.01).init(layers), value_and_grad(loss)
    for step in range(steps):
        value, gradient = d_loss(layers, rng.uniform(0, 1, (128, 2)))
        layers, moments = optim.adam(0.01 * (1 - step / steps)).step(layers, gradient, moments)
        if is_due(step, steps):
            print(f"step {step:4}  mean squared residual {value:.4f}")
    grid = np.stack(np.meshgrid(*2 * [np.linspace(0, 1, size)]), axis=-1)
    found = vmap(vmap(solution, (None, 0)), (None, 0))(layers, grid)
    error = found - exact(grid[..., 0], grid[..., 1])
    print(f"largest error {np.abs(error).max():.1e}")
    return found, error


def draw(found, error):
    with figure("pinn", 2) as axes:
        for each, values, title in zip(axes, (found, error), ("solution", "error"), strict=True):
            image = each.imshow(values, origin="lower", extent=(0, 1, 0, 1), cmap="RdBu")
            each.figure.colorbar(image)
            each.set(title=title)


if __name__ == "__main__":
    draw(*run())
