"""Energies and geometry of atoms, by their positions and by a potential's parameters."""

import numpy as np
from ase import Atoms
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.calculators.morse import MorsePotential
from ase.calculators.tip3p import TIP3P
from ase.eos import birchmurnaghan
from ase.thermochemistry import HarmonicThermo
from point import at

CLUSTER = np.array([[0.1, 0.2, -0.1], [1.2, 0.1, 0.15], [0.5, 1.1, 0.1], [0.6, 0.45, 0.95]])
DIMER = np.array(
    [[0.1, 0.1, 0.2], [0.9, 0.6, 0.1], [-0.6, 0.7, 0.3], [0.3, -2.7, 0.4], [0.2, -1.8, 0.3], [1.1, -3, 0.9]]
)
VOLUMES = np.linspace(10, 13, 7)
ENERGIES = 0.04 * (VOLUMES - 11.6) ** 2 - 3.5


@at(CLUSTER)
def lennard_jones_energy(positions):
    atoms = Atoms("Ar4", positions=positions)
    atoms.calc = LennardJones()
    return atoms.get_potential_energy()


@at(0.9, 1.05)
def lennard_jones_force_matching(p):
    atoms = Atoms("Ar4", positions=CLUSTER)
    atoms.calc = LennardJones(epsilon=p[0], sigma=p[1], rc=4.0)
    return np.sum((atoms.get_forces() - 0.1) ** 2)


@at(CLUSTER)
def morse_energy(positions):
    atoms = Atoms("H4", positions=positions, calculator=MorsePotential())
    return atoms.get_potential_energy()


COPPER = Atoms("Cu4", positions=2.3 * CLUSTER, calculator=EMT())


@at(2.3 * CLUSTER)
def emt_cluster(positions):
    COPPER.set_positions(positions)
    return COPPER.get_potential_energy()


@at(3.7)
def emt_lattice_constant(p):
    crystal = bulk("Cu", "fcc", a=p[0])
    crystal.calc = EMT()
    return crystal.get_potential_energy()


@at(DIMER)
def water_dimer(positions):
    atoms = Atoms("OH2OH2", positions=positions)
    atoms.calc = TIP3P()
    return atoms.get_potential_energy()


ETHANOL = molecule("CH3CH2OH")


@at(ETHANOL.positions + np.random.default_rng(0).normal(scale=0.05, size=(9, 3)))
def restraints(positions):
    atoms = ETHANOL.copy()
    atoms.positions = positions
    bond = (atoms.get_distance(0, 1) - 1.5) ** 2
    angle = np.radians(atoms.get_angle(0, 1, 2) - 109.5) ** 2
    return bond + angle + np.cos(3 * np.radians(atoms.get_dihedral(0, 1, 2, 3)))


@at(CLUSTER)
def moments_of_inertia(positions):
    moments = Atoms("CNOH", positions=positions).get_moments_of_inertia()
    return moments[2] / moments[0]


@at(-3.4, 0.9, 4.2, 11.5)
def equation_of_state(p):
    return np.sum((birchmurnaghan(VOLUMES, *p) - ENERGIES) ** 2)


@at(0.02, 0.05, 0.21)
def harmonic_free_energy(energies):
    return HarmonicThermo(energies, potentialenergy=-1.0).get_helmholtz_energy(300.0, verbose=False)
