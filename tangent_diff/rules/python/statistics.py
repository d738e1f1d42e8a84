"""The `statistics` module of the standard library."""

import math
import statistics
from typing import Any

from ..table import POSITIVE, Input, case, composite


def _rule(function: Any) -> Any:
    return composite(function, arrays=-1, samples=[case(function, Input((4,), *POSITIVE))])


def _points(data: Any, least: int = 1) -> Any:
    values = list(data)
    if len(values) < least:
        raise statistics.StatisticsError("there are too few data points")
    return values


@_rule(statistics.mean)
def mean(data: Any) -> Any:
    values = _points(data)
    total = sum(values)
    if isinstance(total, int) and total % len(values) == 0:
        return total // len(values)
    return total / len(values)


@_rule(statistics.fmean)
def float_mean(data: Any, weights: Any = None) -> Any:
    values = _points(data)
    if weights is None:
        return float(sum(values) / len(values))
    weights = list(weights)
    if len(weights) != len(values) or sum(weights) == 0:
        raise statistics.StatisticsError("there must be a weight for each point, and their sum must not be zero")
    return float(sum(value * weight for value, weight in zip(values, weights, strict=False)) / sum(weights))


@_rule(statistics.geometric_mean)
def geometric_mean(data: Any) -> Any:
    values = _points(data)
    if any(value <= 0 for value in values):
        raise statistics.StatisticsError("the geometric mean takes positive numbers")
    return math.exp(float_mean([math.log(value) for value in values]))


@_rule(statistics.median)
def median(data: Any) -> Any:
    values = sorted(_points(data))
    middle = len(values) // 2
    return values[middle] if len(values) % 2 else (values[middle - 1] + values[middle]) / 2


def _mean_square(data: Any, centre: Any, lost: int) -> Any:
    values = _points(data, 1 + lost)
    centre = sum(values) / len(values) if centre is None else centre
    return sum((value - centre) ** 2 for value in values) / (len(values) - lost)


_rule(statistics.variance)(lambda data, xbar=None: _mean_square(data, xbar, 1))
_rule(statistics.pvariance)(lambda data, mu=None: _mean_square(data, mu, 0))
_rule(statistics.stdev)(lambda data, xbar=None: math.sqrt(_mean_square(data, xbar, 1)))
_rule(statistics.pstdev)(lambda data, mu=None: math.sqrt(_mean_square(data, mu, 0)))
