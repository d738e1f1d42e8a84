"""Checks the derivatives of random programs, and writes each failing program, shrunk, to a file."""

import argparse
import ast
import gc
import hashlib
import random
import re
import sys
import time
from pathlib import Path

from tangent_diff.transforms.pipeline import settings

from . import models
from .campaign import Campaign
from .grammar import FAMILIES
from .oracles import Fault, Plan, Undecided, check
from .planting import PlantingCampaign
from .semantics import oracles as semantics
from .semantics.campaign import SemanticsCampaign

PROGRESS_EVERY = 250


def replay(paths: list[Path]) -> int:
    failures = 0
    for path in paths:
        text = path.read_text()
        plan = ast.literal_eval(text.rpartition("PLAN = ")[2])
        try:
            if models.HEADER in text:
                models.check(text)
            elif "calls" in plan:
                semantics.check(text, semantics.Plan(**plan))
            else:
                check(text, Plan(**plan))
        except (semantics.Refused, Undecided) as reason:
            print(f"{path}: {type(reason).__name__.lower()} ({reason})\n")
        except Fault as fault:
            failures += 1
            print(f"{path}: {fault}\n")
    print(f"{failures} of {len(paths)} still fail")
    return 1 if failures else 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="make fuzz ARGS=", description=__doc__)
    add = parser.add_argument
    add("--count", type=int, default=2000, help="how many different programs (default: %(default)s)")
    add("--seed", type=int, default=random.randrange(10**6), help="default: a new one")
    add("--order", type=int, default=Campaign.order, help="the highest order to check (default: %(default)s)")
    add("--statements", type=int, default=Campaign.max_statements, help="program size (default: %(default)s)")
    add("--semantics", action="store_true", help="small programs on types, identities, errors and earlier calls")
    add("--planted", action="store_true", help="programs that drop or pin NaNs, infinities and zeros in their data")
    add("--models", action="store_true", help="loops over layers and helpers, compared with the unrolled code")
    add("--careful", action="store_true", help="skip the lean tier, so that every program tests the careful one")
    add("--families", nargs="+", choices=[*FAMILIES, *SemanticsCampaign.families], help="the kinds of statement to use")
    add("--shrink-seconds", type=float, help="per fault (default: 15, or 1 with --semantics)")
    add("--jit", type=float, help="the share of programs to run with jit=True (default: 0.2, or 0.01 with --semantics)")
    add("--outlining", type=float, default=0.0, help="the share of programs with statements left to run time at random")
    add("--batched", type=float, default=0.1, help="the share that compares vmap with a loop (default: 0.1)")
    add("--sparse", type=float, default=0.1, help="the share that compares sparse matrices with dense (default: 0.1)")
    add("--history", type=float, help="with --semantics, the share that is called several times (default: 0.15)")
    add("--higher", type=float, help="with --semantics, the share at second order and in forward mode (default: 0.03)")
    add("--out", type=Path, default=Path("build/fuzz"), help="folder for failing programs (default: %(default)s)")
    add("--replay", nargs="+", type=Path, metavar="FILE", help="check programs that an earlier run wrote")
    options = parser.parse_args()
    if options.replay:
        return replay(options.replay)

    def save(report: str) -> None:
        kind = re.sub(r"\W+", "_", report.splitlines()[0]).strip("_")[:60]
        path = options.out / kind / f"{hashlib.sha1(report.encode()).hexdigest()[:8]}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(report)
        print(path if options.models else f"program {campaign.tally.total()}: {path}", flush=True)

    if options.models:
        tally = models.run(options.seed, options.count, save)
        print(f"seed {options.seed}: {dict(tally)}")
        return 1 if tally["faulty"] else 0

    def show_progress() -> None:
        if (done := campaign.tally.total()) % PROGRESS_EVERY == 0:
            each = (time.process_time() - start) / done
            print(f"{done} of {options.count}: {campaign.faults.total()} faulty, {each:.3f} s a program", flush=True)

    kind = SemanticsCampaign if options.semantics else PlantingCampaign if options.planted else Campaign
    settings.careful = options.careful
    if unknown := set(options.families or ()) - set(kind.families):
        parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(kind.families)}")
    if not options.semantics and (options.history, options.higher) != (None, None):
        parser.error("--history and --higher need --semantics")
    given = {"families": options.families, "shrink_seconds": options.shrink_seconds}
    given |= {"history_share": options.history, "higher_share": options.higher}
    given = {name: value for name, value in given.items() if value is not None}
    campaign = kind(options.seed, order=options.order, max_statements=options.statements, **given)
    campaign.jit_share = (0.01 if options.semantics else 0.2) if options.jit is None else options.jit
    campaign.outlining_share, campaign.sparse_share = options.outlining, options.sparse
    campaign.batched_share = options.batched
    campaign.on_report, campaign.on_progress = save, show_progress
    gc.set_threshold(100_000)  # the compiler makes many small objects; this saves a seventh of the time
    start = time.process_time()
    try:
        campaign.run(options.count)
    except KeyboardInterrupt:
        print("interrupted")
    print(f"{campaign.summary()}\n{time.process_time() - start:.0f} s of CPU time")
    return 1 if campaign.faults else 0


if __name__ == "__main__":
    sys.exit(main())
