"""Replaces `runtime.errors` in an exported module, which has no user source to point to."""

from __future__ import annotations


class DifferentiationError(Exception):
    """The derivative cannot be computed."""

    def __init__(self, problem: str, chain: object = None, why: str = "", remedy: str = "") -> None:
        super().__init__("\n  ".join(filter(None, (problem, why, remedy))))


def running_chain() -> list:
    return []
