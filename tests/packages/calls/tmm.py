"""Design of thin films."""

import numpy as np
import tmm
from point import at

INDICES = [1.0, 1.38, 2.1, 1.52]
ABSORBER = [1.0, 1.9, 3.6 + 0.3j, 1.5]


@at(95.0, 60.0)
def reflectance(d):
    return tmm.coh_tmm("s", INDICES, [np.inf, d[0], d[1], np.inf], 0, 550)["R"]


@at(95.0, 60.0)
def broadband_coating(d):
    thicknesses = [np.inf, *d, np.inf]
    return np.mean([tmm.coh_tmm("p", INDICES, thicknesses, 0.3, nm)["R"] for nm in np.linspace(400, 700, 7)])


@at(2.2, 0.15)
def transmittance_by_index(p):
    return tmm.coh_tmm("p", [1, p[0] + 1j * p[1], 1.5], [np.inf, 80, np.inf], 0.5, 600)["T"]


@at(0.76, 48.0)
def plasmon_resonance(p):
    return tmm.coh_tmm("p", [1.517, 0.18 + 3.4j, 1.0], [np.inf, p[1], np.inf], p[0], 633)["R"]


@at(95.0, 60.0, 0.6)
def unpolarised(p):
    return tmm.unpolarized_RT(INDICES, [np.inf, p[0], p[1], np.inf], p[2], 550)["R"]


@at(1.46, 105.0)
def ellipsometry(p):
    data = tmm.ellips([1, p[0], 3.87 + 0.02j], [np.inf, p[1], np.inf], np.radians(70), 633)
    return (data["psi"] - 0.7) ** 2 + (data["Delta"] - 1.4) ** 2


@at(70.0, 300.0)
def absorption_in_a_layer(d):
    data = tmm.coh_tmm("s", ABSORBER, [np.inf, d[0], d[1], np.inf], 0.2, 600)
    return tmm.absorp_in_each_layer(data)[2]


@at(70.0, 300.0)
def absorption_at_a_depth(d):
    thicknesses = [np.inf, d[0], d[1], np.inf]
    data = tmm.coh_tmm("p", ABSORBER, thicknesses, 0.2, 600)
    layer, depth = tmm.find_in_structure_with_inf(thicknesses, 150.0)
    return tmm.position_resolved(layer, depth, data)["absor"]


@at(100.0, 1.38)
def film_on_thick_glass(p):
    return tmm.inc_tmm("s", [1, p[1], 1.52, 1], [np.inf, p[0], 1e6, np.inf], ["i", "c", "i", "i"], 0.2, 500)["T"]
