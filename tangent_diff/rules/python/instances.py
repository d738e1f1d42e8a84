"""Objects that exist only at run time: arrays of objects, and instances that intercept their attributes."""

import copy
from typing import Any

from ...runtime import call_method
from ..core.objects import at_run_time


def copy_of_table(table: Any) -> Any:
    """`copy.deepcopy` of an array of objects. The arrays in it find their derivatives by address."""
    made, copies = at_run_time(call_method, table, "flatten"), {}  # type: ignore[var-annotated]
    for k in range(len(made)):
        item = made[k]
        if id(item) not in copies:
            copies[id(item)] = copy.deepcopy(item)
        made[k] = copies[id(item)]
    return made.reshape(at_run_time(getattr, table, "shape"))


def inherited(instance: Any, name: str) -> Any:
    """What the instance's class gives for this name. The front end carries it out."""
    raise NotImplementedError


def own_or_inherited(instance: Any, attributes: Any, name: str) -> Any:
    return attributes[name] if name in attributes else inherited(instance, name)


def intercepted(instance: Any, name: str) -> Any:
    """`getattr` for a class that has both hooks."""
    try:
        return inherited(instance, "__getattribute__")(name)
    except AttributeError:
        return inherited(instance, "__getattr__")(name)
