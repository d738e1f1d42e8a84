"""Compares a derivative with central differences of the plain function."""

import numpy as np
import scipy.sparse


def plain(w):
    if w.derivative == "grads":
        return lambda x: np.array([w.fn(x, *row) for row in zip(*w.args[1:], strict=True)])
    return lambda x: w.fn(x, *w.args[1:])


def checker(w):
    """Return `error(result)`: its relative distance from central differences, along three random directions."""
    x, rng = w.args[0], np.random.default_rng(1)
    f, leaves = plain(w), x if isinstance(x, list) else [x]
    cuts, flat = np.cumsum([a.size for a in leaves])[:-1], np.concatenate([a.ravel() for a in leaves])

    def at(point):
        return f([a.reshape(b.shape) for a, b in zip(np.split(point, cuts), x, strict=True)] if x is leaves else point)

    def slope(g, point, v, h=1e-3 if w.derivative == "hessian" else 2e-4):
        return (8 * (g(point + h * v) - g(point - h * v)) - g(point + 2 * h * v) + g(point - 2 * h * v)) / (12 * h)

    vs, u = rng.normal(size=(3, flat.size)), rng.normal(size=flat.size)
    g = (lambda point: slope(at, point, u)) if w.derivative == "hessian" else at
    expected, rows = np.array([slope(g, flat, v) for v in vs]).reshape(3, -1), np.size(at(flat))

    def error(result):
        if isinstance(result, list):
            result = np.hstack([np.reshape(np.asarray(leaf), (rows, -1)) for leaf in result])
        matrix = result if scipy.sparse.issparse(result) else np.asarray(result)
        found = (matrix.reshape((1, -1)) if w.derivative == "grad" else matrix) @ vs.T
        found = (u @ found)[None] if w.derivative == "hessian" else found
        return float(np.max(np.abs(found.T - expected)) / np.max(np.abs(expected)))

    return error
