"""Every pass, in running order. Each can be disabled."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..ir.nodes import free_variables
from ..ir.verifier import InvalidIR, fingerprint, verify
from .rewriter import Rewriter
from .simplify import branches, copies, dead_code, folding, lengths, sums
from .stability import idioms, shifts, slopes
from .tune import (
    blocks,
    buffers,
    contractions,
    formulas,
    invariants,
    lists,
    masks,
    outer_products,
    python_floats,
    rotations,
    scalar_replacement,
    scatters,
    sinking,
    spellings,
    splits,
    tapes,
    updates,
    vector_writes,
    vectorising,
)


class Stage(enum.Enum):
    LOOPS = "the traced function"
    WRITES = "the same, with or without loops"
    PREPARE = "any function that is about to be reversed"
    PROXIES = "the same; these give some values the derivative of a proxy, which is equal but for rounding"
    CAREFUL = "likewise, for a careful pass only"
    STABILITY = "the same; these only find where the adjoints must depart from the chain rule"
    SIMPLIFY = "the function with its backward pass"
    TUNE = "a function that will not be differentiated again, before kernels are taken out of it"
    SPELL = "what the kernels have left to NumPy"


class Pass(NamedTuple):
    stage: Stage
    apply: Callable[[Rewriter], Any]
    then: str = ""  # cleanup passes to run afterwards, unless nothing has changed since they last ran


PASSES = {
    "lists": Pass(Stage.LOOPS, lists.lists_to_arrays),
    "vectorising": Pass(Stage.LOOPS, vectorising.vectorise),
    "vector_writes": Pass(Stage.LOOPS, vector_writes.replace_writes),
    "in_place": Pass(Stage.WRITES, vector_writes.replace_updates),
    "rotations": Pass(Stage.WRITES, rotations.separate_carries),
    "branches": Pass(Stage.PREPARE, branches.thread_branches),
    "scalar_replacement": Pass(Stage.PREPARE, scalar_replacement.split_short_vectors),
    "idioms": Pass(Stage.PREPARE, idioms.stabilise),
    "slopes": Pass(Stage.PROXIES, slopes.stable_slopes),
    "roots": Pass(Stage.CAREFUL, slopes.roots_of_exponentials),
    "shifts": Pass(Stage.STABILITY, shifts.cancelled_shifts),
    "dead_code": Pass(Stage.SIMPLIFY, dead_code.remove_dead_code),
    "folding": Pass(Stage.SIMPLIFY, folding.fold_operations),
    "lengths": Pass(Stage.SIMPLIFY, lengths.resolve_lengths, "dead_code"),
    "sums": Pass(Stage.SIMPLIFY, sums.collect_like_terms, "folding dead_code"),
    "copies": Pass(Stage.SIMPLIFY, copies.elide_copies, "folding dead_code"),
    "plain_forms": Pass(Stage.TUNE, spellings.use_plain_forms, "dead_code folding dead_code"),
    "invariants": Pass(Stage.TUNE, invariants.hoist_invariants, "dead_code folding dead_code"),
    "taped_lengths": Pass(Stage.TUNE, tapes.tape_lengths, "dead_code lengths copies"),
    "sinking": Pass(Stage.TUNE, sinking.skip_zeros, "dead_code"),
    "updates": Pass(Stage.TUNE, updates.merge_updates, "folding dead_code"),
    "scatters": Pass(Stage.TUNE, scatters.keep_sparse, "dead_code folding copies dead_code"),
    "formulas": Pass(Stage.TUNE, formulas.shorten_formulas, "dead_code folding copies dead_code"),
    "last_steps": Pass(Stage.TUNE, invariants.skip_last_steps),
    "input_lengths": Pass(Stage.TUNE, buffers.measure_inputs),
    "postponing": Pass(Stage.TUNE, invariants.postpone_results),
    "splits": Pass(Stage.SPELL, splits.spell_splits, "dead_code"),
    "blocks": Pass(Stage.SPELL, blocks.run_in_blocks),
    "contractions": Pass(Stage.SPELL, contractions.contract),
    "outer_products": Pass(Stage.SPELL, outer_products.gather_outer_products, "dead_code"),
    "masks": Pass(Stage.SPELL, masks.spell_masks, "dead_code"),
    "spellings": Pass(Stage.SPELL, spellings.spell_plainly, "dead_code"),
    "buffers": Pass(Stage.SPELL, buffers.reuse_buffers),
    "floats": Pass(Stage.SPELL, python_floats.use_python_floats),
}


@dataclass
class Settings:
    """Switches for tests and for `debug_nans`."""

    disabled: set[str] = field(default_factory=set)
    verify: bool = False
    careful: bool = False  # skip the lean tier
    keeps_shape: bool = True  # keep loops over layers, and helpers as functions
    pushes_forward: bool = True  # otherwise every tangent comes from transposing a backward pass
    magnify: int = 1  # multiplies size estimates, so that small tests exercise the tuning of large inputs


settings = Settings()


def run(rw: Rewriter, *stages: Stage) -> dict[str, Any]:
    """Run the passes of these stages, and return their results by name."""
    found = {}
    for name, each in PASSES.items():
        if each.stage in stages:
            found[name] = run_pass(rw, name)
            tidy(rw, each.then)
    return found


def tidy(rw: Rewriter, names: str) -> None:
    for name in names.split():
        if name not in rw.settled:
            run_pass(rw, name)


def run_pass(rw: Rewriter, name: str) -> Any:
    rw.commit()
    function = rw.function
    if settings.verify:
        assert settings.disabled <= PASSES.keys(), f"no such pass: {settings.disabled - PASSES.keys()}"
        inputs, before = {*function.params, *free_variables(function.body, function.result)}, fingerprint(function)
        if not rw.settled:
            verify(function, inputs)
    version = rw.version
    found = None if name in settings.disabled else PASSES[name].apply(rw)
    rw.commit()
    if settings.verify and rw.version != version:
        verify(function, inputs)
    elif settings.verify and fingerprint(function) != before:
        raise InvalidIR(f"the pass {name} has changed the function without saying so")
    rw.settled.add(name)
    return found
