"""How the compiler treats this package's own functions. A module or package declares that as its `_ROLE`."""

import enum
import functools
import sys


class Role(enum.Flag):
    INLINED = enum.auto()  # its functions are inlined without a guard, and their lines are not shown
    HELPER = enum.auto()  # overrides INLINED: its functions run as written
    PLAIN_CALLS = enum.auto()  # its calls of libraries ignore the user's custom rules
    RULE = enum.auto()  # a call that does not fit its parameters is declined
    KEEPS_NAMES = enum.auto()  # its variables name the emitted ones
    STAND_INS = enum.auto()  # it sees stand-ins, where other code sees the library's own objects


@functools.cache
def role_of(module: str) -> Role:
    """What a module and the packages around it declare."""
    own = getattr(sys.modules.get(module), "__dict__", {}).get("_ROLE")
    outer = role_of(module.rpartition(".")[0]) if "." in module else Role(0)
    return outer | own if isinstance(own, Role) else outer
