"""Numba functions, data frames, masked arrays and results of compiled code."""

import numba
import numpy as np
import pandas as pd
from case import Case
from scipy import stats
from scipy.spatial import cKDTree


def at(*values):
    return lambda rng: tuple(np.array(v) if isinstance(v, list) else v for v in values)


P = at([0.5, 2.0])


LOAD = np.array([1.0, 2.0])


@numba.njit
def compiled_squares(x):
    return np.sum(x * x)


def calls_njit(x):
    return compiled_squares(x)


def calls_njit_on_constants(x):
    return np.sum(x) * compiled_squares(LOAD)


FRAME = pd.DataFrame({"group": [0, 1, 1, 0], "x": [0.0, 1.0, 2.0, 3.0], "y": [1.0, 0.5, 2.0, 1.5]})
GAPPY = np.ma.masked_invalid([1.0, np.nan, 3.0])


def minus_a_series(p):
    return np.sum((p[0] * FRAME["x"].to_numpy() - FRAME["y"]) ** 2)


def logpdf_of_a_series(p):
    return stats.norm.logpdf(FRAME["y"], p[0], p[1]).sum()


def frame_times_vector(p):
    return np.sum((FRAME[["x", "y"]] @ p) ** 2)


def minus_a_masked_array(p):
    return np.sum((GAPPY - p[0]) ** 2)


def reads_a_column(p):
    return np.sum((p[0] * FRAME["x"].to_numpy()) ** 2)


def loops_over_rows(p):
    total = 0.0
    for row in FRAME.itertuples():
        total += (row.y - p[0] * row.x) ** 2
    return total


def pairs_from_a_tree(x):
    pairs = cKDTree(x).query_pairs(2.0, output_type="ndarray")
    return np.sum(np.linalg.norm(x[pairs[:, 0]] - x[pairs[:, 1]], axis=1) ** -6)


def cloud(rng):
    return (np.indices((2, 2, 2)).reshape(3, -1).T + 0.03 * rng.normal(size=(8, 3)),)


CASES = [
    Case(calls_njit, P),
    Case(calls_njit_on_constants, P),
    Case(minus_a_series, P),
    Case(logpdf_of_a_series, P),
    Case(frame_times_vector, P),
    Case(minus_a_masked_array, P),
    Case(reads_a_column, P),
    Case(loops_over_rows, P),
    Case(pairs_from_a_tree, cloud),
]
