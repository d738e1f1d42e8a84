"""The helpers that emitted code imports. Nothing here depends on the rest of the package."""

from .arrays import (
    add_into,
    assign_in_order,
    detach,
    last_writes,
    real_scalar,
    require_separate,
    shares_memory,
    stretch,
    unbroadcast,
    write_back,
    zero_unless,
    zero_where,
    zeros_if_bound,
)
from .dynamic import backward, forward
from .hooks import call_untouched, check_shape, fork, recomputed, require_current
from .iterators import Generator, as_sequence, has_item, indexable
from .linalg import cofactor_slope, cofactors, real_root
from .objects import (
    any_changed,
    apply,
    attempt,
    call_method,
    check_length,
    copy_back,
    instance,
    make_function,
    make_partial,
    manage,
    ranking,
)
from .recurrences import fold_back
from .shadows import Shadows, slot_key
from .special import bessel_i, polygamma

__all__ = [
    "Generator",
    "Shadows",
    "add_into",
    "any_changed",
    "apply",
    "as_sequence",
    "assign_in_order",
    "attempt",
    "backward",
    "bessel_i",
    "call_method",
    "call_untouched",
    "check_length",
    "check_shape",
    "cofactor_slope",
    "cofactors",
    "copy_back",
    "detach",
    "fold_back",
    "fork",
    "forward",
    "has_item",
    "indexable",
    "instance",
    "last_writes",
    "make_function",
    "make_partial",
    "manage",
    "polygamma",
    "ranking",
    "real_root",
    "real_scalar",
    "recomputed",
    "require_current",
    "require_separate",
    "shares_memory",
    "slot_key",
    "stretch",
    "unbroadcast",
    "write_back",
    "zero_unless",
    "zero_where",
    "zeros_if_bound",
]
