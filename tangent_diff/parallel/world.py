"""The processes of the job, and the GPU of each."""

from __future__ import annotations

import functools
import os
import sys
import threading
from typing import Any

_LAUNCHER_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_INDEPENDENT = "TANGENT_DIFF_INDEPENDENT_TASKS"
aborting = threading.Event()  # set once mpi4py is to abort the job when this process ends


class Alone:
    """Stands for `MPI.COMM_WORLD` where there is no MPI."""

    rank, size = 0, 1


def _launched() -> tuple[str, int]:
    """The launcher, and how many processes it says it has started."""

    def counts(*names: str) -> list[int]:
        return [int(text) for name in names if (text := os.environ.get(name, "")).isdigit()]

    if found := counts(*_LAUNCHER_SIZES):  # these come first, since mpiexec may start its own daemons with srun
        return "mpiexec", max(found)
    return "srun", 1 if os.environ.get(_INDEPENDENT) == "1" else max(counts("SLURM_STEP_NUM_TASKS"), default=1)


@functools.cache
def _world() -> Any:
    launcher, count = _launched()
    way_out = f" If each task is meant to work alone, set {_INDEPENDENT}=1." * (launcher == "srun")
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # mpi4py raises the second if it finds no MPI library
        if count > 1:
            raise ImportError(
                f"this is one of {count} processes, but MPI cannot be loaded. "
                f"Install it with: pip install mpi4py mpich (mpi4py is the extra tangent-diff[mpi]).{way_out}"
            ) from error
        return Alone()
    if MPI.COMM_WORLD.size == 1 and count > 1:
        other = ", or give srun the --mpi option that it needs, such as --mpi=pmix" * (launcher == "srun")
        raise RuntimeError(
            f"{launcher} started {count} processes, but MPI sees only this one. "
            f"Use the mpiexec of the MPI library that mpi4py loads{other}.{way_out}"
        )
    return MPI.COMM_WORLD


@functools.cache
def _end_job_on_uncaught_exception() -> None:
    """Python would otherwise wait in MPI_Finalize for ranks that are waiting for this one."""
    from mpi4py.run import set_abort_status

    report = sys.excepthook

    def report_and_abort(*details: Any) -> None:
        set_abort_status(1)
        aborting.set()
        report(*details)

    sys.excepthook = report_and_abort


@functools.cache
def _notice_other_aborts() -> None:
    """Record abort requests, as `python -m mpi4py` makes on `sys.exit(3)`. mpi4py cannot report them."""
    mpi: Any = sys.modules["mpi4py.MPI"]
    if (request := getattr(mpi, "_set_abort_status", None)) is None:
        return

    def note_and_request(status: Any) -> None:
        if status:
            aborting.set()
        request(status)

    mpi._set_abort_status = note_and_request


def communicator(comm: Any) -> Any:
    """`comm`, or the whole job for None."""
    comm = _world() if comm is None else comm
    if not isinstance(comm, Alone):
        mpi = sys.modules.get("mpi4py.MPI")
        if mpi is None or not isinstance(comm, mpi.Intracomm):
            raise TypeError(f"comm must be an mpi4py intracommunicator or None, not a {type(comm).__name__}")
        if comm.size > 1:
            _end_job_on_uncaught_exception()
            _notice_other_aborts()
    return comm


def init() -> Any:
    """Return the communicator of the whole job, which has a `rank` and a `size`. Every rank must call this, or none.

    If CuPy is imported, the ranks of each machine share out its GPUs, so call it before making any array there.
    """
    comm = communicator(None)
    if comm.size > 1:
        machine = comm.Split_type(sys.modules["mpi4py.MPI"].COMM_TYPE_SHARED)
        place = machine.rank
        machine.Free()
        if (cupy := sys.modules.get("cupy")) is not None and cupy.is_available():
            cupy.cuda.Device(place % cupy.cuda.runtime.getDeviceCount()).use()
    return comm
