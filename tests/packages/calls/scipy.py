"""Functions that SciPy writes in Python."""

import numpy as np
from point import at
from scipy import constants, integrate, interpolate, optimize, signal, spatial, stats

T = np.linspace(0, 1, 21)
DATA = np.sin(5 * T) + np.random.default_rng(0).normal(scale=0.2, size=21)
SHAPE = np.array([[0.1, 0.2], [1.1, 0.3], [0.9, 1.4], [-0.2, 0.8]])


@at(1.3, 0.7, 0.8, 1.9)
def rosenbrock(x):
    return optimize.rosen(x)


@at(0.8, 2.0)
def gaussian_quadrature(p):
    return integrate.fixed_quad(lambda t: np.exp(-p[0] * t**2), 0.0, p[1], n=8)[0]


@at(0.3)
def butterworth_cutoff(p):
    b, a = signal.butter(3, p[0])
    return np.mean((signal.lfilter(b, a, DATA) - np.sin(5 * T)) ** 2)


@at(0.2, 0.5, 0.3, -0.4)
def frequency_response(p):
    _, h = signal.freqz(p[:3], [1.0, p[3]], worN=16)
    return np.sum((np.abs(h) - np.linspace(1, 0, 16)) ** 2)


@at(4.5, 0.2)
def savitzky_golay(p):
    return np.sum(signal.savgol_filter(DATA * np.sin(p[0] * T + p[1]), 7, 2) ** 2)


@at(4.5, 0.2)
def power_spectrum(p):
    _, power = signal.welch(DATA - np.sin(p[0] * T + p[1]), nperseg=8)
    return np.sum(np.log(power))


@at(4.5, 0.2)
def correlation(p):
    return stats.pearsonr(np.sin(p[0] * T + p[1]), DATA).statistic


@at(1.4)
def regression_line(p):
    fit = stats.linregress(T ** p[0], DATA)
    return fit.slope + fit.rvalue**2


@at(0.4, 0.1)
def kernel_density(p):
    return np.sum(stats.gaussian_kde(DATA, bw_method=p[0]).logpdf(T + p[1]))


@at(4.5, 0.2)
def t_test(p):
    return stats.ttest_ind(np.sin(p[0] * T + p[1]), DATA, equal_var=False).pvalue


@at(0.1, 0.9, 0.5, -0.6, -1.0)
def monotone_interpolation(values):
    return np.mean((interpolate.PchipInterpolator(np.linspace(0, 1, 5), values)(T) - DATA) ** 2)


@at(SHAPE[::-1] ** 2 + 0.3)
def procrustes_disparity(points):
    return spatial.procrustes(SHAPE, points)[2]


@at(68.0, 550.0)
def thermal_occupation(p):
    kelvin = constants.convert_temperature(p[0], "Fahrenheit", "Kelvin")
    return constants.h * constants.lambda2nu(p[1] * constants.nano) / (constants.k * kelvin)
