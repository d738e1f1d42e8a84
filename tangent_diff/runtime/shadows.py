"""Shadows, the cotangents of memory: zeroed twins of arrays, found by address, and of objects, found by identity."""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .arrays import address, address_range, is_array, namespace, on_device, shares_memory, window
from .errors import NO_RULE_REMEDY, DifferentiationError, bare, needed_because, running_chain

# A NaN keeps these payload bits through arithmetic, float32 included, so they identify its refusal.
_QUIET_NAN, _PAYLOADS, _PAYLOAD_SHIFT = 0x7FF8 << 48, 1 << 22, 29
RESULT = "<result>"  # the flag of a call's result, among those of its saved state
KEYS = "<keys>"  # the slot that stands for the keys of a dict
_LENT_MEMORY = ("DLPackMemory", "UnownedMemory")  # CuPy classes whose `ptr` and `size` do not bound an allocation


class Slots(dict):
    """The cotangents of the scalars that one container holds, by index, key or attribute name."""

    def __missing__(self, key: Any) -> float:
        return 0.0


def slot_key(container: Any, key: Any) -> Any:
    """Normalise a negative index, so that the key stays valid when the list grows or shrinks."""
    return key % len(container) if isinstance(container, (list, tuple, deque)) and len(container) else key


def as_slot(cotangent: Any, value: Any) -> Any:
    """A scalar's cotangent for its slot: the real part only, unless the value is complex."""
    return cotangent if np.iscomplexobj(value) else cotangent.real


def from_slot(cotangent: Any) -> Any:
    """The cotangent of a complex scalar. The NaN of a refusal must reach both of its parts."""
    if on_device(cotangent):
        return cotangent * np.complex128(1)
    return np.complex128(complex(cotangent.real, cotangent.real) if cotangent != cotangent else cotangent)


class _Extent(NamedTuple):
    """The whole allocation that an array views. If another library has lent the memory, only the lent part."""

    key: Any
    owner: Any  # an array, which keeps it alive
    start: int
    stop: int
    is_lent: bool


def _device_extent(array: Any) -> _Extent:
    memory, owner = array.data.mem, array if array.base is None else array.base
    start, stop = address_range(owner)
    is_inside = memory.ptr <= start and stop <= memory.ptr + memory.size
    if is_inside and type(memory).__name__ not in _LENT_MEMORY:
        return _Extent(("device", memory.ptr), owner, memory.ptr, memory.ptr + memory.size, False)
    return _Extent(id(owner), owner, start, stop, True)


def _host_extent(array: Any) -> _Extent:
    owner = link = array
    chain: list[Any] = []
    while link is not None and not any(link is each for each in chain):  # a Cython array is its own base
        if isinstance(link, np.ndarray):
            owner = link
        chain.append(link)
        link = link.obj if isinstance(link, memoryview) else getattr(link, "base", None)
    exporter, is_lent = chain[-1], False
    if exporter is not owner:
        try:  # several arrays may view one bytes object, mmap or shared memory block
            owner = np.frombuffer(exporter, np.uint8)
        except (TypeError, ValueError, BufferError):
            is_capsule = type(exporter).__name__ == "PyCapsule"
            is_lent = "dltensor" in repr(exporter) if is_capsule else hasattr(exporter, "__dlpack__")
            exporter = owner
    return _Extent(id(exporter), owner, *address_range(owner), is_lent)


def _as_floats(twin: Any, array: Any) -> Any:
    dtype = array.real.dtype
    return twin[: twin.size - twin.size % dtype.itemsize].view(dtype)


class Shadows:
    """`shadow(x)` is the cotangent of `x`. Views of one buffer get the same views of one twin."""

    _new_slots: Callable[[], Slots] = Slots

    def __init__(self, runs_hooks: bool = True, ends_finite: Any = None, varying_pins: bool = True) -> None:
        """A careful pass gives `ends_finite`: whether the function's result is finite."""
        self.varying_pins = varying_pins  # whether a value that has a derivative may pin another
        self.ends_finite, self.flags = ends_finite, None if ends_finite is None else type(self)()
        self.runs_hooks = runs_hooks  # false for a backward pass that exists only to be transposed
        self._twins: dict[Any, tuple[_Extent, Any]] = {}
        self._lent: list[tuple[_Extent, Any]] = []
        self._known: dict[int, tuple[Any, Any]] = {}
        self._refusals: dict[str, tuple[int, DifferentiationError]] = {}
        self._spans: list[tuple[Any, int, int, Any]] = []  # (a view, address, size, twin) of floats on the host
        self._spoilt: dict[Any, tuple[Callable[[Any, int, int], bool], float]] = {}

    def __call__(self, value: Any) -> Any:
        known = self._known.get(id(value))
        if known is None:
            if type(value) is np.ndarray and not self._lent and (found := self._plain_window(value)) is not None:
                self._known[id(value)] = value, found
                return found
            is_numeric = is_array(value) and value.dtype.kind not in "OV"
            known = self._known[id(value)] = value, self._window(value) if is_numeric else self._slots(value)
        return known[1]

    def _slots(self, value: Any) -> Any:
        """An attribute is also an item of the instance's `__dict__`."""
        has_dict = type(value).__dictoffset__ and not issubclass(type(value), (dict, list, tuple, deque, type))
        return self(object.__getattribute__(value, "__dict__")) if has_dict else self._new_slots()

    def _window(self, array: Any) -> Any:
        xp = namespace(array)
        if array.size == 0:
            return xp.zeros(array.shape, array.dtype)
        extent = _device_extent(array) if xp is not np else _host_extent(array)
        if extent.key not in self._twins:
            self._twins[extent.key] = extent, self._twin(extent)
            self._lent += [self._twins[extent.key]] * extent.is_lent
            if xp is np and array.dtype.kind in "fc":
                self._add_span(array, extent.start, self._twins[extent.key][1])
        return window(self._twins[extent.key][1], address(array) - extent.start, array)

    def _plain_window(self, array: np.ndarray) -> Any:
        """A short cut for a view of an array that owns its memory, which is the usual case. None for any other."""
        owner = array if array.base is None else array.base
        is_plain = type(owner) is np.ndarray and owner.base is None and owner.flags.c_contiguous
        if not (is_plain and array.size and array.dtype.kind in "fc"):
            return None
        if (known := self._twins.get(id(owner))) is None:
            start, twin = address(owner), np.zeros(owner.nbytes, np.uint8)
            known = self._twins[id(owner)] = _Extent(id(owner), owner, start, start + owner.nbytes, False), twin
            self._add_span(array, start, twin)
        offset = 0 if array is owner else address(array) - known[0].start
        return np.ndarray(array.shape, array.dtype, known[1], offset, array.strides)

    def _twin(self, extent: _Extent) -> Any:
        """Allocate a twin, or reuse one: lent memory may be known already under another owner."""
        for other, twin in self._twins.values() if extent.is_lent else self._lent:
            if other.start <= extent.start and extent.stop <= other.stop:
                return twin[extent.start - other.start :]
            if extent.start < other.stop and other.start < extent.stop and shares_memory(extent.owner, other.owner):
                raise DifferentiationError(
                    "two arrays that came from another library overlap in memory",
                    running_chain(),
                    "Nothing tells that they are views of one array, so a derivative could be lost between them.",
                    "Convert the whole array once and slice that, or pass a .copy() of one of them.",
                )
        return namespace(extent.owner).zeros(extent.stop - extent.start, np.uint8)

    def items(self) -> list[tuple[Any, Any]]:
        return list(self._known.values())

    @property
    def has_refusals(self) -> bool:
        return bool(self._refusals)

    def _add_span(self, array: Any, start: int, twin: Any) -> None:
        self._spans.append((array, start, twin.size, twin))
        for holds, poison in self._spoilt.values():
            if holds(array, start, twin.size):
                _as_floats(twin, array)[...] = poison

    def twins_where(self, holds: Callable[[Any, int, int], bool]) -> list:
        """The twins made so far of the allocations that `holds(a view, address, size)` accepts."""
        return [_as_floats(twin, array) for array, start, size, twin in self._spans if holds(array, start, size)]

    def spoil_later(self, key: Any, holds: Callable[[Any, int, int], bool], poison: float) -> None:
        """Fill future twins of the allocations that `holds` accepts with `poison`. `key` identifies `holds`."""
        self._spoilt[key] = holds, poison

    def poison(self, error: DifferentiationError) -> float:
        """A marked NaN to use for an unknown derivative. `check` raises `error` if it reaches a gradient."""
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
                error._why = error._why or needed_because(argument)
                raise bare(error)  # a pullback may have raised it before


class _DeviceSlots(Slots):
    def __init__(self, written: dict[tuple[int, Any], Slots]) -> None:
        self._written = written

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        if on_device(value):
            self._written[id(self), key] = self


class DeviceShadows(Shadows):
    """The shadows of a device program. Its scalars stay on the device until a call that ran on the host needs them."""

    def __init__(self, *options: Any) -> None:
        super().__init__(*options)
        self._written: dict[tuple[int, Any], Slots] = {}
        self._new_slots = functools.partial(_DeviceSlots, self._written)

    def prepare(self, backward: Any, d_out: Any) -> Any:
        """Download the scalars that a call's backward half may read, if it runs on the host. Returns its `d_out`."""
        if not hasattr(backward, "half") or backward.half.device:
            return d_out
        for shadow in (self, self.flags):
            while isinstance(shadow, DeviceShadows) and shadow._written:
                (_, key), slots = shadow._written.popitem()
                if on_device(slots.get(key)):
                    slots[key] = slots[key].get()[()]
        return d_out.get()[()] if on_device(d_out) else d_out


class _AllReached(Shadows):
    """The flags of a lean pass, for a careful function that it calls."""

    def __call__(self, value: Any) -> Any:
        return namespace(value).ones_like(value) if is_array(value) else defaultdict(lambda: 1.0)


def flags_of(shadow: Shadows) -> Shadows:
    return shadow.flags or _AllReached()


def ends_finite(shadow: Shadows) -> bool:
    return bool(shadow.ends_finite)


def varying_pins(shadow: Shadows) -> bool:
    return shadow.varying_pins
