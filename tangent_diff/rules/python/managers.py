"""Context managers, written as generators whose `yield` is the body of the `with`."""

import types
from typing import Any

from ...ir.types import Object
from ...runtime.errors import DifferentiationError
from ..core.objects import observed

_TRACEBACK = Object(types.TracebackType)


def managing(manager: Any) -> Any:
    value = manager.__enter__()
    try:
        yield value
    except BaseException as error:
        try:
            swallows = manager.__exit__(type(error), error, observed(_TRACEBACK, getattr, error, "__traceback__"))
        finally:
            if isinstance(error, DifferentiationError):  # a manager may neither swallow nor replace a refusal
                raise error
        if not swallows:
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
