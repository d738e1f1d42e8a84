"""`scipy.spatial.distance`."""

from typing import Any

import numpy as np
from scipy.spatial import distance

from ..ir.nodes import numeric_type
from ..ir.types import Numeric
from .arguments import library_call, require_floats
from .table import Body, case, composite, constant, general


def _infer_distances(first: Any, second: Any, metric: str) -> Numeric:
    (rows, _), (columns, _) = numeric_type(first).shape, numeric_type(second).shape
    return numeric_type(first).shaped((rows, columns), np.float64)


@general(_infer_distances, library_call(distance.cdist, metric="euclidean"), static=(2,), hint="distances")
def _distances(d: Any, out: Any, first: Any, second: Any, metric: str) -> Any:
    weights = 2.0 * d if metric == "sqeuclidean" else d / np.where(out == 0, np.inf, out)  # the slope at the kink is 0
    first, second = first - second[:1].sum(axis=0), second - second[:1].sum(axis=0)  # so that less cancels
    return (
        weights.sum(axis=1)[:, None] * first - weights @ second,
        weights.sum(axis=0)[:, None] * second - weights.T @ first,
    )


def _directions(points: Any, metric: str) -> Any:
    points = points - points.mean(axis=1, keepdims=True) if metric == "correlation" else points
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def _in_each_metric(function: Body, *shapes: tuple[int, ...]) -> list:
    def call(*points: Any) -> Any:
        metrics = "euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation"
        return *[function(*points, metric) for metric in metrics], function(*points, "minkowski", p=3)

    return [case(call, *shapes)]


@composite(distance.cdist, arrays=2, samples=_in_each_metric(distance.cdist, (2, 3), (4, 3)))
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, p: Any = None) -> Any:
    require_floats(XA, XB)
    if not isinstance(metric, str) or XA.ndim != 2 or XB.ndim != 2 or (p is not None and metric != "minkowski"):
        raise NotImplementedError("it takes two matrices and the name of a metric")
    first, second, metric = np.asarray(XA, float), np.asarray(XB, float), constant(metric)
    if metric in ("euclidean", "sqeuclidean"):
        return _distances(first, second, metric)
    if first.shape[1] != second.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    if metric in ("cosine", "correlation"):
        return 1.0 - np.clip(_directions(first, metric) @ _directions(second, metric).T, -1.0, 1.0)
    if metric not in ("cityblock", "chebyshev", "minkowski"):
        raise NotImplementedError(f"metric={metric!r} is not supported")
    order = 1 if metric == "cityblock" else np.inf if metric == "chebyshev" else p
    return np.linalg.norm(first[:, None] - second, order, axis=-1)


def _above_diagonal(count: Any) -> Any:
    return ~np.tri(count, dtype=bool)


@composite(distance.pdist, samples=_in_each_metric(distance.pdist, (4, 3)))
def pdist(X: Any, metric: Any = "euclidean", *, p: Any = None) -> Any:
    return cdist(X, X, metric, p=p)[_above_diagonal(len(X))]


@composite(
    distance.squareform,
    samples=[case(distance.squareform, (6,)), case(lambda x: distance.squareform(x, checks=False), (3, 3))],
)
def squareform(X: Any, *, checks: Any = True) -> Any:
    require_floats(X)
    if X.ndim == 2:
        if X.shape[0] != X.shape[1] or (checks and (np.any(X != X.T) or np.any(np.diag(X) != 0))):
            raise ValueError("Distance matrix 'X' must be symmetric, with a zero diagonal.")
        return X[_above_diagonal(len(X))]
    if X.ndim != 1:
        raise NotImplementedError("it takes a vector or a matrix")
    count = int((2 * len(X)) ** 0.5) + 1
    if count * (count - 1) != 2 * len(X):
        raise ValueError("Incompatible vector size. It must be a binomial coefficient n choose 2.")
    upper = np.zeros((count, count), X.dtype)
    upper[_above_diagonal(count)] = X
    return upper + upper.T
