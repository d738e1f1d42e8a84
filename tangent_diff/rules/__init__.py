"""The rule table: one record for each function that the compiler knows."""

from ..runtime.roles import Role

_ROLE = Role.INLINED | Role.PLAIN_CALLS | Role.RULE
