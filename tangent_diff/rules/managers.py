"""Context managers, written as generators whose `yield` is the body of the `with`."""

import types
from typing import Any

from ..ir.types import Object
from .objects import observed

_TRACEBACK = Object(types.TracebackType)


def managing(manager: Any) -> Any:
    value = manager.__enter__()
    try:
        yield value
    except BaseException as error:
        if not manager.__exit__(type(error), error, observed(_TRACEBACK, getattr, error, "__traceback__")):
            raise
    else:
        manager.__exit__(None, None, None)


def suppressing(*classes: Any) -> Any:
    try:
        yield
    except classes:
        pass


def giving(enter_result: Any = None) -> Any:
    yield enter_result
