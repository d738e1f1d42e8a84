"""Tuning the noise and the gains of filters."""

import numpy as np
from filterpy.common import Q_discrete_white_noise, kinematic_kf
from filterpy.gh import GHFilter
from filterpy.kalman import (
    ExtendedKalmanFilter,
    IMMEstimator,
    KalmanFilter,
    MerweScaledSigmaPoints,
    UnscentedKalmanFilter,
    predict,
    unscented_transform,
    update,
)
from point import at

TRUTH = 0.5 * np.arange(1.0, 13.0)
READINGS = TRUTH + np.random.default_rng(0).normal(scale=0.4, size=12)
F = np.array([[1.0, 1.0], [0.0, 1.0]])
H = np.array([[1.0, 0.0]])


def tracker(q, r):
    kf = KalmanFilter(dim_x=2, dim_z=1)
    kf.x = np.array([0.0, 0.3])
    kf.F = F
    kf.H = H
    kf.P *= 10.0
    kf.R *= r
    kf.Q = Q_discrete_white_noise(dim=2, dt=1.0, var=q)
    return kf


@at(0.05, 0.3)
def tracking_error(p):
    kf = tracker(p[0], p[1])
    error = 0.0
    for z, true in zip(READINGS, TRUTH, strict=True):
        kf.predict()
        kf.update(z)
        error += (kf.x[0] - true) ** 2
    return error


@at(0.05, 0.3)
def log_likelihood(p):
    kf = tracker(p[0], p[1])
    total = 0.0
    for z in READINGS:
        kf.predict()
        kf.update(z)
        total += kf.log_likelihood
    return total


@at(0.05, 0.3)
def smoother(p):
    kf = tracker(p[0], p[1])
    means, covariances, _, _ = kf.batch_filter(READINGS)
    smoothed, _, _, _ = kf.rts_smoother(means, covariances)
    return np.mean((smoothed[:, 0] - TRUTH) ** 2)


@at(0.05, 0.3)
def procedural_filter(p):
    x, P = np.zeros(2), 10 * np.eye(2)
    for z in READINGS:
        x, P = predict(x, P, F, p[0] * np.eye(2))
        x, P = update(x, P, z, p[1], H)
    return x[0] + np.trace(P)


def slant_range(x):
    return np.array([np.sqrt(x[0] ** 2 + 4.0)])


def slant_jacobian(x):
    return np.array([[x[0] / np.sqrt(x[0] ** 2 + 4.0), 0.0]])


@at(0.05, 0.3)
def extended_filter(p):
    ekf = ExtendedKalmanFilter(dim_x=2, dim_z=1)
    ekf.x = np.array([0.4, 0.3])
    ekf.F = F
    ekf.Q *= p[0]
    ekf.R *= p[1]
    for z in np.hypot(READINGS, 2.0):
        ekf.predict()
        ekf.update(np.array([z]), slant_jacobian, slant_range)
    return (ekf.x[0] - TRUTH[-1]) ** 2


def move(x, dt):
    return np.array([x[0] + dt * x[1], x[1]])


@at(0.05, 0.3)
def unscented_filter(p):
    points = MerweScaledSigmaPoints(2, alpha=0.5, beta=2.0, kappa=1.0)
    ukf = UnscentedKalmanFilter(dim_x=2, dim_z=1, dt=1.0, hx=slant_range, fx=move, points=points)
    ukf.x = np.array([0.4, 0.3])
    ukf.Q = Q_discrete_white_noise(2, dt=1.0, var=p[0])
    ukf.R = np.diag([p[1]])
    for z in np.hypot(READINGS, 2.0):
        ukf.predict()
        ukf.update(z)
    return (ukf.x[0] - TRUTH[-1]) ** 2


@at(2.0, 0.6, 0.1, 0.05)
def polar_uncertainty(p):
    points = MerweScaledSigmaPoints(2, alpha=0.5, beta=2.0, kappa=1.0)
    sigmas = points.sigma_points(p[:2], np.diag(p[2:]))
    cartesian = np.array([[r * np.cos(angle), r * np.sin(angle)] for r, angle in sigmas])
    mean, covariance = unscented_transform(cartesian, points.Wm, points.Wc)
    return mean[0] + np.trace(covariance)


@at(0.6, 0.1)
def gh_gains(p):
    gh = GHFilter(x=0.0, dx=0.3, dt=1.0, g=p[0], h=p[1])
    estimates = gh.batch_filter(READINGS)
    return np.mean((estimates[1:, 0] - TRUTH) ** 2)


@at(0.01, 0.5, 0.9)
def interacting_models(p):
    filters = [kinematic_kf(1, 1), kinematic_kf(1, 1)]
    filters[0].Q *= p[0]
    filters[1].Q *= p[1]
    switching = np.array([[p[2], 1 - p[2]], [1 - p[2], p[2]]])
    imm = IMMEstimator(filters, [0.5, 0.5], switching)
    for z in READINGS:
        imm.predict()
        imm.update(z)
    return (imm.x[0, 0] - TRUTH[-1]) ** 2
