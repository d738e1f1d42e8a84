"""Fitting models of lines, images and distances."""

import astropy.units as u
import numpy as np
from astropy.cosmology import FlatLambdaCDM, w0waCDM
from astropy.modeling import models
from astropy.stats import biweight_location
from point import at

X = np.linspace(-3, 3, 15)
LINE = 2 * np.exp(-(X**2)) + 0.3 + 0.05 * np.sin(7 * X)
ROWS, COLUMNS = np.mgrid[:6, :6]
IMAGE = 3 / (1 + 0.4 * ((COLUMNS - 2.4) ** 2 + (ROWS - 2.7) ** 2))
REDSHIFTS = np.array([0.1, 0.3, 0.6, 1.0])


@at(1.8, 0.2, 0.8)
def gaussian_line(p):
    return np.sum((models.Gaussian1D(amplitude=p[0], mean=p[1], stddev=p[2])(X) - LINE) ** 2)


@at(1.8, 0.2, 1.4, 0.05, 0.25)
def line_on_a_continuum(p):
    model = models.Lorentz1D(p[0], p[1], p[2]) + models.Linear1D(p[3], p[4])
    return np.sum((model(X) - LINE) ** 2)


POLYNOMIAL = models.Chebyshev1D(3, domain=(-3, 3))


@at(0.8, 0.1, -0.7, 0.05)
def assigned_parameters(p):
    POLYNOMIAL.parameters = p
    return np.sum((POLYNOMIAL(X) - LINE) ** 2)


@at(2.8, 2.2, 2.9, 1.7, 1.2)
def moffat_evaluate(p):
    return np.sum((models.Moffat2D.evaluate(COLUMNS, ROWS, *p) - IMAGE) ** 2)


@at(1.0, 2.0, 1.5, 0.3, 0.4)
def sersic_galaxy(p):
    galaxy = models.Sersic2D(amplitude=p[0], r_eff=p[1], n=p[2], x_0=2.4, y_0=2.7, ellip=p[3], theta=p[4])
    return np.sum((galaxy(COLUMNS, ROWS) - IMAGE) ** 2)


@at(0.2, 1.9, 0.5, 0.9)
def voigt_line(p):
    return np.sum((models.Voigt1D(x_0=p[0], amplitude_L=p[1], fwhm_L=p[2], fwhm_G=p[3])(X) - LINE) ** 2)


@at(5800.0)
def black_body_colour(p):
    flux = models.BlackBody(temperature=p[0] * u.K)([440.0, 550.0] * u.nm)
    return -2.5 * np.log10((flux[0] / flux[1]).value)


@at(70.0, 0.3)
def supernova_distances(p):
    moduli = FlatLambdaCDM(H0=p[0], Om0=p[1]).distmod(REDSHIFTS).value
    return np.sum((moduli - [38.4, 41.0, 42.8, 44.0]) ** 2)


@at(0.3, 0.68, -0.9, 0.2)
def expansion_rate(p):
    return np.sum(w0waCDM(H0=70, Om0=p[0], Ode0=p[1], w0=p[2], wa=p[3]).efunc(REDSHIFTS))


@at(1.8, 0.8)
def robust_residual(p):
    return biweight_location(LINE - p[0] * np.exp(-((X / p[1]) ** 2)))
