"""Pipes, valves, beds and the atmosphere."""

import fluids
from point import at


@at(1e5, 1e-4)
def friction_factor(p):
    return fluids.friction_factor(Re=p[0], eD=p[1])


@at(0.08, 2.5)
def pipe_with_fittings(p):
    diameter, speed = p
    Re = fluids.Reynolds(V=speed, D=diameter, rho=998.0, mu=1e-3)
    fd = fluids.friction_factor(Re, eD=5e-5 / diameter)
    K = fluids.K_from_f(fd=fd, L=30.0, D=diameter) + fluids.entrance_sharp() + fluids.exit_normal()
    K += fluids.bend_rounded(Di=diameter, angle=90.0, fd=fd, bend_diameters=4.0)
    return fluids.dP_from_K(K, rho=998.0, V=speed)


@at(0.6, 0.1, 0.05)
def two_phase_drop(p):
    return fluids.two_phase_dP(m=p[0], x=p[1], rhol=915.0, rhog=2.67, mul=1.8e-4, mug=1.4e-5, sigma=0.0487, D=p[2])


@at(8e-4, 0.4, 1e-3)
def packed_bed(p):
    return fluids.dP_packed_bed(dp=p[0], voidage=p[1], vs=p[2], rho=1e3, mu=1e-3, L=2.0)


@at(8200.0, 230.0)
def drag_at_altitude(p):
    air = fluids.ATMOSPHERE_1976(p[0])
    return 0.5 * air.rho * p[1] ** 2 * (0.02 + 0.01 * (p[1] / air.v_sonic) ** 4)


@at(1.2, 4.0, 0.45)
def tank_volume(p):
    tank = fluids.TANK(D=p[0], L=p[1], horizontal=True, sideA="ellipsoidal", sideB="ellipsoidal")
    return tank.V_from_h(p[2]) / tank.A
