"""The collectives on plain numbers and arrays, as emitted code calls them. Several values give a tuple."""

from __future__ import annotations

import itertools
import math
import operator
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..driver.modes.trees import dtype_of
from ..runtime.arrays import is_array, namespace, on_device
from .meetings import meeting, together
from .world import communicator

# Before MPI 4, as in Open MPI 5, counts and displacements are C ints. Longer buffers go in pieces.
_MOST_BYTES = 1 << 30


def summed_dtype(dtype: np.dtype, mean: bool) -> np.dtype:
    if dtype.kind in "fc":
        return dtype
    return np.dtype(np.float64 if mean else np.uint64 if dtype.kind == "u" else np.int64)


def _adding_dtype(dtype: np.dtype) -> np.dtype:
    """MPI has no float16."""
    return np.dtype(np.float32) if dtype == np.float16 else summed_dtype(dtype, False).newbyteorder("=")


def describe(name: str, value: Any) -> str:
    return f"{name} of dtype {dtype_of(value)} and shape {np.shape(value)}"


def _plan(call: str, backward: bool, values: Sequence[Any] = (), names: Sequence[str] = ()) -> list[str]:
    return [call + " in a backward pass" * backward, *map(describe, names or ["a value"] * len(values), values)]


def _sendable(array: Any) -> Any:
    """Contiguous, and on the host unless the user has said that MPI can read GPU memory."""
    if on_device(array) and os.environ.get("TANGENT_DIFF_CUDA_AWARE_MPI") != "1":
        return array.get()
    return namespace(array).ascontiguousarray(array)


def _run(collective: Callable[..., None], *buffers: Any, **options: Any) -> None:
    if any(on_device(each[0] if isinstance(each, list) else each) for each in buffers):
        sys.modules["cupy"].cuda.get_current_stream().synchronize()  # MPI knows nothing of streams
    collective(*buffers, **options)


def _pieces(buffer: Any) -> list[Any]:
    step = _MOST_BYTES // buffer.itemsize
    return [buffer[start : start + step] for start in range(0, len(buffer), step)]


def _shares(buffer: Any, counts: list[int]) -> list[Any]:
    return [buffer[end - count : end] for count, end in zip(counts, itertools.accumulate(counts), strict=True)]


def _send_to_all(comm: Any, buffer: Any, root: int) -> None:
    for piece in _pieces(buffer.view(np.uint8)):
        _run(comm.Bcast, piece, root=root)


def _add_up_on(comm: Any, buffer: Any, root: int) -> None:
    """The root's buffer becomes the sum. The others are only read."""
    for piece in _pieces(buffer):
        buffers = (sys.modules["mpi4py.MPI"].IN_PLACE, piece) if comm.rank == root else (piece, None)
        _run(comm.Reduce, *buffers, root=root)


class _Pack:
    """Values of one dtype, end to end in one buffer."""

    def __init__(self, values: dict[int, Any], dtype: np.dtype) -> None:
        self._values = values
        self._xp = next((namespace(value) for value in values.values() if on_device(value)), np)
        parts = [self._xp.asarray(value, dtype).reshape(-1) for value in values.values()]
        self.buffer = _sendable(self._xp.concatenate(parts))

    def unpacked(self, result_dtype: Callable[[np.dtype], np.dtype]) -> dict[int, Any]:
        buffer, start, results = self._xp.asarray(self.buffer), 0, {}
        for k, value in self._values.items():
            piece = buffer[start : (start := start + np.size(value))].reshape(np.shape(value))
            piece = piece.get() if on_device(piece) and not on_device(value) else piece
            piece = piece.astype(result_dtype(dtype_of(value)), copy=len(self._values) > 1)
            results[k] = piece if is_array(value) else piece[()] if isinstance(value, np.generic) else piece.item()
        return results


def _packs(values: Sequence[Any], travels_as: Callable[[np.dtype], np.dtype]) -> list[_Pack]:
    groups: dict[np.dtype, dict[int, Any]] = {}
    for k, value in enumerate(values):
        groups.setdefault(travels_as(dtype_of(value)), {})[k] = value
    return [_Pack(group, dtype) for dtype, group in groups.items()]


def _unpacked(packs: list[_Pack], result_dtype: Callable[[np.dtype], np.dtype]) -> Any:
    found = {k: result for pack in packs for k, result in pack.unpacked(result_dtype).items()}
    return found[0] if len(found) == 1 else tuple(found[k] for k in range(len(found)))


def all_reduce(
    *values: Any, comm: Any = None, mean: bool = False, names: Sequence[str] = (), backward: bool = False
) -> Any:
    comm = communicator(comm)
    with together(comm):
        packs = _packs(values, lambda dtype: _adding_dtype(summed_dtype(dtype, mean)))
        with meeting(comm, _plan("all_reduce(mean=True)" if mean else "all_reduce", backward, values, names)):
            for pack in packs if comm.size > 1 else ():
                for piece in _pieces(pack.buffer):
                    _run(comm.Allreduce, sys.modules["mpi4py.MPI"].IN_PLACE, piece)
    for pack in packs if mean else ():
        pack.buffer /= comm.size
    return _unpacked(packs, lambda dtype: summed_dtype(dtype, mean))


def _root(comm: Any, root: Any) -> int:
    if not 0 <= operator.index(root) < comm.size:
        raise ValueError(f"root must be a rank from 0 to {comm.size - 1}, not {root}")
    return operator.index(root)


def broadcast(*values: Any, comm: Any = None, root: int = 0, names: Sequence[str] = (), backward: bool = False) -> Any:
    comm = communicator(comm)
    with together(comm):
        root, packs = _root(comm, root), _packs(values, np.dtype)
        with meeting(comm, _plan(f"broadcast(root={root})", backward, values, names)):
            for pack in packs if comm.size > 1 else ():
                _send_to_all(comm, pack.buffer, root)
    return _unpacked(packs, np.dtype)


def reduce(*values: Any, comm: Any = None, root: int = 0, names: Sequence[str] = (), backward: bool = False) -> Any:
    """The transpose of `broadcast`: the sum on the root, and zeros elsewhere."""
    comm = communicator(comm)
    with together(comm):
        root, packs = _root(comm, root), _packs(values, _adding_dtype)
        with meeting(comm, _plan(f"reduce(root={root})", backward, values, names)):
            for pack in packs if comm.size > 1 else ():
                _add_up_on(comm, pack.buffer, root)
                if comm.rank != root:
                    pack.buffer[...] = 0
    return _unpacked(packs, np.dtype)


def all_gather(x: Any, comm: Any = None, backward: bool = False) -> Any:
    comm = communicator(comm)
    with together(comm):
        if comm.size == 1:
            return x.copy()
        sent = _sendable(x)
        plan = [*_plan("all_gather", backward), f"rows of dtype {x.dtype} and shape {x.shape[1:]}"]
        with meeting(comm, plan, len(x)) as lengths:
            whole = namespace(sent).empty((sum(lengths), *x.shape[1:]), x.dtype)
            counts = [length * math.prod(x.shape[1:]) * x.itemsize for length in lengths]
            mine, joined = (each.reshape(-1).view(np.uint8) for each in (sent, whole))
            if whole.nbytes <= _MOST_BYTES:
                _run(comm.Allgatherv, mine, [joined, counts])
            else:
                shares = _shares(joined, counts)
                shares[comm.rank][...] = mine
                for rank, share in enumerate(shares):
                    _send_to_all(comm, share, rank)
    return namespace(x).asarray(whole)


def reduce_scatter(x: Any, comm: Any = None, rows: int | None = None, backward: bool = False) -> Any:
    """This rank gets `rows` rows of the sum, or else its share by `np.array_split`."""
    comm = communicator(comm)
    rows = len(x) // comm.size + (comm.rank < len(x) % comm.size) if rows is None else rows
    with together(comm):
        if comm.size == 1:
            return x.astype(summed_dtype(x.dtype, False))
        sent = _sendable(x.astype(_adding_dtype(x.dtype), copy=False))
        part = namespace(sent).empty((rows, *x.shape[1:]), sent.dtype)
        with meeting(comm, _plan("reduce_scatter", backward, [x]), rows) as lengths:
            counts = [length * math.prod(x.shape[1:]) for length in lengths]
            if sent.nbytes <= _MOST_BYTES:
                _run(comm.Reduce_scatter, sent, part, recvcounts=counts)
            else:
                shares, mine = _shares(sent.reshape(-1), counts), part.reshape(-1)
                mine[...] = shares[comm.rank]
                for rank, share in enumerate(shares):
                    _add_up_on(comm, mine if rank == comm.rank else share, rank)
    return namespace(x).asarray(part, summed_dtype(x.dtype, False))
