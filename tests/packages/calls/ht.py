"""Heat exchangers, convection and insulation."""

import ht
from point import at


@at(5.2, 1.45, 3000.0)
def exchanger_duty(p):
    rating = ht.effectiveness_NTU_method(
        mh=p[0], mc=p[1], Cph=1860.0, Cpc=1900.0, subtype="counterflow", Thi=130.0, Tci=15.0, UA=p[2]
    )
    return rating["Q"]


@at(130.0, 105.0, 15.0, 85.0)
def corrected_temperature_difference(T):
    return ht.LMTD(*T) * ht.F_LMTD_Fakheri(Thi=T[0], Tho=T[1], Tci=T[2], Tco=T[3], shells=1)


@at(5e4, 4.3)
def convection_in_a_pipe(p):
    return ht.Nu_conv_internal(Re=p[0], Pr=p[1], eD=1e-4)


@at(0.006, 0.05)
def insulated_pipe(thicknesses):
    wall = ht.cylindrical_heat_transfer(Ti=453.15, To=301.15, hi=1e3, ho=22.7, Di=0.078, ts=thicknesses, ks=[56, 0.06])
    return wall["Q"]


@at(0.057, 3.8e-4, 58.0)
def fin_efficiency(p):
    return ht.fin_efficiency_Kern_Kraus(Do=0.0254, D_fin=p[0], t_fin=p[1], k_fin=200.0, h=p[2])


@at(4.9, 0.059)
def nucleate_boiling(p):
    return ht.h_nucleic(Te=p[0], sigma=p[1], rhol=957.9, rhog=0.596, mul=2.8e-4, kl=0.68, Cpl=4217.0, Hvap=2.257e6)
