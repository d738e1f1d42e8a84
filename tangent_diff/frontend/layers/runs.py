"""A *run* is a stretch of a list whose items are alike. It is a speculation that only loops over all of it use them.

The list holds a placeholder, or *member*, for each item, and so can be sliced, zipped and measured as ever. Any other
use of a member restarts the compilation with that item outside the run.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from ...ir.nodes import Var
from ...ir.types import Speculation
from ..signals import Restart
from ..values import Ref, State

ROLLING = Speculation("loops over runs stay loops")
_MOST_LESSONS = 8  # each costs a trace
Cuts = dict[Hashable, list[set[int]]]  # {list: the places at which each earlier attempt found that its runs must end}


@dataclass(eq=False)
class Run:
    rolling: Rolling
    key: Hashable  # names its list, or the loop that made it, in every attempt
    start: int
    members: list = field(default_factory=list)
    # (the loop's index, whether it goes from the last to the first) -> the item. Emitted at the head of a loop.
    open: Callable[[Var, bool], Any] | None = None
    is_optional: bool = False  # the members are real values, so anything may use them
    is_seeded: bool = False

    def cut(self, *places: int) -> NoReturn:
        """Restart with the run ending at these places in it."""
        cuts = self.rolling.cuts
        lessons = cuts.setdefault(self.key, [])
        lessons.append({self.start + place for place in places})
        if self.open is None or len(lessons) > 2:
            self.give_up()
        raise Restart(ROLLING) if sum(map(len, cuts.values())) > _MOST_LESSONS else Restart()

    def separate(self, member: Any) -> NoReturn:
        place = self.rolling.members[member][1]
        self.cut(place, place + 1)

    def give_up(self) -> NoReturn:
        self.rolling.give_up([self])


@dataclass(eq=False)
class Visit:
    """The item that stands for all of a run in one loop."""

    run: Run
    is_reversed: bool
    items: Var  # the list
    value: Any = None
    seeds: list[Var] = field(default_factory=list)
    initial: dict[Ref, dict] = field(default_factory=dict)  # what each of its containers held at first
    inner: list[Run] = field(default_factory=list)
    containers: set[Var] = field(default_factory=set)


class Rolling:
    def __init__(self, cuts: Cuts) -> None:
        self.cuts = cuts
        self.owner: Any = None  # the derivative whose function is being traced
        self.members: dict[Var | Ref, tuple[Run, int]] = {}
        self.runs: list[Run] = []  # those in the differentiated arguments, but not within another
        self.visits: dict[Var, Visit] = {}  # by the variable that holds the row
        self.tapes: dict[Run, tuple[Var, Ref]] = {}  # for the runs that a loop has appended, and their lists
        self.containers: list[Any] = []  # the columns that hold lists, dicts or instances
        self.loops: dict[Any, Speculation] = {}
        self.is_pending = False  # something relies on `driver.modes.layers` to finish the function

    def add(self, run: Run, members: list) -> None:
        run.members = members
        self.members.update({member: (run, place) for place, member in enumerate(members)})

    def give_up(self, runs: list[Run]) -> NoReturn:
        """Restart with the lists that these runs are in written out."""
        self.cuts.setdefault(None, []).append(set())
        is_hopeless = sum(map(len, self.cuts.values())) > _MOST_LESSONS
        raise Restart(ROLLING) if is_hopeless else Restart(*{Speculation(run.key) for run in runs})

    def run_of(self, value: Any) -> Run | None:
        return self.members[value][0] if isinstance(value, (Var, Ref)) and value in self.members else None

    def holds_a_run(self, state: State, sequence: Any) -> bool:
        """Whether a loop over this list or tuple could stay a loop."""
        held = state.heap.get(sequence) if isinstance(sequence, Ref) and sequence.cls is list else None
        items = held.items.values() if held else sequence if type(sequence) is tuple else ()
        return bool(self.members) and any((run := self.run_of(each)) and run.open for each in items)
