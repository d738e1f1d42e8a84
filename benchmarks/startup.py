"""The first call with jit=True in a new process: with an empty cache, and then with the kernels on disk."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from workloads import WORKLOADS

PROGRAM = """
import sys, time
from run import use_one_thread
clock = use_one_thread()
from tangent_diff import grad
from workloads import WORKLOADS
workload = WORKLOADS[sys.argv[1]]
args, start = workload.make_args(), clock()
import llvmlite.binding
imported = clock()
grad(workload.fn, workload.argnums, jit=True)(*args)
print(imported - start, clock() - imported)
"""


def first_call(name, cache):
    """CPU seconds for importing llvmlite, and for the call."""
    environment = os.environ | {"TANGENT_DIFF_CACHE": cache}
    command = [sys.executable, "-c", PROGRAM, name]
    done = subprocess.run(command, cwd=Path(__file__).parent, env=environment, capture_output=True, check=True)
    return [float(seconds) for seconds in done.stdout.split()]


def main():
    print(f"{'workload':16}{'llvmlite':>14}{'empty cache':>14}{'from the cache':>16}")
    for name in sys.argv[1:] or WORKLOADS:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = first_call(name, cache), min((first_call(name, cache) for _ in range(2)), key=sum)
        print(f"{name:16}{warm[0]:12.2f} s{cold[1]:12.2f} s{warm[1]:14.2f} s", flush=True)


if __name__ == "__main__":
    main()
