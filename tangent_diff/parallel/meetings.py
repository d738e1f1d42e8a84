"""Meetings: the ranks compare plans before each transfer, so a failure or a mismatch raises instead of hanging."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import itertools
import os
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .world import aborting

_FAILED, _READY, _IDLE = range(3)


@dataclass
class _Task:
    """A block of work that all ranks of `comm` must finish together."""

    comm: Any
    failure: BaseException | None = None  # once set, the other ranks may not join further meetings


class _Running(threading.local):
    tasks: tuple[_Task, ...] = ()


_running = _Running()


@contextlib.contextmanager
def together(comm: Any) -> Iterator[_Task]:
    """An exception in this block on one rank is raised on all. The block must end with a meeting."""
    outer = _running.tasks
    if outer and outer[-1].comm == comm:
        yield outer[-1]
        return
    if outer:  # a rank that has failed is waiting on that communicator
        meet(outer[-1].comm, ["a collective on another communicator"])
    task = next((each for each in outer if each.comm == comm), _Task(comm))
    _running.tasks = (*outer, task)
    try:
        yield task
    except BaseException as error:
        if comm.size == 1 or task.failure is not None:
            raise
        task.failure = _failure(comm, _statuses(comm, _FAILED, 0, 0), error)
        if not isinstance(error, Exception):  # SystemExit and KeyboardInterrupt are not wrapped
            raise
        raise task.failure from error
    finally:
        _running.tasks = outer


def _statuses(comm: Any, state: int, digest: int, number: int) -> np.ndarray:
    table = np.empty((comm.size, 3), np.int64)
    comm.Allgather(np.array([state, digest, number], np.int64), table)
    if comm == sys.modules["mpi4py.MPI"].COMM_WORLD:  # so every rank gets here
        _meet_at_exit()
    return table


@functools.cache
def _meet_at_exit() -> None:
    """At exit, keep joining meetings until all ranks exit, so that those still working raise instead of hanging."""
    mpi, process = sys.modules["mpi4py.MPI"], os.getpid()

    @atexit.register
    def leave() -> None:
        while os.getpid() == process and not aborting.is_set() and not mpi.Is_finalized():
            try:
                _compare(mpi.COMM_WORLD, _READY, ["the end of its program"], 0)
                return
            except mpi.Exception:
                raise
            except (RuntimeError, ValueError):
                continue


def _failure(comm: Any, table: np.ndarray, error: BaseException | None) -> RuntimeError:
    first, *others = np.flatnonzero(table[:, 0] == _FAILED).tolist()
    text = None
    if error is not None and comm.rank == first:
        text = "".join([traceback.format_exception_only(error)[0], "\n", *traceback.format_exception(error)])
    also = f" (as did rank{'s' * (len(others) > 1)} {', '.join(map(str, others))})" if others else ""
    return RuntimeError(f"rank {first} failed{also}: {comm.bcast(text, first).rstrip()}")


def _mismatch(comm: Any, table: np.ndarray, plan: Sequence[str]) -> ValueError:
    other = int(np.argmax(table[:, 1] != table[0, 1]))
    plans = [comm.bcast(list(plan), rank) for rank in (0, other)]
    ours, theirs = next(pair for pair in itertools.zip_longest(*plans, fillvalue="nothing more") if pair[0] != pair[1])
    return ValueError(f"the ranks disagree: rank 0 has {ours}, where rank {other} has {theirs}")


def _digest(plan: Sequence[str]) -> int:
    """The same in every process, unlike `hash`."""
    return int.from_bytes(hashlib.blake2b(ascii(list(plan)).encode(), digest_size=7).digest())


def _compare(comm: Any, state: int, plan: Sequence[str], number: int) -> list[int] | None:
    key = _digest(plan)
    while True:
        table = _statuses(comm, state, key, number)
        if (table[:, 0] == _FAILED).any():
            raise _failure(comm, table, None)
        if (table[:, 1] == table[0, 1]).all():
            return table[:, 2].tolist()
        if not (table[:, 0] == _IDLE).any():
            raise _mismatch(comm, table, plan)
        if state == _IDLE:
            return None


@contextlib.contextmanager
def meeting(comm: Any, plan: Sequence[str], number: int = 0, is_idle: bool = False) -> Iterator[Any]:
    """Check that all ranks have the same `plan`, and give the `number` of each. The block then moves the data.

    A rank that `is_idle` has skipped some work. If the others need it for that work, it gets None and they wait.
    """
    with together(comm) as task:
        if comm.size == 1:
            yield [number]
            return
        if task.failure is not None:  # if the error was caught, do not wait for ranks that have left
            raise task.failure
        try:
            yield _compare(comm, _IDLE if is_idle else _READY, plan, number)
        except BaseException as error:
            task.failure = error
            raise


def meet(comm: Any, plan: Sequence[str], number: int = 0, is_idle: bool = False) -> Any:
    """A meeting after which no data moves."""
    with meeting(comm, plan, number, is_idle) as numbers:
        return numbers
