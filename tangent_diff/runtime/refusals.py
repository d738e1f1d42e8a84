"""Run-time refusals, for values that break an assumption of the compiled code."""

from __future__ import annotations

from typing import Any

from .arrays import INEXACT, is_array, namespace
from .errors import DifferentiationError, running_chain
from .objects import entries


def refuse_complex_power() -> None:
    raise DifferentiationError(
        "a negative Python float is raised to a fractional power, which gives a complex number",
        running_chain(),
        "The code after it was compiled for a real one.",
        "Write complex(base) ** exponent if that is meant. Otherwise keep the base from being negative.",
    )


def refuse_wide_integer() -> None:
    raise DifferentiationError(
        "an array is made from an integer of more than 64 bits",
        running_chain(),
        "NumPy would give it another dtype than the one that the code after it was compiled for.",
        "Name the dtype, as in np.array(values, float).",
    )


def _agrees(held: Any, computed: Any) -> bool:
    if isinstance(computed, (list, tuple, dict)):
        return all(map(_agrees, entries(held).values(), entries(computed).values()))
    is_float = is_array(computed) or isinstance(computed, INEXACT)
    return not is_float or bool(namespace(computed).allclose(held, computed, 1e-6, 1e-12, True))


def require_cached(cached: Any, computed: Any, /, *args: Any, **kwargs: Any) -> None:
    """Refuse if a function's cache disagrees with its result as recomputed for the derivative."""
    if not _agrees(cached(*args, **kwargs), computed):
        raise DifferentiationError(
            f"the cache of {cached.__name__} holds another result than the function gives now",
            running_chain(),
            "It is called with floats that may have a derivative, so it was run again to find that.",
            f"Call {cached.__name__}.cache_clear() when what it reads changes, or remove the cache.",
        )


def require_rows(count: int) -> None:
    if not count:
        raise DifferentiationError(
            "an array is made from a list of arrays that is empty",
            running_chain(),
            "It then has one axis, and the code after it was compiled for more.",
            "Test for the empty list first, or fill an array that is made beforehand.",
        )


def require_whole_samples(is_missing: Any) -> None:
    if namespace(is_missing).any(is_missing):
        raise DifferentiationError(
            "this function of scipy.stats is given a sample that holds NaN, or is too small",
            running_chain(),
            "It was compiled for complete samples.",
            "Drop the NaNs first, or make the call outside the differentiated function.",
        )
