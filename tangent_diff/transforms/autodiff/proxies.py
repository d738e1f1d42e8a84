"""While a function is reversed, a value that has a proxy stands as a copy of it, and so takes its derivative."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

from ...ir.nodes import Function, Var
from ...rules.core import arithmetic
from .. import pipeline
from ..rewriter import Rewriter
from .careful import Care
from .spectral.series import spectral_proxies


@contextlib.contextmanager
def proxies(
    function: Function, seeds: Collection[Var], care: Care | None, device: bool, reverse: Callable[..., Any]
) -> Iterator[None]:
    stages = [pipeline.Stage.PROXIES, *([pipeline.Stage.CAREFUL] if care else [])]
    found = pipeline.run(Rewriter(function, separate=seeds), *stages)
    chosen = {op: proxy for each in found.values() for op, proxy in (each or {}).items()}
    chosen |= spectral_proxies(function, seeds, care, device, reverse) if care else {}
    originals = {op: (op.primitive, op.args) for op in chosen}
    for op, proxy in chosen.items():
        op.primitive, op.args = arithmetic.snapshot, (proxy,)
    yield
    for op, original in originals.items():
        op.primitive, op.args = original
