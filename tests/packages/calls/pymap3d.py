"""Positioning on the ellipsoid."""

import numpy as np
import pymap3d as pm
from point import at
from pymap3d.los import lookAtSpheroid
from pymap3d.vincenty import vdist

SATELLITES = np.array([[15.6, 7.5, 20.1], [18.8, 2.8, 18.6], [17.6, 14.6, 13.5], [19.2, 0.6, 18.4]]) * 1e6


@at(48.1, 11.6, 520.0)
def pseudoranges(p):
    receiver = np.array(pm.geodetic2ecef(p[0], p[1], p[2]))
    return np.sum((np.linalg.norm(SATELLITES - receiver, axis=1) / 1e6 - 20.5) ** 2)


@at(4.18e6, 0.86e6, 4.73e6)
def latitude_and_height(xyz):
    latitude, _, height = pm.ecef2geodetic(*xyz)
    return latitude + height / 1e5


@at(48.1, 11.6, 520.0)
def elevation_of_satellites(p):
    _, elevation, _ = pm.ecef2aer(SATELLITES[:, 0], SATELLITES[:, 1], SATELLITES[:, 2], p[0], p[1], p[2])
    return np.mean(elevation)


@at(33.0, 12.0, 9e4)
def radar_fix(p):
    latitude, longitude, _ = pm.aer2geodetic(p[0], p[1], p[2], 42.0, -82.0, 200.0)
    return (latitude - 42.5) ** 2 + (longitude + 81.5) ** 2


@at(48.1, 11.6)
def geodesic_distance(p):
    return vdist(p[0], p[1], 40.7, -74.0)[0]


@at(35.0, 20.0, 7e5)
def line_of_sight(p):
    return lookAtSpheroid(42.0, -82.0, p[2], p[0], p[1])[2]
