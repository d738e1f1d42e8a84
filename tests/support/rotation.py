"""Chooses the thorough tests that `make test` runs as well. The choice changes with each commit."""

import collections
import os
import subprocess
import zlib
from pathlib import Path

SMALLEST_FAMILY = 8  # a test with this many cases of one mode always has one of them run


def seed():
    """`TEST_SEED`, or else a number from the commit."""
    if "TEST_SEED" in os.environ:
        return int(os.environ["TEST_SEED"])
    commit = subprocess.run("git rev-parse HEAD", shell=True, cwd=Path(__file__).parent, capture_output=True).stdout
    return zlib.crc32(commit) % 10_000


def family(item):
    """A test function, and the mode if it has several."""
    return f"{item.nodeid.partition('[')[0]} {getattr(getattr(item, 'callspec', None), 'params', {}).get('mode', '')}"


def sample(items, one_in, seed):
    """Every `one_in`-th case of each family, so that so many seeds in a row cover all."""
    families = collections.defaultdict(list)
    for item in items:
        families[family(item)].append(item)
    chosen = []
    for name, cases in families.items():
        stride = min(one_in, len(cases)) if len(cases) >= SMALLEST_FAMILY else one_in
        chosen += cases[(seed + zlib.crc32(name.partition(" ")[0].encode())) % stride :: stride]
    return chosen
