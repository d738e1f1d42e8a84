"""Decides which leaves are trained and which are tied. It sees only paths and classes, so compiling can run it."""

from __future__ import annotations

import fnmatch
import re
from typing import Any, NamedTuple

import numpy as np

from ..rules.table import static
from ..tree.layers import is_read, is_within
from .sharing import OVERLAPPING, TRANSPOSED

_SHOWN = 8


class Leaf(NamedTuple):
    """A floating-point leaf, and the way to it."""

    path: str
    first_path: str  # differs from `path` inside a layer that has appeared before
    steps: tuple[tuple[str, type], ...]  # the path and class of each node, from the root to the leaf
    is_in_layer: bool
    is_stored: bool

    @property
    def is_scalar(self) -> bool:
        return issubclass(self.steps[-1][1], (float, complex, np.generic))

    @property
    def names(self) -> list[str]:
        """The attribute, key or index of each step."""
        paths = [path for path, _ in self.steps]
        parts = [path[len(before) :] for before, path in zip(paths, paths[1:], strict=False)]
        return [re.sub(r"""^\.|^\[['"]?|['"]?\]$""", "", part) for part in parts]

    @property
    def is_read(self) -> bool:
        pairs = zip(self.steps, self.steps[1:], self.names, strict=False)
        return is_read([(cls, name) for (before, cls), (path, _), name in pairs if path[len(before)] == "."])


def _depths(pattern: Any, leaf: Leaf) -> list[int]:
    """Which of the nodes on the way to a leaf the pattern matches."""
    if pattern is float:
        return [len(leaf.steps) - 1] * leaf.is_scalar
    if isinstance(pattern, type):
        return [k for k, (_, cls) in enumerate(leaf.steps) if issubclass(cls, pattern)]
    if pattern.startswith((".", "[")):
        return [k for k, (path, _) in enumerate(leaf.steps) if path == pattern]
    # A key may itself hold dots, as those of a PyTorch state dict do.
    parts = [(part, k) for k, name in enumerate(leaf.names, 1) for part in name.split(".")]
    wanted = pattern.encode("ascii", "backslashreplace").decode().replace("[", ".").replace("]", "").split(".")
    runs = [parts[k : k + len(wanted)] for k in range(len(parts) - len(wanted) + 1)]
    return [run[-1][1] for run in runs if all(map(fnmatch.fnmatchcase, [part for part, _ in run], wanted))]


def _some(items: list[str]) -> str:
    return ", ".join(items[:_SHOWN]) + f" and {len(items) - _SHOWN} more" * (len(items) > _SHOWN)


class _Selection:
    def __init__(self, leaves: list[Leaf], pairs: tuple) -> None:
        self.leaves, self.pairs = leaves, pairs
        self.owners = list(range(len(leaves)))  # of each leaf: the first of those that it is tied to
        self.copies: list[tuple[int, int]] = []  # tied by name, without being one array

    def _paths(self, positions: Any) -> str:
        return _some([f"params{self.leaves[k].path}" for k in positions])

    def _matches(self, keyword: str, patterns: tuple) -> tuple[set[int], set[int]]:
        """The leaves at or under a match, and those that are a match themselves."""
        covered, named = set[int](), set[int]()
        for pattern in patterns:
            if not isinstance(pattern, (str, type)):
                raise TypeError(f"{keyword} takes names, paths and classes, not {pattern!r}")
            found = {k: depths for k, leaf in enumerate(self.leaves) if (depths := _depths(pattern, leaf))}
            if not found and pattern is not float:
                shown = repr(pattern) if isinstance(pattern, str) else pattern.__name__
                raise ValueError(
                    f"{keyword}={shown} matches none of the floats: {self._paths(range(len(self.leaves)))}"
                )
            covered.update(found)
            for k, depths in found.items():
                is_literal = isinstance(pattern, str) and not pattern.endswith("*")
                if depths[-1] == len(self.leaves[k].steps) - 1 and (is_literal or not self.leaves[k].is_stored):
                    named.add(k)
        return covered, named

    def _join(self, j: int, k: int) -> None:
        first, second = sorted((self.owners[j], self.owners[k]))
        if first != second:
            self.owners = [first if owner == second else owner for owner in self.owners]

    def _tie(self, tie: Any, weights: set[int]) -> None:
        positions = {leaf.path: k for k, leaf in enumerate(self.leaves)}
        for k in weights if tie is not False else ():
            if (first := positions[self.leaves[k].first_path]) in weights:
                self._join(first, k)
        shared = {(j, k) for j, k, relation in self.pairs if relation != OVERLAPPING and {j, k} <= weights}
        if tie is True and not any({j, k} <= weights for j, k, _ in self.pairs):
            raise ValueError(
                "tie=True finds no array at two paths. tree.map and parallel.broadcast copy each place apart: "
                "call opt.init before them, or name the places, as in tie=[('embed.w', 'head.w')]"
            )
        for j, k in shared if tie is True else ():
            self._join(j, k)
        for group in tie if isinstance(tie, tuple) else ():
            covered, named = self._matches("tie", group)
            if len(named) < 2 or (covered & weights) - named:
                raise ValueError(f"tie={group!r} should name two or more leaves, but it matches {self._paths(covered)}")
            first, *others = sorted(named)
            for k in others:
                self._join(first, k)
                self.copies += [(first, k)] * ((first, k) not in shared)

    def _undeclared_floats(self, positions: list[int]) -> str:
        names = list(dict.fromkeys(self._short_name(k, positions) for k in positions))
        return (
            f"Numbers beside the arrays of a model may be settings or parameters: {self._paths(positions)}.\n"
            f"  If they are settings, write opt.init(params, freeze={names if len(names) <= _SHOWN else 'float'}), "
            "or freeze=float for every such number.\n"
            f"  To train one, name it in `train`, as in train=['*', {names[0]!r}], and the others in `freeze`."
        )

    def _short_name(self, k: int, allowed: list[int]) -> str:
        """The last name on a leaf's path if that matches only allowed leaves, or else the path."""
        name = self.leaves[k].names[-1]
        matched = {j for j, leaf in enumerate(self.leaves) if not leaf.is_stored and _depths(name, leaf)}
        return name if name.isidentifier() and k in matched and matched <= {*allowed} else self.leaves[k].path

    def _undeclared_ties(self, pairs: list[tuple[int, int, str]]) -> str:
        firsts = {k: j for j, k, _ in reversed(pairs)}
        groups = {j: [j, *sorted(k for k in firsts if firsts[k] == j)] for j in sorted({*firsts.values()})}
        spelled = [tuple(self.leaves[k].path for k in group) for group in groups.values()]
        found = _some([" and ".join(f"params{path}" for path in paths) for paths in spelled])
        if any(relation == OVERLAPPING for _, _, relation in pairs):
            return (
                f"Arrays share memory without being the same or transposed, so they cannot be tied: {found}.\n"
                "  Keep one, and take the view where it is used. To train them apart, use .copy() or tie=False."
            )
        return (
            f"One array is at several paths: {found}.\n"
            "  If it is one parameter, write opt.init(params, tie=True)"
            + f", or tie={spelled}" * (len(spelled) <= _SHOWN)
            + ".\n  To train the places apart, use .copy() or tie=False."
        )

    def trained(self, train: tuple | None, freeze: tuple, tie: Any) -> set[int]:
        everything, leaves = set(range(len(self.leaves))), self.leaves
        chosen, named = (everything, set[int]()) if train is None else self._matches("train", train)
        frozen = self._matches("freeze", freeze)[0]
        weights = {k for k in everything if not leaves[k].is_stored or k in named}
        self._tie(tie, weights)
        owners = self.owners
        live = {owners[k] for k in chosen & weights} - {owners[k] for k in frozen}
        trained = {k for k in everything if owners[k] in live}

        problems = []
        if any(not leaves[k].is_scalar for k in weights):
            settled = {owners[k] for k in named}
            unsure = [k for k in sorted(trained) if leaves[k].is_scalar and leaves[k].is_in_layer]
            if unsure := [k for k in unsure if owners[k] not in settled]:
                problems.append(self._undeclared_floats(unsure))
        apart = [pair for pair in self.pairs if owners[pair[0]] != owners[pair[1]] and tie is not False]
        if apart := [pair for pair in apart if {*pair[:2]} <= weights and {*pair[:2]} & trained]:
            problems.append(self._undeclared_ties(apart))
        if problems:
            raise ValueError("opt.init cannot tell what to train.\n" + "\n".join(problems))
        if leaves and not trained:
            raise ValueError(f"nothing is left to train: each of {self._paths(sorted(everything))} is frozen or stored")
        return trained

    def sure_weights(self, train: tuple) -> set[int]:
        """The parameters that a forward method reads, or that `train` names. The others may be unused or stored."""
        named = self._matches("train", tuple(pattern for pattern in train if pattern != "*"))[1]
        return {self.owners[k] for k, leaf in enumerate(self.leaves) if k in named or leaf.is_read}


def _tie_groups(tie: Any) -> Any:
    if tie is None or isinstance(tie, bool):
        return tie
    if isinstance(tie, tuple) and all(isinstance(group, tuple) for group in tie):
        return tie
    return (tie if isinstance(tie, tuple) else (tie,),)


@static
def select(leaves: tuple, pairs: tuple, train: Any, freeze: Any, tie: Any) -> tuple[Any, tuple, tuple]:
    """(error, roles, copies). An error is its class and message, since one raised here would be a refusal.

    A role is (path of the owner, whether transposed, whether surely a weight) for a trained leaf, and None for another.
    `copies` has the positions of leaves that are tied, and have yet to be found equal.
    """
    selection = _Selection([Leaf(*leaf) for leaf in leaves], pairs)  # the compiler passes plain tuples
    train, freeze = (each if each is None or isinstance(each, tuple) else (each,) for each in (train, freeze))
    try:
        trained = selection.trained(train, freeze or (), _tie_groups(tie))
    except (TypeError, ValueError) as error:
        return (type(error), str(error)), (), ()
    turned = {(j, k) for j, k, relation in pairs if relation == TRANSPOSED}
    sure = selection.sure_weights(train or ())
    roles = [
        (selection.leaves[j].path, (j, k) in turned, j in sure) if k in trained else None
        for k, j in enumerate(selection.owners)
    ]
    return None, tuple(roles), tuple(selection.copies)


@static
def first_path(path: str, repeats: tuple[tuple[str, str], ...]) -> str:
    """Where a place was first met, given (path, earlier path) for the repeated layers around it."""
    for later, earlier in reversed(repeats):
        if is_within(path, (later,)):
            return earlier + path[len(later) :]
    return path
