"""`scipy.spatial.distance`."""

from typing import Any

import numpy as np
from scipy import special
from scipy.spatial import distance

from ....ir.nodes import numeric_type
from ....ir.types import Numeric
from ...arguments import as_returned, library_call, numeric, require_floats
from ...core.reductions import root_of_squares
from ...table import POSITIVE, Body, Input, case, composite, constant, general, static


def _infer_distances(first: Any, second: Any, metric: str) -> Numeric:
    (rows, _), (columns, _) = numeric_type(first).shape, numeric_type(second).shape
    return numeric_type(first).shaped((rows, columns), np.float64)


def _reaches_points(flags: Any, first: Any, second: Any, metric: str) -> Any:
    return flags.any(1)[:, None], flags.any(0)[:, None]


@general(
    _infer_distances,
    library_call(distance.cdist, metric="euclidean"),
    static=(2,),
    reaches=_reaches_points,
    clears={"out": "out", "first": "first", "second": "second"},
    hint="distances",
)
def _distances(d: Any, out: Any, first: Any, second: Any, metric: str) -> Any:
    weights = 2.0 * d if metric == "sqeuclidean" else d / np.where(out == 0, np.inf, out)  # the slope at the kink is 0
    first, second = first - second[:1].sum(axis=0), second - second[:1].sum(axis=0)  # reduces cancellation
    return (
        weights.sum(axis=1)[:, None] * first - weights @ second,
        weights.sum(axis=0)[:, None] * second - weights.T @ first,
    )


def _weighted_sum(terms: Any, w: Any) -> Any:
    return np.sum(terms if w is None else terms * numeric(w), -1)


def _minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    if w is None:
        return np.linalg.norm(u - v, p, axis=-1)
    return np.linalg.norm(np.where(numeric(w) > 0, (u - v) * numeric(w) ** (1 / p), 0.0), p, axis=-1)


def _cosine(u: Any, v: Any, w: Any = None) -> Any:
    return np.clip(1.0 - _weighted_sum(u * v, w) / np.sqrt(_weighted_sum(u * u, w) * _weighted_sum(v * v, w)), 0.0, 2.0)


def _correlation(u: Any, v: Any, w: Any = None, centered: Any = True) -> Any:
    u, v = [x - np.average(x, -1, w, keepdims=True) if constant(centered) else x for x in (u, v)]
    return _cosine(u, v, w)


def _canberra(u: Any, v: Any, w: Any = None) -> Any:
    size = abs(u) + abs(v)
    return _weighted_sum(abs(u - v) / np.where(size == 0, 1.0, size), w)


def _jensen_shannon(u: Any, v: Any) -> Any:
    u, v = u / u.sum(-1, keepdims=True), v / v.sum(-1, keepdims=True)
    return root_of_squares(0.5 * np.sum(special.rel_entr(u, 0.5 * (u + v)) + special.rel_entr(v, 0.5 * (u + v)), -1))


# Each takes vectors along the last axis, and broadcasts over the others.
_METRICS: dict[str, Body] = {
    "minkowski": _minkowski,
    "euclidean": lambda u, v, w=None: root_of_squares(_weighted_sum((u - v) ** 2, w)),
    "sqeuclidean": lambda u, v, w=None: _weighted_sum((u - v) ** 2, w),
    "cityblock": lambda u, v, w=None: _weighted_sum(abs(u - v), w),
    "chebyshev": lambda u, v, w=None: np.max(
        abs(u - v) if w is None else np.where(numeric(w) > 0, abs(u - v), 0.0), -1
    ),
    "cosine": _cosine,
    "correlation": _correlation,
    "seuclidean": lambda u, v, V: root_of_squares(np.sum((u - v) ** 2 / numeric(V), -1)),
    "mahalanobis": lambda u, v, VI: root_of_squares(np.sum(((u - v) @ np.atleast_2d(VI)) * (u - v), -1)),
    "braycurtis": lambda u, v, w=None: _weighted_sum(abs(u - v), w) / _weighted_sum(abs(u + v), w),
    "canberra": _canberra,
    "jensenshannon": _jensen_shannon,
}


@static
def _formula(metric: str) -> Body:
    if metric not in _METRICS:
        raise NotImplementedError(f"metric={metric!r} is not supported")
    return _METRICS[metric]


def _between_vectors(name: str) -> None:
    function, vector = getattr(distance, name), Input((3,), *POSITIVE)
    extra = {"seuclidean": [vector], "mahalanobis": [Input((3, 3), 0.0, 0.3)]}.get(name, [])

    def call(u: Any, v: Any, *rest: Any) -> Any:
        return function(u, v, *[each + np.eye(3) if each.ndim == 2 else each for each in rest])

    @composite(function, arrays=2, samples=[case(call, vector, vector, *extra)])
    def between(u: Any, v: Any, /, *args: Any, **options: Any) -> Any:
        require_floats(u, v)
        if u.ndim != 1 or v.ndim != 1:
            raise NotImplementedError("it takes two vectors")
        found = _formula(name)(u, v, *args, **options)
        is_single = u.dtype == v.dtype == np.float32 and not options
        return as_returned(found, function, u, v, *[numeric(each) for each in args]) if is_single else found


for _name in _METRICS:
    _between_vectors(_name)


def _in_each_metric(function: Body, *shapes: tuple[int, ...]) -> list:
    def call(*points: Any) -> Any:
        metrics = "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation", "seuclidean", "mahalanobis"
        return *[function(*points, metric) for metric in metrics], function(*points, "minkowski", p=3)

    return [case(function, *shapes), case(call, *shapes)]


def _all_pairs(first: Any, second: Any, metric: Any, options: dict, is_one_set: bool) -> Any:
    require_floats(first, second)
    if first.ndim != 2 or second.ndim != 2:
        raise NotImplementedError("it takes matrices")
    first, second = np.asarray(first, float), np.asarray(second, float)
    if first.shape[1] != second.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    if not isinstance(metric, str):
        result = np.zeros((len(first), len(second)))
        for i in range(len(first)):
            for j in range(i + 1 if is_one_set else 0, len(second)):
                result[i, j] = metric(first[i], second[j], **options)
        return result
    if constant(metric) in ("euclidean", "sqeuclidean") and not options:
        return _distances(first, second, constant(metric))
    if metric in ("cosine", "correlation") and not options:
        return 1.0 - np.clip(_directions(first, metric) @ _directions(second, metric).T, -1.0, 1.0)
    if metric in ("seuclidean", "mahalanobis") and not options:
        points = first if is_one_set else np.concatenate([first, second])
        spread = (
            np.var(points, 0, ddof=1) if metric == "seuclidean" else np.linalg.inv(np.atleast_2d(np.cov(points.T))).T
        )
        return _formula(metric)(first[:, None], second, spread)
    return _formula(metric)(first[:, None], second, **options)


def _directions(points: Any, metric: str) -> Any:
    points = points - points.mean(axis=1, keepdims=True) if metric == "correlation" else points
    return points / np.linalg.norm(points, axis=1, keepdims=True)


@composite(distance.cdist, arrays=2, samples=_in_each_metric(distance.cdist, (2, 3), (4, 3)))
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", **options: Any) -> Any:
    return _all_pairs(XA, XB, metric, options, False)


def _above_diagonal(count: Any) -> Any:
    return ~np.tri(count, dtype=bool)


@composite(distance.pdist, samples=_in_each_metric(distance.pdist, (6, 3)))
def pdist(X: Any, metric: Any = "euclidean", **options: Any) -> Any:
    return _all_pairs(X, X, metric, options, True)[_above_diagonal(len(X))]


@composite(
    distance.squareform,
    samples=[case(distance.squareform, (6,)), case(lambda x: distance.squareform(x, checks=False), (3, 3))],
)
def squareform(X: Any, force: str = "no", checks: Any = True) -> Any:
    require_floats(X)
    if constant(force).lower() == ("tomatrix" if X.ndim == 2 else "tovector"):
        raise ValueError("The input does not have the number of axes that `force` asks for.")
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
