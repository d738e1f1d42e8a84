"""Cotangents of memory: zeroed twins of arrays, found by address, and of objects, found by identity."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from .arrays import address, byte_range, is_array, namespace, on_device, window
from .errors import NO_RULE_REMEDY, DifferentiationError, needed_because, running_chain

# A NaN keeps these bits through arithmetic, float32 included, so it tells which refusal it stands for.
_QUIET_NAN, _PAYLOADS, _PAYLOAD_SHIFT = 0x7FF8 << 48, 1 << 22, 29
KEYS = "<keys>"  # the slot that stands for the keys of a dict


class Slots(dict):
    """The cotangents of the scalars that one container holds, by index, key or attribute name."""

    def __missing__(self, key: Any) -> float:
        return 0.0


def slot_key(container: Any, key: Any) -> Any:
    """The name of a slot that stays right when a list later grows or shrinks."""
    return key % len(container) if isinstance(container, (list, tuple, deque)) and len(container) else key


def as_slot(cotangent: Any, value: Any) -> Any:
    """The cotangent of a scalar that may be complex, as whoever made that scalar expects it."""
    return cotangent if np.iscomplexobj(value) else cotangent.real


def from_slot(cotangent: Any) -> Any:
    """The cotangent of a complex scalar. The NaN of a refusal must reach both of its parts."""
    if on_device(cotangent):
        return cotangent * np.complex128(1)
    return np.complex128(complex(cotangent.real, cotangent.real) if cotangent != cotangent else cotangent)


def _owner(array: Any) -> tuple[Any, Any, int, int]:
    """(key, what keeps it alive, first address, size) of the whole allocation that `array` views."""
    if on_device(array):
        memory = array.data.mem
        return ("device", memory.ptr), array, memory.ptr, memory.size
    owner = link = array
    chain: list[Any] = []
    while link is not None and not any(link is each for each in chain):  # a Cython array is its own base
        if isinstance(link, np.ndarray):
            owner = link
        chain.append(link)
        link = link.obj if isinstance(link, memoryview) else getattr(link, "base", None)
    exporter = chain[-1]
    if exporter is not owner:
        try:  # several arrays may view one bytes object, mmap or shared memory block
            owner = np.frombuffer(exporter, np.uint8)
        except (TypeError, ValueError, BufferError):
            exporter = owner
    low, high = byte_range(owner)
    return id(exporter), owner, address(owner) + low, high - low


def _as_floats(twin: Any, array: Any) -> Any:
    dtype = array.real.dtype
    return twin[: twin.size - twin.size % dtype.itemsize].view(dtype)


class Shadows:
    """`shadow(x)` is the cotangent of `x`. Views of one buffer get the same views of one twin."""

    def __init__(self, runs_hooks: bool = True) -> None:
        self.runs_hooks = runs_hooks  # false for a backward pass that exists only to be transposed
        self._twins: dict[Any, tuple[Any, Any]] = {}
        self._known: dict[int, tuple[Any, Any]] = {}
        self._refusals: dict[str, tuple[int, DifferentiationError]] = {}
        self._spans: list[tuple[Any, int, int, Any]] = []  # (a view, address, size, twin) of floats on the host
        self._spoilt: dict[Any, tuple[Callable[[Any, int, int], bool], float]] = {}

    def __call__(self, value: Any) -> Any:
        known = self._known.get(id(value))
        if known is None:
            is_numeric = is_array(value) and value.dtype.kind not in "OV"
            known = self._known[id(value)] = value, self._window(value) if is_numeric else Slots()
        return known[1]

    def _window(self, array: Any) -> Any:
        xp = namespace(array)
        if array.size == 0:
            return xp.zeros(array.shape, array.dtype)
        key, owner, start, size = _owner(array)
        if key not in self._twins:
            self._twins[key] = owner, xp.zeros(size, np.uint8)
            if xp is np and array.dtype.kind in "fc":
                self._add_span(array, start, self._twins[key][1])
        return window(self._twins[key][1], address(array) - start, array)

    def _add_span(self, array: Any, start: int, twin: Any) -> None:
        self._spans.append((array, start, twin.size, twin))
        for holds, poison in self._spoilt.values():
            if holds(array, start, twin.size):
                _as_floats(twin, array)[...] = poison

    def twins_where(self, holds: Callable[[Any, int, int], bool]) -> list:
        """The whole twins, so far, of the allocations that `holds(a view, address, size)` accepts."""
        return [_as_floats(twin, array) for array, start, size, twin in self._spans if holds(array, start, size)]

    def spoil_later(self, key: Any, holds: Callable[[Any, int, int], bool], poison: float) -> None:
        """The twins of such allocations that are yet to be made start as this NaN. `key` stands for `holds`."""
        self._spoilt[key] = holds, poison

    def poison(self, error: DifferentiationError) -> float:
        """A NaN to send back in place of an unknown derivative. `check` sees whether it arrives."""
        number = self._refusals.setdefault(str(error), (len(self._refusals) + 1, error))[0]
        return float(np.uint64(_QUIET_NAN | number % _PAYLOADS << _PAYLOAD_SHIFT).view(np.float64))

    def refuse(self, cotangent: Any, problem: str, remedy: str = NO_RULE_REMEDY) -> float:
        """The cotangent of the inputs of an operation that has no rule."""
        if not namespace(cotangent).any(cotangent != 0):
            return 0.0
        return self.poison(DifferentiationError(problem, running_chain(), remedy=remedy))

    def check(self, *gradients: tuple[str, Any]) -> None:
        """Raise the pending refusal if it has reached the gradient of one of these arguments."""
        for argument, gradient in gradients if self._refusals else ():
            if namespace(gradient).isnan(gradient).any():
                values = np.array(gradient.get() if on_device(gradient) else gradient, complex, order="C")
                values = values.reshape(-1).view(np.float64)
                numbers = values[np.isnan(values)].view(np.uint64) >> np.uint64(_PAYLOAD_SHIFT)
                errors = dict(self._refusals.values())
                error = errors.get(int(numbers.max()) % _PAYLOADS, errors[len(errors)])
                error._why = needed_because(argument)
                raise error
