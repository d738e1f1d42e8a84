"""What must be measured in a new process: a first call, and a given number of threads."""

import functools
import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import run


@functools.cache
def programs():
    """Importing them imports NumPy, which must wait for `use_one_thread`."""
    from kernels.held_out import HELD_OUT
    from kernels.patterns import PATTERNS
    from kernels.threaded import THREADED

    return HELD_OUT | PATTERNS | THREADED


def first_call(name, scale):
    """CPU seconds from just before `grad`, so that loading the back end counts. None if the call raises."""
    clock = run.use_one_thread()
    from tangent_diff import grad

    program = programs()[name]
    args, start = program.make_args(scale), clock()
    try:
        grad(program.fn, program.argnums, jit=True)(*args)
    except Exception:  # the caller meets it again, and reports it
        return None
    return clock() - start


def wall_time(name, scale, seconds):
    """The best time of the gradient with jit=True, and a digest of its bits."""
    import numpy as np

    from tangent_diff import grad

    program = programs()[name]
    args = program.make_args(scale)
    gradient = functools.partial(grad(program.fn, program.argnums, jit=True), *args)
    found = gradient()
    # The function itself is too slow for differences at this size.
    for got, expected in zip(found, grad(program.fn, program.argnums)(*args), strict=True):
        assert np.linalg.norm(got - expected) <= 1e-10 * np.linalg.norm(expected), "jit=True changes the gradient"
    run.warm_heap()
    times = []
    while len(times) < 5 or sum(times) < seconds:
        times.append(run.time_batch(gradient, 1, time.perf_counter))
    digest = hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in found)).hexdigest()
    return {"seconds": min(times), "digest": digest}


def in_new_process(function, *args, **variables):
    """Call a function of this module, with these environment variables."""
    command = [sys.executable, "-m", __name__, function.__name__, json.dumps(args)]
    folder = Path(run.__file__).parent
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
