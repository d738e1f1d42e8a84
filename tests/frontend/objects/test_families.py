"""Objects in lists whose length only run time knows keep their types, and any two of them may be one."""

import dataclasses

import numpy as np
import pytest
from differences import assert_gradient

from tangent_diff import grad, source

X = np.array([0.9, 1.3, 0.7, 0.4])
TYPED, OTHERS = [], []


def among(programs):
    return lambda f: programs.append(f) or f


@dataclasses.dataclass(eq=False)
class Body:
    position: float
    speed: float = 0

    def pull(self, other):
        self.speed += 0.1 * np.sin(other.position - self.position)


@among(TYPED)
def bodies_that_interact(x):
    bodies = [Body(value) for value in x]
    for _ in range(len(x) - 2):
        for body in bodies:
            for other in bodies:
                if other is not body:
                    body.pull(other)
                other.position += 0.1 * body.speed
    return sum(body.position**2 for body in bodies)


@among(TYPED)
def a_table_of_lists(x):
    table = [[0] * len(x) for _ in x]
    for i in range(len(x)):
        for j in range(len(x)):
            table[i][j] = np.sin(table[i - 1][j] + table[i][j - 1]) + x[i] * x[j]
    return table[-1][-1]


@among(TYPED)
def one_object_under_two_names(x):
    first = Body(x[0])
    bodies = [first for _ in x]
    bodies[-1].position *= x[1]
    kept, again = bodies[0], bodies[1]
    first.position += x[2] * first.position
    kept.speed = x[3]
    return again.position * again.speed * first.speed * (kept is first)


@among(TYPED)
def one_list_under_two_names(x):
    row = [x[0], x[1]]
    rows = [row for _ in x]
    rows[-1].append(x[2])
    rows[0][0] = x[3] ** 2
    return len(row) * row[0] * row[-1]


@among(TYPED)
def the_best_record_is_changed(x):
    records = [{"score": np.sin(3 * value), "state": x * value} for value in x]
    best = max(records, key=lambda record: record["score"])
    best["score"] *= x[0]
    best["state"] += x
    return sum(record["score"] * record["state"][1] for record in records)


@among(TYPED)
def an_object_is_carried_by_a_loop(x):
    bodies = [Body(value) for value in x]
    last = bodies[0]
    for body in bodies:
        body.position *= 1 + last.position
        last.position += body.position
        last = body
    bodies.remove(last)
    return bodies[-1].position * last.position


@among(OTHERS)
def an_attribute_changes_its_type(x):
    bodies = [Body(value) for value in x]
    total = sum(body.position for body in bodies)
    bodies[1].position = x
    return total * sum(np.sum(body.position) for body in bodies)


@among(OTHERS)
def an_attribute_is_added(x):
    bodies = [Body(value) for value in x]
    bodies[1].mass = x[0]
    return sum(body.position * getattr(body, "mass", 2.0) for body in bodies)


def spread(body, x):
    body.position = body.position * x


@among(OTHERS)
def unknown_code_changes_a_member(x):
    bodies = [Body(value) for value in x]
    kept, again = bodies[2], bodies[-2]
    [spread, print][int(x[0] > 5)](bodies[2], x)
    total = np.sum(kept.position * bodies[2].position)
    kept.speed, again.speed = x[0], x[1]
    return total * kept.speed


@among(OTHERS)
def members_that_hold_each_other(x):
    bodies = [Body(value) for value in x]
    for k in range(len(x)):
        bodies[k].speed = bodies[k - 1]
    bodies[0].speed.speed.position *= x[0]
    return bodies[1].speed.speed.speed.position * bodies[2].position


@pytest.mark.parametrize("f", TYPED + OTHERS)
def test_first_order(f):
    assert_gradient(f, X, order=1)
    assert f in OTHERS or "runtime.forward" not in source(grad(f), X)


@pytest.mark.thorough
@pytest.mark.parametrize("f", TYPED + OTHERS)
def test_second_order(f):
    assert_gradient(f, X)
