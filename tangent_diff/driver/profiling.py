"""Collects what the runs of one signature show, and tells when its program is worth compiling again."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ..frontend.flow.feedback import Feedback, Profile
from ..runtime import patterns, tiers

_QUIET_RUNS = 2  # sampling stops after this many runs that show nothing new
_MOST_REVISIONS = 6  # after these, only a failed speculation leads to another


class Profiler:
    def __init__(self) -> None:
        self.profile = Profile()
        self.revision = 0
        self.on_revision: Callable[[], None] = lambda: None
        self._quiet = 0

    def watching(self, function: Callable[..., Any], feedback: Feedback) -> Callable[..., Any]:
        """`function`, with what it notes and misses added to the profile."""
        sites, noted = list(feedback.sites), feedback.noted

        def run(*inputs: Any) -> Any:
            is_sampling = bool(noted) and self._quiet < _QUIET_RUNS and self.revision < _MOST_REVISIONS
            token = patterns.running.set(notes := patterns.Notes(is_sampling))
            try:
                result = function(*inputs)
            finally:
                patterns.running.reset(token)
            if notes.is_sampling or notes.missed is not None:
                has_ended = result is not tiers.FAILED and result is not tiers.MISSED
                self._learn(notes, sites, noted if has_ended else set())
            return result

        return run if sites else function

    def follow(self, feedback: Feedback) -> None:
        """Learn from a call at run time once one of its sites is hot, or has missed."""
        if (notes := feedback.notes) is not None and feedback.sites:
            notes.is_sampling = self.revision < _MOST_REVISIONS
            notes.on_news = functools.partial(self._learn, notes, list(feedback.sites), set())

    def _learn(self, notes: patterns.Notes, sites: list, passed: set) -> None:
        profile = self.profile  # no lock is needed: what a race loses, a later miss adds again
        is_new = notes.missed is not None or not passed <= profile.passed_over
        profile.passed_over |= passed
        for number, found in list(notes.patterns.items()):
            before = profile.patterns.get(sites[number])
            profile.patterns[sites[number]] = found = found if before is None else patterns.widen(before, found)
            is_new |= found != before
        if notes.missed is not None:
            profile.reached.add(sites[notes.missed])
        self._quiet = 0 if is_new else self._quiet + 1
        if is_new:
            self.revision += 1
            self.on_revision()
