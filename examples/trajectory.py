"""Swings up a pole on a cart by direct collocation, with sparse constraints and a sparse Hessian for SciPy."""

import numpy as np
from common import figure
from scipy.optimize import Bounds, NonlinearConstraint, minimize

from tangent_diff import grad, hessian, jacobian, sparsity

SECONDS, MOST_FORCE = 2.0, 20.0
START, GOAL = np.zeros(4), np.array([1.0, np.pi, 0.0, 0.0])  # position, angle, and their rates


def rates(state, force):
    """A cart of 1 kg, and 0.3 kg on a pole of 0.5 m that hangs down at the angle 0."""
    sin, cos = np.sin(state[1]), np.cos(state[1])
    push = (force + 0.3 * sin * (0.5 * state[3] ** 2 + 9.8 * cos)) / (1 + 0.3 * sin**2)
    return np.array([state[2], state[3], push, -2 * (push * cos + 9.8 * sin)])


def defects(z):
    """Zero if the knots, each a state and a force, obey the trapezoidal rule and join the start to the goal."""
    knots = z.reshape(-1, 5)
    step, gaps = SECONDS / (len(knots) - 1), np.empty((len(knots) - 1, 4))
    for k in range(len(gaps)):
        now, then = knots[k], knots[k + 1]
        gaps[k] = then[:4] - now[:4] - step / 2 * (rates(now[:4], now[4]) + rates(then[:4], then[4]))
    return np.concatenate([knots[0, :4] - START, gaps.ravel(), knots[-1, :4] - GOAL])


def effort(z):
    return np.trapezoid(z[4::5] ** 2, dx=SECONDS / (len(z) // 5 - 1))


def weighted_defects(z, multipliers):
    return multipliers @ defects(z)


def run(count=61):
    guess = np.column_stack([np.linspace(START, GOAL, count), np.zeros(count)]).ravel()
    limits = np.tile([np.inf] * 4 + [MOST_FORCE], count)
    slopes, curvature = jacobian(defects, sparse=True), hessian(weighted_defects, sparse=True)
    patterns = sparsity(slopes, guess), sparsity(curvature, guess, np.zeros(4 * count + 4))
    print(f"{len(guess)} unknowns; the Jacobian has {patterns[0].nnz} entries, and the Hessian {patterns[1].nnz}")
    found = minimize(
        effort,
        guess,
        method="trust-constr",
        jac=grad(effort),
        hess=hessian(effort, sparse=True),
        bounds=Bounds(-limits, limits),
        constraints=NonlinearConstraint(defects, 0, 0, slopes, curvature),
    )
    print(
        f"after {found.nit} iterations the effort is {found.fun:.2f}, and the worst defect {found.constr_violation:.0e}"
    )
    return found.x.reshape(-1, 5), *patterns


def draw(knots, slopes, curvature):
    with figure("trajectory", 3) as (motion, left, right):
        for k, (x, angle) in enumerate(knots[::2, :2]):
            shade = 0.15 + 0.85 * 2 * k / len(knots)
            motion.plot([x, x + 0.5 * np.sin(angle)], [0, -0.5 * np.cos(angle)], "o-", c="C0", ms=3, alpha=shade)
        motion.set(title="the pole, from light to dark", aspect="equal")
        for axes, pattern, title in [
            (left, slopes, "Jacobian of the constraints"),
            (right, curvature, "their Hessian"),
        ]:
            axes.spy(pattern[:40, :40], markersize=4)
            axes.set(title=f"{title}, top left corner")


if __name__ == "__main__":
    draw(*run())
