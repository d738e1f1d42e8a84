"""Photovoltaic yield: orientation, and the fitting of module models."""

import numpy as np
import pandas as pd
import pvlib
from point import at

TIMES = pd.date_range("2021-06-21 08:00", periods=9, freq="h", tz="Etc/GMT+7")
SITE = pvlib.location.Location(35.05, -106.54, altitude=1600)
SUN = SITE.get_solarposition(TIMES)
SKY = SITE.get_clearsky(TIMES, model="simplified_solis")
ZENITH, AZIMUTH = SUN["apparent_zenith"].to_numpy(), SUN["azimuth"].to_numpy()
DNI, GHI, DHI = (SKY[name].to_numpy() for name in ("dni", "ghi", "dhi"))
AIR, WIND = np.linspace(18, 31, 9), np.linspace(1, 4, 9)


@at(28.0, 172.0)
def plane_of_array(p):
    poa = pvlib.irradiance.get_total_irradiance(p[0], p[1], ZENITH, AZIMUTH, DNI, GHI, DHI)
    return poa["poa_global"].sum()


@at(28.0, 172.0)
def plane_of_array_from_series(p):
    poa = pvlib.irradiance.get_total_irradiance(
        p[0], p[1], SUN["apparent_zenith"], SUN["azimuth"], SKY["dni"], SKY["ghi"], SKY["dhi"]
    )
    return poa["poa_global"].sum()


@at(28.0, 172.0)
def perez_diffuse(p):
    airmass = pvlib.atmosphere.get_relative_airmass(ZENITH)
    return np.sum(pvlib.irradiance.perez(p[0], p[1], DHI, DNI, 1361.0, ZENITH, AZIMUTH, airmass))


@at(-3.47, -0.0594, 3.0)
def cell_temperature(p):
    modelled = pvlib.temperature.sapm_cell(GHI, AIR, WIND, p[0], p[1], p[2])
    return np.mean((modelled - (AIR + 0.03 * GHI)) ** 2)


@at(5000.0, -0.004, 4300.0)
def pvwatts_energy(p):
    cell = pvlib.temperature.faiman(GHI, AIR, WIND)
    dc = pvlib.pvsystem.pvwatts_dc(GHI, cell, p[0], p[1])
    return np.sum(pvlib.inverter.pvwatts(dc, p[2]))


@at(1.526, 4.0, 0.002)
def incidence_losses(p):
    angle = pvlib.irradiance.aoi(30.0, 180.0, ZENITH, AZIMUTH)
    return np.sum(DNI * pvlib.iam.physical(angle, n=p[0], K=p[1], L=p[2]))


@at(2.6, 5.1, 8e-10, 380.0, 1.06)
def diode_curve(p):
    parameters = pvlib.pvsystem.calcparams_desoto(800.0, 45.0, 0.0045, p[0], p[1], p[2], p[3], p[4])
    voltage = np.linspace(0, 50, 12)
    current = pvlib.pvsystem.i_from_v(voltage, *parameters)
    return np.sum(voltage * current)


@at(8.0, 175.0, 0.55)
def tracker_gain(p):
    tracker = pvlib.tracking.singleaxis(ZENITH, AZIMUTH, axis_tilt=p[0], axis_azimuth=p[1], max_angle=60, gcr=p[2])
    return np.sum(DNI * np.cos(np.radians(tracker["aoi"])))


@at(3.1, 1600.0)
def clear_sky_turbidity(p):
    relative = pvlib.atmosphere.get_relative_airmass(ZENITH)
    airmass = pvlib.atmosphere.get_absolute_airmass(relative, pvlib.atmosphere.alt2pres(p[1]))
    sky = pvlib.clearsky.ineichen(ZENITH, airmass, p[0], altitude=p[1])
    return np.mean((sky["ghi"] - GHI) ** 2)


@at(28.0, 172.0)
def system_irradiance(p):
    system = pvlib.pvsystem.PVSystem(surface_tilt=p[0], surface_azimuth=p[1])
    poa = system.get_irradiance(ZENITH, AZIMUTH, DNI, GHI, DHI, dni_extra=1361.0)
    return np.sum(poa["poa_global"])
