"""The derivatives of textbook functions, kept in files. RENEW_SNAPSHOTS=1 accepts a change."""

import ast
import functools
import os
import statistics
from pathlib import Path

import gpt2_model
import pytest
from textbook import FUNCTIONS

from tangent_diff import source

SNAPSHOTS = Path(__file__).parent / "snapshots" / "textbook"


@functools.cache
def emitted(name):
    derivative, arguments, _ = FUNCTIONS[name]
    return str(source(derivative, *arguments))


def code_lines(text):
    """The lines in the bodies of its functions, without comments and blank ones."""
    lines = text.splitlines()
    bodies = [node.body for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)]
    inside = [line.strip() for body in bodies for line in lines[body[0].lineno - 1 : body[-1].end_lineno]]
    return sum(bool(line) and not line.startswith("#") for line in inside)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_source_matches_its_snapshot(name):
    path = SNAPSHOTS / f"{name}.txt"
    if os.environ.get("RENEW_SNAPSHOTS"):
        path.write_text(emitted(name))
    assert emitted(name) == path.read_text(), "if the change is intended, run with RENEW_SNAPSHOTS=1"


def test_source_has_at_most_twice_the_lines_of_a_textbook():
    ratios = [code_lines(emitted(name)) / lines for name, (*_, lines) in FUNCTIONS.items() if lines]
    assert statistics.geometric_mean(ratios) <= 2


def test_gpt2_is_short_at_any_depth():
    derivative, (_, tokens, heads), _ = FUNCTIONS["gpt2"]
    assert source(derivative, gpt2_model.random_weights(60, 24, 50, 20), tokens, heads) == emitted("gpt2")
    assert len(emitted("gpt2").splitlines()) <= 250


@pytest.mark.parametrize("name", FUNCTIONS)
def test_source_has_no_scaffolding(name):
    assert not any(word in emitted(name) for word in ("unbroadcast", "items_", "_used", "-(-"))
