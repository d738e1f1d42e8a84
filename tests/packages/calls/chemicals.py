"""Properties of substances, by state and by fitted coefficients."""

import chemicals
import numpy as np
from point import at

TEMPERATURES = [300.0, 320.0, 340.0, 360.0]
PRESSURES = [3537.0, 10546.0, 27188.0, 62194.0]


@at(10.1, 1690.0, -43.0)
def antoine_fit(p):
    return sum(np.log(chemicals.Antoine(T, *p) / P) ** 2 for T, P in zip(TEMPERATURES, PRESSURES, strict=True))


@at(400.0, 507.6, 3.025e6, 0.301)
def vapour_pressure(p):
    return chemicals.Ambrose_Walton(p[0], Tc=p[1], Pc=p[2], omega=p[3])


@at(330.0, 2e6)
def density_of_water(p):
    return chemicals.iapws97_rho(p[0], p[1])


@at(330.0, 986.0)
def viscosity_of_water(p):
    return chemicals.mu_IAPWS(p[0], p[1])


@at(1.7, 0.75, 0.5)
def flash(ratios):
    vapour, liquid, _ = chemicals.flash_inner_loop([0.5, 0.3, 0.2], list(ratios))
    return vapour + liquid[0]


@at(0.2, 0.5)
def mixture_viscosity(y):
    return 1e6 * chemicals.Wilke([y[0], y[1], 1 - y[0] - y[1]], [1.34e-5, 9.5e-6, 1.8e-5], [64.06, 46.07, 28.0])
