"""Colour conversions, differences, appearance and spectra."""

import colour
import numpy as np
from point import at

TARGET = np.array([52.0, 30.0, 18.0])
PATCHES = np.random.default_rng(0).uniform(0.1, 0.9, size=(8, 3))
SHAPE = colour.SpectralShape(400, 700, 10)
OBSERVER = colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"].copy().align(SHAPE)
DAYLIGHT = colour.SDS_ILLUMINANTS["D65"].copy().align(SHAPE)


@at(0.7, 0.3, 0.25)
def srgb_to_lab(rgb):
    return np.sum((colour.XYZ_to_Lab(colour.sRGB_to_XYZ(rgb)) - TARGET) ** 2)


@at(48.0, 35.0, 11.0)
def colour_difference(lab):
    return colour.delta_E(lab, TARGET, method="CIE 2000")


@at(0.21, 0.12, 0.05)
def oklab_chroma(xyz):
    lab = colour.XYZ_to_Oklab(xyz)
    return np.hypot(lab[1], lab[2])


@at(19.0, 22.0, 15.0)
def appearance(xyz):
    seen = colour.XYZ_to_CIECAM02(xyz, [95.05, 100.0, 108.88], 318.31, 20.0)
    return seen.J + seen.C


@at(1.09, 1.0, 0.36)
def white_balance(white):
    adapted = colour.chromatic_adaptation(PATCHES, white, np.array([0.95, 1.0, 1.09]))
    return np.mean((adapted - PATCHES[::-1]) ** 2)


@at(np.eye(3) + 0.05 * PATCHES[:3])
def camera_matrix(matrix):
    predicted = colour.XYZ_to_Lab(colour.algebra.vecmul(matrix, PATCHES))
    return np.mean(colour.delta_E(predicted, colour.XYZ_to_Lab(PATCHES), method="CIE 1976"))


@at(560.0, 45.0)
def reflectance_to_chromaticity(p):
    values = np.exp(-(((SHAPE.wavelengths - p[0]) / p[1]) ** 2))
    spectrum = colour.SpectralDistribution(values, SHAPE.wavelengths)
    xy = colour.XYZ_to_xy(colour.sd_to_XYZ(spectrum, OBSERVER, DAYLIGHT, method="Integration"))
    return np.sum((xy - [0.35, 0.5]) ** 2)


@at(0.34, 0.35)
def colour_temperature(xy):
    return colour.xy_to_CCT(xy, method="McCamy 1992")


@at(0.7, 0.3, 0.25)
def wide_gamut_saturation(rgb):
    wide = colour.RGB_to_RGB(rgb, "sRGB", "ITU-R BT.2020", apply_cctf_decoding=True, apply_cctf_encoding=True)
    return colour.RGB_to_HSV(wide)[1]
