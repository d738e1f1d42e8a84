"""Checks that run on every rank of one job: `mpiexec -n 3 python ranks.py FOLDER NAME ...`.

Each rank appends a line of JSON for each check to its own file in FOLDER. `test_ranks.py` launches this.
"""

import json
import os
import sys
import traceback
import warnings
from pathlib import Path

import checks_collectives
import checks_data_parallel

from tangent_diff import parallel
from tangent_diff.transforms.pipeline import settings

CHECKS = {
    name.removeprefix("check_"): function
    for module in (checks_collectives, checks_data_parallel)
    for name, function in vars(module).items()
    if name.startswith("check_") and function.__module__ == module.__name__
}


def main():
    settings.verify = True
    comm = parallel.init()
    with (Path(sys.argv[1]) / f"{comm.rank}.jsonl").open("w") as report:
        for name in sys.argv[2:]:
            try:
                with warnings.catch_warnings(record=True, action="always") as caught:
                    CHECKS[name](comm)
                assert not caught, caught[0]
            except BaseException:
                print(json.dumps([name, traceback.format_exc()]), file=report, flush=True)
                os._exit(1)  # the others may be waiting for this rank
            print(json.dumps([name, None]), file=report, flush=True)


if __name__ == "__main__":
    main()
