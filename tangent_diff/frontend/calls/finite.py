"""SciPy's `check_finite`, for the functions whose rules leave the work to NumPy, which does not check."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.nodes import type_of
from ...ir.primitive import Primitive
from ...ir.types import Numeric
from ...rules.signatures import library_signature
from ..context import Context
from ..flow.control import branch, truth

# Dead code elimination keeps it because it may fail. A custom rule drops that mark, so a NaN cotangent passes.
_require_finite = Primitive("require_finite", lambda x: None, lambda py, x: py.np.asarray_chkfinite(x))


def check_arguments(cx: Context, callee: Any, count: int, args: tuple, kwargs: dict) -> None:
    if cx.stack and cx.frame.internal:  # a rule's own call may be given a cotangent
        return
    names = library_signature(callee)[0]
    given = dict(zip(names, args, strict=False)) | kwargs

    def check() -> None:
        for name in names[:count]:
            value = given.get(name)
            for part in value if type(value) is tuple else () if value is None else (value,):
                array = cx.call(np.asarray, part)
                if isinstance(found := type_of(array), Numeric) and found.inexact:
                    cx.emit(_require_finite, array)

    branch(cx, truth(cx, given.get("check_finite", True)), check, lambda: None)
