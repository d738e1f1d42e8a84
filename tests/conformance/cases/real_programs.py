"""Whole scientific jobs on data frames and search trees, at a small size."""

import numpy as np
import pandas as pd
from case import Case
from scipy import stats
from scipy.spatial import cKDTree

DATA = np.random.default_rng(7)


HOMES = pd.DataFrame({"county": np.arange(24) % 4, "floor": DATA.integers(2, size=24), "y": DATA.normal(size=24)})


def unpack(theta):
    mu, log_tau, slope, log_sigma = theta[:4]
    prior = stats.norm.logpdf(theta[4:]).sum() + stats.halfcauchy.logpdf(np.exp(log_tau), scale=2.5) + log_tau
    return mu + np.exp(log_tau) * theta[4:], slope, np.exp(log_sigma), prior


def hierarchical_with_series(theta):
    level, slope, sigma, prior = unpack(theta)
    return prior + stats.norm.logpdf(HOMES["y"], level[HOMES["county"]] + slope * HOMES["floor"], sigma).sum()


def hierarchical_with_values(theta):
    level, slope, sigma, prior = unpack(theta)
    mean = level[HOMES["county"].values] + slope * HOMES["floor"].to_numpy()
    return prior + stats.norm.logpdf(HOMES["y"].values, mean, sigma).sum()


BOX = 3.6


def lattice(rng):
    return ((np.indices((3, 3, 3)).reshape(3, -1).T + 0.5) * 1.2 + 0.03 * rng.normal(size=(27, 3)),)


def lennard_jones_with_a_tree(x):
    pairs = cKDTree(x % BOX, boxsize=BOX).query_pairs(1.5, output_type="ndarray")
    d = x[pairs[:, 0]] - x[pairs[:, 1]]
    d -= BOX * np.round(d / BOX)
    r = np.linalg.norm(d, axis=1)
    return np.sum(4 * (r**-12 - r**-6))


def small(*shape):
    return lambda rng: (0.3 * rng.normal(size=shape),)


CASES = [
    Case(hierarchical_with_series, small(8)),
    Case(hierarchical_with_values, small(8)),
    Case(lennard_jones_with_a_tree, lattice),
]
