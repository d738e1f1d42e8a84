"""The gaps between eigenvalues or singular values, by which the derivatives of their vectors divide."""

from typing import Any

import numpy as np

from .... import runtime
from ....ir.nodes import numeric_type
from ....ir.primitive import Complex, Effect, Primitive
from ....ir.types import Numeric
from ...table import Body, case, composite, general


def runtime_call(function: Body) -> Body:
    return lambda py, *operands: getattr(py.runtime, function.__name__)(*operands)


def pairs_type(values: Any, dtype: Any = None) -> Numeric:
    found = numeric_type(values)
    return found.shaped((*found.shape, found.shape[-1]), dtype)


# Refuses if a pair of values is both tied and used. Only a careful pass knows which are used.
require_distinct = Primitive(
    "require_distinct", lambda *operands: None, runtime_call(runtime.require_distinct), effect=Effect.OBSERVE
)


def _reaches_gaps(flags: Any, values: Any, order: int) -> Any:
    require_distinct(values, flags, order + 1)
    return True


def _slope_of_gaps(d: Any, out: Any, values: Any, order: int) -> Any:
    scaled = d * reciprocal_gaps(values, order + 1) ** 2
    return scaled.sum(-1) - scaled.sum(-2)


def _gaps_by(function: Body) -> Primitive:
    def spell(py: Any, values: Any, order: int) -> Any:
        return runtime_call(function)(py, values, *[order] * (order > 1))

    options = {"static": (1,), "reaches": _reaches_gaps, "on_complex": Complex.HOLOMORPHIC, "hint": "inverse_gaps"}
    primitive = general(lambda values, order: pairs_type(values), spell, **options)(_slope_of_gaps)

    @composite(function, samples=[case(lambda x: function(x + np.array([0.0, 5.0, 10.0])), (2, 3))])
    def call(values: Any, order: int = 1) -> Any:
        return primitive(values, order)

    return primitive


# `order` is that of the derivative which divides by them: a higher one needs them wider.
reciprocal_gaps, wide_gaps = _gaps_by(runtime.reciprocal_gaps), _gaps_by(runtime.reciprocal_wide_gaps)
reciprocal_gaps.careful_form = wide_gaps
