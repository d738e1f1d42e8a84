"""Jobs under the real `mpiexec`. Each has a time limit, since a fault here is often a hang."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
CHECKS = [name for path in HERE.glob("checks_*.py") for name in re.findall(r"def check_(\w+)", path.read_text())]
ESSENTIALS = """
    first_order_in_both_modes uneven_and_empty_shards parameters_stay_identical_over_a_run synchronised_batch_norm
    an_exception_in_either_pass_reaches_every_rank a_collective_on_another_communicator long_buffers_go_in_pieces
""".split()


def python(*args, ranks=None, seconds=240, **variables):
    paths = [str(ROOT), str(ROOT / "tests" / "standin"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "OMP_NUM_THREADS": "1"} | variables
    command = [*([MPIEXEC, "-n", str(ranks)] if ranks else []), sys.executable, *map(str, args)]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as job:
        try:
            output = job.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            job.terminate()  # which mpiexec passes on to the ranks, as it could not a kill
            pytest.fail(f"the job hung:\n{job.communicate(timeout=30)[0]}")
    return job.returncode, output


# One test for each launch, since several pytest workers would each make the launch again.
@pytest.mark.parametrize(
    "ranks, checks",
    [(2, CHECKS), (3, ESSENTIALS), pytest.param(3, CHECKS, marks=pytest.mark.thorough)],
    ids=["2-all", "3-essentials", "3-all"],
)
def test_checks_pass_on_every_rank(ranks, checks, tmp_path):
    status, output = python(HERE / "ranks.py", tmp_path, *checks, ranks=ranks)
    reports = {path.stem: dict(map(json.loads, path.read_text().splitlines())) for path in tmp_path.iterdir()}
    failures = [f"{name} on rank {r}:\n{text}" for r, found in reports.items() for name, text in found.items() if text]
    assert status == 0, "\n".join([*failures, output])
    assert reports == {str(rank): dict.fromkeys(checks) for rank in range(ranks)}


def test_the_example_ends_when_a_rank_is_killed_and_resumes_exactly(tmp_path):
    run = functools.partial(python, ROOT / "examples" / "data_parallel.py", "--steps=120", ranks=2, seconds=90)
    broken, whole = tmp_path / "broken.npz", tmp_path / "whole.npz"
    status, output = run(broken, "--crash-at=70")
    assert status != 0 and re.findall(r"step (\d+)", output) == ["50"]
    status, output = run(broken)
    assert status == 0 and re.findall(r"step (\d+)", output) == ["50", "100", "120"], output
    assert float(output.split()[-1]) < 0.1
    assert run(whole)[0] == 0
    with np.load(broken) as resumed, np.load(whole) as unbroken:
        assert resumed.files == unbroken.files
        for name in resumed.files:
            assert_array_equal(resumed[name], unbroken[name])


def test_an_exception_outside_the_function_ends_the_job():
    program = "from tangent_diff import parallel; parallel.all_reduce(1 / parallel.init().rank)"
    status, output = python("-c", program, ranks=2, seconds=60)
    assert status != 0 and "ZeroDivisionError" in output


@pytest.mark.thorough
@pytest.mark.parametrize("call", ["broadcast(np.zeros(COUNT))", "all_gather(np.zeros(1 if rank else COUNT))"])
def test_a_collective_moves_more_than_2_gib(call):
    """It needs about 5 GB of memory. An MPI before version 4, such as Open MPI 5, cannot send this in one call."""
    program = "import numpy as np; from tangent_diff import parallel\n"
    program += f"COUNT, rank = (1 << 28) + 8, parallel.init().rank; assert len(parallel.{call}) >= COUNT"
    status, output = python("-c", program, ranks=2)
    assert status == 0, output


FAILING_EXIT = """
import sys
from tangent_diff import parallel
world = parallel.init()
parallel.all_reduce(1.0)
if world.rank == 1:
    sys.exit(3)
world.Barrier()
"""


def test_mpi4py_can_still_abort_on_a_failing_exit():
    assert python("-m", "mpi4py", "-c", FAILING_EXIT, ranks=2, seconds=60)[0] != 0


UNEQUAL_STEPS = """
from tangent_diff import parallel
for _ in range(1 + 2 * parallel.init().rank):
    try:
        print(parallel.all_reduce(1.0), flush=True)
    except ValueError as error:
        print(error, flush=True)
"""


def test_a_rank_that_ends_early_is_an_error_for_the_others():
    status, output = python("-c", UNEQUAL_STEPS, ranks=2, seconds=60)
    assert status == 0 and output.count("2.0") == 2
    assert output.count("rank 0 has the end of its program, where rank 1 has all_reduce") == 2


WITHOUT_MPI = """
import sys
sys.modules["mpi4py"] = None
import numpy as np
from tangent_diff import parallel
step = parallel.data_parallel(lambda w, x: np.mean(parallel.all_reduce(w) * x), batch_argnums=1, microbatches=2)
print(parallel.init().size, *step(2.0, np.array([1.0, 2.0, 3.0, 6.0])))
"""


def test_one_process_needs_no_mpi_but_several_do():
    assert python("-c", WITHOUT_MPI) == (0, "1 6.0 3.0\n")
    status, output = python("-c", WITHOUT_MPI, ranks=2, seconds=60)
    assert status != 0 and "this is one of 2 processes, but MPI cannot be loaded" in output


@pytest.mark.parametrize(
    "start, problem",
    [("sys.modules['mpi4py'] = None", "MPI cannot be loaded"), ("pass", "srun started 4 processes, but MPI sees only")],
)
def test_a_task_of_srun_does_not_take_itself_for_the_whole_job(start, problem):
    program = f"import sys; {start}; from tangent_diff import parallel; print(parallel.init().size)"
    run = functools.partial(python, "-c", program, seconds=60, SLURM_STEP_NUM_TASKS="4")
    status, output = run()
    assert status != 0 and problem in output and "set TANGENT_DIFF_INDEPENDENT_TASKS=1" in output
    assert run(TANGENT_DIFF_INDEPENDENT_TASKS="1") == run(ranks=1) == (0, "1\n")


@pytest.mark.thorough
@pytest.mark.parametrize("what, last", [("speed", "speed-up"), ("memory", "memory ratio")])
def test_the_benchmark_reports(what, last):
    status, output = python(ROOT / "benchmarks" / "parallel.py", what, "--scale=1", "--rounds=1", "--steps=2")
    assert status == 0 and re.search(rf"{last}: [\d.]+\n$", output), output


@pytest.mark.thorough
def test_the_dask_example():
    pytest.importorskip("distributed")
    status, output = python(ROOT / "examples" / "dask_map.py")
    slopes = re.findall(r"start \S+: slope (\S+)", output)
    assert status == 0 and len(slopes) == 7, output
    assert float(slopes[0]) == pytest.approx(np.cos(2 * 9.81**0.5), abs=1e-3)  # small swings are harmonic
