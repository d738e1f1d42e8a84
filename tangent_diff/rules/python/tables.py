"""Arrays of objects. The arrays that they hold keep their derivatives, which are found by address."""

import copy
from typing import Any

from ...runtime import call_method
from ..core.objects import at_run_time


def deep_copy(table: Any) -> Any:
    made, copies = at_run_time(call_method, table, "flatten"), {}  # type: ignore[var-annotated]
    for k in range(len(made)):
        item = made[k]
        if id(item) not in copies:
            copies[id(item)] = copy.deepcopy(item)
        made[k] = copies[id(item)]
    return made.reshape(at_run_time(getattr, table, "shape"))
