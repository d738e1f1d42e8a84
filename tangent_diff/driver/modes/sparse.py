"""Expands a sparse Jacobian or Hessian into IR."""

from __future__ import annotations

from typing import Any

from ...frontend.context import Context
from ...frontend.values import Derived


def sparse_derivative(cx: Context, derived: Derived, args: tuple, kwargs: dict) -> Any:
    cx.unsupported("a sparse matrix of derivatives", "Leave sparse=True out.")
