"""Likelihoods, regressions and time series."""

import numpy as np
import statsmodels.api as sm
from point import at
from statsmodels.tsa.arima_process import arma_acovf

RNG = np.random.default_rng(0)
X = sm.add_constant(RNG.normal(size=(30, 2)))
Y = X @ [0.3, 0.8, -0.5] + RNG.normal(scale=0.6, size=30)
LOGIT = sm.Logit((Y > 0).astype(float), X)
POISSON = sm.GLM(RNG.poisson(np.exp(0.5 * Y)), X, family=sm.families.Poisson())


@at(0.2, 0.9, -0.4)
def logit_likelihood(beta):
    return LOGIT.loglike(beta)


@at(0.2, 0.5, -0.3)
def poisson_likelihood(beta):
    return POISSON.loglike(beta)


@at(0.3, -0.2)
def variance_model(p):
    return sm.WLS(Y, X, weights=np.exp(X[:, 1:] @ p)).fit().llf


@at(0.7, -0.4)
def robust_loss(beta):
    return np.sum(sm.robust.norms.HuberT(t=0.8).rho(Y - X[:, 1:] @ beta))


@at(0.7, -0.4)
def residual_autocorrelation(beta):
    return np.sum(sm.tsa.acf(Y - X[:, 1:] @ beta, nlags=4)[1:] ** 2)


@at(0.6, 0.3, 1.2)
def arma_moments(p):
    return np.sum((arma_acovf([1, -p[0]], [1, p[1]], nobs=4, sigma2=p[2]) - [2.0, 1.4, 0.9, 0.5]) ** 2)
