"""Derivatives through solvers: SciPy's, and the user's own through `implicit`.

A solver's callback is traced into a function whose captured values are explicit operands (`callbacks`). SciPy computes
the value. A deferred rule (`deferred`) then gives that value its derivative, in plain Python and in terms of the
result, with the same solvers. So one rule serves every order and both modes.
"""

from ..rules.optional import load_with
from ..runtime.roles import Role

_ROLE = Role.INLINED | Role.PLAIN_CALLS | Role.KEEPS_NAMES | Role.STAND_INS

for _library, _modules in {
    "scipy.optimize": "roots minima",
    "scipy.integrate": "integrals odes",
    "scipy.sparse.linalg": "linear",
}.items():
    for _module in _modules.split():
        load_with(_library, f"{__name__}.{_module}")
