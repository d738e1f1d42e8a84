"""The routines that all kernels share: reference-counted memory, NumPy's arrays, and a pool of threads.

A *block* is a header and then its data. It releases the references at the start of its data when it is freed. A block
may also stand for an array of Python's, which it keeps alive.
"""

from __future__ import annotations

import mmap
import platform
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ...analysis.sizes import HEAP_BLOCK, HEAP_ROOM
from ..instructions import BOOL, INT
from .assembly import BYTE, INT32, POINTER, Assembly, Value

# Offsets in a block. `_WHOLE` is the array over all of its data, while one exists.
_COUNT, _RAW, _CAPACITY, CHILDREN, _OBJECT, _WHOLE, DATA = 0, 8, 16, 24, 32, 40, 64
# Offsets in NumPy's `PyArrayObject` and `PyArray_Descr`, which its ABI fixes.
ARRAY_DATA, _NDIM, ARRAY_SHAPE, ARRAY_STRIDES, _, _DESCR, _FLAGS = (object.__basicsize__ + 8 * k for k in range(7))
_ITEMSIZE, _TYPE, _WRITEABLE = object.__basicsize__ + 24, object.__basicsize__ - 8, 0x400
_HUGE, _HUGE_PAGES = 1 << 22, getattr(mmap, "MADV_HUGEPAGE", None) if sys.platform == "linux" else None
# Offsets in the pool. Each chunk of a job has a flag that offers it, and each worker a lock that it sleeps on.
MOST_THREADS = 64
_BUSY, _JOB, _ENVIRONMENT, _CHUNKS, _WORKERS, _EPOCH, _DONE, _FAILED, _OFFERS = 0, 8, 16, 24, 32, 64, 128, 136, 192
_LOCKS = _OFFERS + 8 * MOST_THREADS
_ASLEEP = _LOCKS + 8 * MOST_THREADS
POOL_SIZE, _SPINS = _ASLEEP + 8 * MOST_THREADS, 4000

ROUTINES: dict[str, tuple[Callable[..., Any], Any, tuple]] = {}


def _routine(result: Any, *params: np.dtype) -> Callable[[Callable[..., Any]], None]:
    return lambda body: ROUTINES.update({f"td{body.__name__}": (body, result, params)})


def _atomic(name: str, address: Value, number: Any) -> Value:
    return address.code.effect(INT, f"atomicrmw {name} {{0.typed}}, {{1.typed}} seq_cst", address, number)


def _current(address: Value) -> Value:
    return address.code.effect(INT, "load atomic i64, {0.typed} seq_cst, align 8", address)


def fill(address: Value, size: Any) -> None:
    address.code.call("llvm.memset.p0.i64", None, address, np.uint8(0), size, False)


def _null(code: Assembly) -> Value:
    return code.constant(0, POINTER)


def _address_of(code: Assembly, name: str) -> Value:
    return Value(code, f"@{name}", POINTER, 1, None)


# Blocks


@_routine(POINTER, INT, BOOL)
def _allocate(code: Assembly, size: Value, is_zeroed: Value) -> Value:
    whole = size + 2 * DATA
    (raw,) = code.branch(
        is_zeroed,
        lambda: [code.call("PyMem_RawCalloc", POINTER, 1, whole)],
        lambda: [code.call("PyMem_RawMalloc", POINTER, whole)],
    )
    with code.when(raw == 0):
        code.leave(raw)
    if _HUGE_PAGES is not None:  # as NumPy does
        with code.when(size >= _HUGE):
            page = raw + (-raw.cast(INT) & (mmap.PAGESIZE - 1))
            code.call("madvise", INT32, page, size - mmap.PAGESIZE, np.int32(_HUGE_PAGES))
    block = raw + (-raw.cast(INT) & (DATA - 1))
    for offset, value in {_COUNT: 1, _RAW: raw, _CAPACITY: size, CHILDREN: 0, _OBJECT: 0, _WHOLE: 0}.items():
        code.store(block + offset, value)
    return block


@_routine(None, POINTER)
def _hold(code: Assembly, block: Value) -> None:
    with code.when(block != 0):
        _atomic("add", block + _COUNT, 1)


@_routine(None, POINTER)
def _release(code: Assembly, block: Value) -> None:
    with code.when(block == 0):
        code.leave()
    with code.when(_current(block + _COUNT) > 1), code.when(_atomic("sub", block + _COUNT, 1) > 1):
        code.leave()
    code.call("td_release_each", None, block + DATA, code.load(block + CHILDREN, INT))
    with code.when((held := code.load(block + _OBJECT, POINTER)) != 0):
        state = code.call("PyGILState_Ensure", INT32)
        code.call("Py_DecRef", None, held)
        code.call("PyGILState_Release", None, state)
    code.call("PyMem_RawFree", None, code.load(block + _RAW, POINTER))


@_routine(None, POINTER, INT)
def _release_each(code: Assembly, slots: Value, count: Value) -> None:
    code.count(count, lambda k: code.call("td_release", None, code.load(slots + 8 * k, POINTER)))


@_routine(None, POINTER, POINTER)
def _replace(code: Assembly, slot: Value, block: Value) -> None:
    """The slot takes over a reference."""
    old = code.load(slot, POINTER)
    code.store(slot, block)
    code.call("td_release", None, old)


@_routine(POINTER, POINTER, INT, BOOL)
def _renew(code: Assembly, slot: Value, size: Value, is_zeroed: Value) -> Value:
    """A carried array is still held while its successor is made, so two blocks take turns."""
    blocks = [code.load(slot + offset, POINTER) for offset in (0, 8)]
    for block in blocks:
        with (
            code.when(block != 0),
            code.when((_current(block + _COUNT) == 1) & (code.load(block + _CAPACITY, INT) >= size)),
        ):
            with code.when((children := code.load(block + CHILDREN, INT)) > 0):
                code.call("td_release_each", None, block + DATA, children)
                code.store(block + CHILDREN, 0)
            with code.when(is_zeroed):
                fill(block + DATA, size)
            code.leave(block)
    code.call("td_release", None, blocks[1])
    code.store(slot + 8, blocks[0])
    code.store(slot, block := code.call("td_allocate", POINTER, size, is_zeroed))
    return block


@_routine(POINTER, POINTER, INT, INT, INT)
def _grow(code: Assembly, slot: Value, rows: Value, owner_rows: Value, stride: Value) -> Value:
    """Move the table in a slot, if there is one, to a new one whose rows are `stride` bytes apart."""
    old, block = code.load(slot, POINTER), code.call("td_allocate", POINTER, rows * stride, False)
    with code.when(block == 0):
        code.leave(block)
    fill(block + DATA, owner_rows * stride)
    code.store(block + CHILDREN, owner_rows * stride >> 3)
    with code.when(old != 0):
        before = code.effect(INT, "udiv {0.typed}, {1.text}", code.load(old + _CAPACITY, INT), rows)
        copy = "llvm.memcpy.p0.p0.i64"
        code.count(
            rows, lambda k: code.call(copy, None, block + DATA + k * stride, old + DATA + k * before, before, False)
        )
        code.store(old + CHILDREN, 0)
    code.call("td_replace", None, slot, block)
    return block


# Python's objects. These routines need the GIL.


@_routine(BOOL, POINTER, POINTER, INT32)
def _is_array(code: Assembly, given: Value, descr: Value, ndim: Value) -> Value:
    cls, arrays = code.load(given + _TYPE, POINTER), code.symbol("PyArray_Type")
    with code.when(cls != arrays), code.when(code.call("PyType_IsSubtype", INT32, cls, arrays) == 0):
        code.leave(False)
    with code.when((own := code.load(given + _DESCR, POINTER)) != descr):
        with code.when(code.call("PyArray_EquivTypes", BYTE, own, descr) == 0):
            code.leave(False)
    return code.load(given + _NDIM, INT32) == ndim


@_routine(POINTER, POINTER, POINTER)
def _borrow(code: Assembly, slot: Value, array: Value) -> Value:
    code.call("td_replace", None, slot, block := code.call("td_allocate", POINTER, 0, False))
    with code.when(block != 0):
        code.call("Py_IncRef", None, array)
        code.store(block + _OBJECT, array)
    return block


def _new_array(code: Assembly, descr: Value, ndim: Any, shape: Value, strides: Value, data: Value, flags: Any) -> Value:
    code.call("Py_IncRef", None, descr)
    arguments = code.symbol("PyArray_Type"), descr, ndim, shape, strides, data, flags, _null(code)
    with code.when((array := code.call("PyArray_NewFromDescr", POINTER, *arguments)) == 0):
        code.leave(array)
    return array


@_routine(None, POINTER)
def _drop(code: Assembly, capsule: Value) -> None:
    block = code.call("PyCapsule_GetPointer", POINTER, capsule, _null(code))
    code.store(block + _WHOLE, 0)
    code.call("td_release", None, block)


@_routine(POINTER, POINTER, POINTER)
def _base(code: Assembly, block: Value, descr: Value) -> Value:
    """A new reference to an array over the whole block. Shadows find out through it which views share memory."""
    for offset in (_OBJECT, _WHOLE):
        with code.when((known := code.load(block + offset, POINTER)) != 0):
            code.call("Py_IncRef", None, known)
            code.leave(known)
    sizes, length = (code.load(block + _CAPACITY, INT), code.load(descr + _ITEMSIZE, INT)), code.stack(8)
    code.store(length, code.effect(INT, "udiv {0.typed}, {1.text}", *sizes))
    whole = _new_array(code, descr, np.int32(1), length, _null(code), block + DATA, np.int32(_WRITEABLE))
    with code.when(
        (capsule := code.call("PyCapsule_New", POINTER, block, _null(code), _address_of(code, "td_drop"))) == 0
    ):
        code.call("Py_DecRef", None, whole)
        code.leave(capsule)
    code.call("td_hold", None, block)
    code.call("PyArray_SetBaseObject", INT32, whole, capsule)
    code.store(block + _WHOLE, whole)
    return whole


@_routine(POINTER, POINTER, POINTER, POINTER, INT32, POINTER, POINTER)
def _as_array(
    code: Assembly, block: Value, data: Value, descr: Value, ndim: Value, shape: Value, steps: Value
) -> Value:
    with code.when(block == 0):  # the path that was taken left it unset
        code.call("Py_IncRef", None, none := code.symbol("_Py_NoneStruct"))
        code.leave(none)
    with code.when((base := code.call("td_base", POINTER, block, descr)) == 0):
        code.leave(base)
    array = _new_array(code, descr, ndim, shape, steps, data, code.load(base + _FLAGS, INT32) & _WRITEABLE)
    code.call("PyArray_SetBaseObject", INT32, array, base)
    return array


# Threads. The caller takes every chunk that no worker has, so it never waits for one to start or to wake.


def _pool(code: Assembly) -> Value:
    return code.symbol("td_pool", f"global [{POOL_SIZE} x i8] zeroinitializer, align 64")


def _pause(code: Assembly) -> None:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    code.effect(None, f'call void asm sideeffect "{"pause" if is_x86 else "nop"}", ""()')


def _run(code: Assembly, job: Value, environment: Value, chunk: Value, chunks: Value) -> Value:
    return code.effect(BOOL, "call i1 {0.text}({1.typed}, {2.typed}, {3.typed})", job, environment, chunk, chunks)


@_routine(None, INT)
def _take_chunks(code: Assembly, first: Value) -> None:
    """Each thread starts with its own chunk, so that the same data stays in its cache."""
    pool = _pool(code)
    chunks = code.larger(_current(pool + _CHUNKS), 1)

    def take(k: Value) -> None:
        chunk = code.effect(INT, "urem {0.typed}, {1.text}", first + k, chunks)
        offer = pool + _OFFERS + 8 * chunk
        with code.when(_current(offer) != 0), code.when(_atomic("xchg", offer, 0) != 0):
            job, environment = (code.load(pool + offset, POINTER) for offset in (_JOB, _ENVIRONMENT))
            with code.when(~_run(code, job, environment, chunk, code.load(pool + _CHUNKS, INT))):
                _atomic("xchg", pool + _FAILED, 1)
            _atomic("add", pool + _DONE, 1)

    code.count(chunks, take)


def _reserve_room(code: Assembly, share: Value) -> None:
    """Leave a gap below a live block in a worker's own heap, which glibc would return to the system after each call."""
    count = code.pure(INT, "udiv {0.typed}, {1.text}", code.value(HEAP_ROOM // HEAP_BLOCK), share)
    blocks = code.stack(8 * (HEAP_ROOM // HEAP_BLOCK))
    code.count(count, lambda k: code.store(blocks + 8 * k, code.call("PyMem_RawMalloc", POINTER, HEAP_BLOCK)))
    code.count(count - 1, lambda k: code.call("PyMem_RawFree", None, code.load(blocks + 8 * k, POINTER)))


@_routine(None, POINTER)
def _work(code: Assembly, argument: Value) -> None:
    pool, number = _pool(code), argument.cast(INT)
    asleep = pool + _ASLEEP + 8 * number
    if sys.platform == "linux":
        _reserve_room(code, number + 1)

    def serve(values: list[Value]) -> tuple:
        seen = _current(pool + _EPOCH)
        code.call("td_take_chunks", None, number)

        def spin(spins: list[Value]) -> tuple:
            _pause(code)
            return (_current(pool + _EPOCH) == seen) & (spins[0] < _SPINS), [spins[0] + 1]

        with code.when(code.repeat(True, [0], spin)[0] > _SPINS):
            _atomic("xchg", asleep, 1)
            code.call("PyThread_acquire_lock", INT32, code.load(pool + _LOCKS + 8 * number, POINTER), np.int32(1))
        return True, []

    code.repeat(True, [], serve)


def _start_workers(code: Assembly, pool: Value, chunks: Value) -> None:
    def start(number: Value) -> None:
        code.store(pool + _LOCKS + 8 * number, lock := code.call("PyThread_allocate_lock", POINTER))
        with code.when(lock != 0):
            code.call("PyThread_acquire_lock", INT32, lock, np.int32(1))
            code.call("PyThread_start_new_thread", INT, _address_of(code, "td_work"), number.cast(POINTER))
        code.store(pool + _WORKERS, number)

    code.count(chunks, start, code.load(pool + _WORKERS, INT) + 1)


@_routine(BOOL, POINTER, POINTER, INT)
def _share(code: Assembly, job: Value, environment: Value, chunks: Value) -> Value:
    """Run every chunk of a job. While the pool has another, the caller runs them all, with the same results."""
    pool = _pool(code)
    with code.when(chunks == 1):
        code.leave(_run(code, job, environment, code.value(0), chunks))
    with code.when(_atomic("xchg", pool + _BUSY, 1) != 0):

        def alone(chunk: Value) -> None:
            with code.when(~_run(code, job, environment, chunk, chunks)):
                code.leave(False)

        code.count(chunks, alone)
        code.leave(True)
    _start_workers(code, pool, chunks)
    for offset, value in {_JOB: job, _ENVIRONMENT: environment, _CHUNKS: chunks, _DONE: 0, _FAILED: 0}.items():
        code.store(pool + offset, value)
    code.count(chunks, lambda chunk: _atomic("xchg", pool + _OFFERS + 8 * chunk, 1))
    _atomic("add", pool + _EPOCH, 1)

    def wake(number: Value) -> None:
        with code.when(_current(asleep := pool + _ASLEEP + 8 * number) != 0):
            _atomic("xchg", asleep, 0)
            code.call("PyThread_release_lock", None, code.load(pool + _LOCKS + 8 * number, POINTER))

    def wait(values: list[Value]) -> tuple:
        _pause(code)
        return _current(pool + _DONE) < chunks, []

    code.count(chunks, wake, 1)
    code.call("td_take_chunks", None, 0)
    code.repeat(_current(pool + _DONE) < chunks, [], wait)
    has_failed = _current(pool + _FAILED)
    _atomic("xchg", pool + _BUSY, 0)
    return has_failed == 0


def support_text() -> str:
    code = Assembly()
    for name, (body, result, dtypes) in ROUTINES.items():
        procedure, params = code.begin(*dtypes)
        with code.inside(procedure.prologue):
            code.leave(body(code, *params))
        code.define(name, result, params, procedure, procedure.prologue.lines)
    return code.text()
