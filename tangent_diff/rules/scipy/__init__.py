"""SciPy. Each module or folder is named after the part that it serves, and loads with it."""

from ...runtime.roles import Role

_ROLE = Role.STAND_INS
