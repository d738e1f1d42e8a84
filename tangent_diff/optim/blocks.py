"""Runs an update on a part of a large array at a time, so that its intermediate values stay in the cache."""

from typing import Any

import numpy as np

from ..frontend.calls.operators import INTRINSICS

BLOCK_BYTES = 1 << 17  # the seven or eight blocks of an Adam step fit a second-level cache of 1 MiB


def in_blocks(update: Any, decay: Any, x: Any, d_x: Any, old: dict) -> tuple[Any, dict]:
    """`update(decay, x, d_x, old, out)`, where `out` may have arrays for the results, under their names and `x`."""
    slots = [name for name in old if name != "step"]
    arrays = [x, d_x, *[old[name] for name in slots]]
    if not all(isinstance(array, np.ndarray) for array in arrays) or x.nbytes < 2 * BLOCK_BYTES:
        return update(decay, x, d_x, old, {})
    is_flat = all(array.flags.c_contiguous for array in arrays)

    def rows(array: np.ndarray) -> np.ndarray:
        return array.reshape(-1) if is_flat else array.T if x.flags.fnc else array

    inputs, length = [rows(array) for array in arrays], len(rows(x))
    height = max(1, BLOCK_BYTES * length // x.nbytes)

    def run(part: slice, out: dict) -> dict:
        x_part, d_part, *buffers = [array[part] for array in inputs]
        moved, new = update(decay, x_part, d_part, dict(zip(slots, buffers, strict=True), step=old["step"]), out)
        return {**new, "x": moved}

    layout = run(slice(0), {})  # the update decides which buffers there are next
    results = {name: np.empty_like(x, subok=False) for name in layout if name != "step"}
    outputs = {name: rows(array) for name, array in results.items()}
    for start in range(0, length, height):
        part = slice(start, start + height)
        out = {name: array[part] for name, array in outputs.items()}
        new = run(part, out)
        for name, block in out.items():
            if new[name] is not block:
                block[...] = new[name]
    return results.pop("x"), {"step": layout["step"], **results}


INTRINSICS[in_blocks] = lambda cx, update, *args: cx.call(_whole, update, *args)


def _whole(update: Any, decay: Any, x: Any, d_x: Any, old: dict) -> tuple[Any, dict]:
    return update(decay, x, d_x, old, {})
