"""Objects of `numpy.polynomial` that hold differentiated arrays."""

from __future__ import annotations

from typing import Any


def series(cls: type, coef: Any, domain: Any, window: Any) -> Any:
    """`cls(coef, domain, window)`, holding these arrays rather than copies, so that their cotangents are shared."""
    made = cls(coef, domain, window)
    made.coef, made.domain, made.window = coef, domain, window
    return made
