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
    zeros_if_bound,
)
from .dynamic import backward, forward
from .objects import (
    any_changed,
    apply,
    as_sequence,
    call_method,
    check_length,
    copy_back,
    has_item,
    indexable,
    instance,
    make_function,
    ranking,
)
from .shadows import Shadows, slot_key

__all__ = [
    "Shadows",
    "add_into",
    "any_changed",
    "apply",
    "as_sequence",
    "assign_in_order",
    "backward",
    "call_method",
    "check_length",
    "copy_back",
    "detach",
    "forward",
    "has_item",
    "indexable",
    "instance",
    "last_writes",
    "make_function",
    "ranking",
    "real_scalar",
    "require_separate",
    "shares_memory",
    "slot_key",
    "stretch",
    "unbroadcast",
    "write_back",
    "zeros_if_bound",
]
