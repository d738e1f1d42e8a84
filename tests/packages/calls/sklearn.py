"""Kernels, fitted estimators by their inputs, and closed-form fits by their settings."""

import numpy as np
from point import at
from sklearn.decomposition import PCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import mean_squared_error
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

RNG = np.random.default_rng(0)
X, HELD_OUT = RNG.normal(size=(20, 3)), RNG.normal(size=(6, 3))
Y, HELD_OUT_Y = (np.sin(rows[:, 0]) + 0.5 * rows[:, 1] for rows in (X, HELD_OUT))
PROCESS = GaussianProcessRegressor(Matern(1.3, nu=2.5), alpha=1e-2, optimizer=None).fit(X, Y)
CLASSIFIER = LogisticRegression().fit(X, Y > 0)
PROJECTION = make_pipeline(StandardScaler(), PCA(2)).fit(X)
MIXTURE = GaussianMixture(2, random_state=0).fit(X)
NETWORK = MLPRegressor(hidden_layer_sizes=(8,), activation="tanh", max_iter=30, random_state=0).fit(X, Y)


@at(1.5, 0.8, 0.1)
def kernel_likelihood(p):
    kernel = ConstantKernel(p[0]) * RBF(p[1]) + WhiteKernel(p[2])
    K = kernel(X)
    return 0.5 * Y @ np.linalg.solve(K, Y) + 0.5 * np.linalg.slogdet(K)[1]


@at(0.4)
def marginal_likelihood(theta):
    return PROCESS.log_marginal_likelihood(theta)


@at(0.3, -0.6, 0.9)
def upper_confidence_bound(x):
    mean, std = PROCESS.predict(x.reshape(1, -1), return_std=True)
    return mean[0] + 2 * std[0]


@at(HELD_OUT[:3])
def maximum_mean_discrepancy(points):
    return rbf_kernel(points, gamma=0.5).mean() - 2 * rbf_kernel(points, X, gamma=0.5).mean()


@at(0.3, -0.6, 0.9)
def class_probability(x):
    return CLASSIFIER.predict_proba(x[None])[0, 1]


@at(HELD_OUT[:3])
def pipeline_transform(points):
    return np.sum(PROJECTION.transform(points) ** 2)


@at(HELD_OUT[:3])
def mixture_score(points):
    return MIXTURE.score(points)


@at(0.3, -0.6, 0.9)
def network_saliency(x):
    return NETWORK.predict([x])[0]


@at(0.7)
def ridge_penalty(p):
    model = Ridge(alpha=p[0]).fit(X, Y)
    return mean_squared_error(HELD_OUT_Y, model.predict(HELD_OUT))


@at(0.1, 0.4)
def kernel_ridge_settings(p):
    return KernelRidge(alpha=p[0], kernel="rbf", gamma=p[1]).fit(X, Y).score(HELD_OUT, HELD_OUT_Y)
