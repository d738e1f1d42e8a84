"""Programs with NaN, infinity and zero planted in data that they drop, or that pins what it meets.

A table of four rows goes through steps that keep its rows apart, and the planted rows are left out at the end.
"""

import random
import textwrap
from dataclasses import dataclass, replace

from hypothesis import strategies as st

from .campaign import Campaign
from .generator import CHOICES
from .grammar import options, paragraphs
from .oracles import Plan

HELPERS = {
    "deep": "def deep(h, v, k):\n    return np.sin(h) if k <= 0 else deep(h * v, v, k - 1)",
    "checkpoint": "from tangent_diff import checkpoint",
    "special": "from scipy import special",
}
STARTS = options("""
    data * x | data @ a | data + t | x / data | np.sqrt(data * (2 + x)) | np.log(data * (2 + t)) | data ** (2 + x)
    (data - x) ** 2 | np.einsum('ij,kj->ik', data, a) | np.exp(data * t) | np.dot(data, np.outer(x, x)) | data / (2 + a)
""")
STEPS = paragraphs("""
h = np.tanh(h @ a)

h = np.sin(h) * x + t

h = h / (2 + h**2)

h = np.sqrt(1 + h * h) * np.cos(a)

h = (a @ np.sin(h).T).T

h = np.einsum('ij,jk,ik->ik', np.cos(h), a, h)

h = h - h.mean(axis=1, keepdims=True) * t

h = np.exp(np.sin(h)) / np.exp(np.sin(h)).sum(axis=1, keepdims=True)

h = special.softmax(h, axis=1) + special.logsumexp(h, axis=1)[:, None]

h = np.cumsum(np.sin(h), axis=1) + np.cumprod(np.cos(h), axis=1)

h = np.sin(h) * h.max(axis=1)[:, None] + np.cos(h).prod(axis=1, keepdims=True)

h = np.concatenate([np.sin(h[:, 2:]), h[:, :2] * t], axis=1)

h = np.sin(h.reshape(4, 2, 2) @ a[:2, :2]).reshape(4, 4)

h = np.cos(h[:, [0, 0, 3, 1]] * x)

h = np.linalg.solve(a + 5 * np.eye(4), np.sin(h).T).T

h = np.array([np.convolve(np.sin(row), x, 'same') for row in h])

h = np.stack([np.sin(a @ h[i]) for i in range(len(h))])

h = np.array([[np.sin(e * t) for e in row] for row in h])

h = np.where(x > 0.137, np.sin(h), h * t)

h = np.maximum(np.sin(h), -0.291) * np.linalg.norm(np.cos(h), axis=1)[:, None]

h = np.fft.ifft(np.fft.fft(np.sin(h), axis=1) * x, axis=1).real

h = deep(np.cos(h), x, n)

h = checkpoint(lambda h, a: np.sin(h @ a))(h, a)

for i in range(n + 1):
    h = np.sin(h @ a + x)

if t > 0.137:
    h = np.sin(h * x)

if flag:
    h = np.cos(h @ a)
else:
    h = np.tanh(h) * t

h = h.copy()
for j in range(1, 4):
    h[:, j] = np.sin(h[:, j] * h[:, j - 1] + x[j])

out = np.zeros((4, 4))
for i in range(4):
    state = t
    for j in range(4):
        state = np.sin(state * h[i, j] + x[j])
        out[i, j] = state
h = out

layers = [np.sin(h)]
for i in range(n):
    layers.append(np.sin(layers[-1] * x))
h = layers[-1] * layers[0]

kept = {}
for i in range(len(h)):
    kept[i] = np.sin(h[i] @ x)
h = np.outer([kept[0], kept[1], kept[2], kept[3]], x)
""")
DROPS = paragraphs("""
loss = np.sum(h[good] ** 2)

loss = np.sum(np.where(good[:, None], h * h, 0.0))

loss = np.sin(h @ x)[np.flatnonzero(good)].mean()

loss = np.sum(np.cos(h[FIRST : FIRST + 1]))

loss = np.sum(np.sin(h), where=good[:, None])

loss = np.nansum(np.sin(h) + np.where(good, 0.0, np.nan)[:, None])

loss = sum(np.sin(row @ x) for row, is_good in zip(h, good) if is_good)

loss = 0.0
for i in range(len(h)):
    error = (h[i] @ x - t) ** 2
    if good[i]:
        loss += error

h = np.sin(h)
h[~good] = 0.0
loss = np.sum(h @ a)

errors = np.sum(h**2, axis=1)
loss = errors[FIRST] * t
""")
# `p` and `q` are positive, `dose` holds a zero, and `limit` an infinity.
POSITIVE = options("2 + x | np.exp(x * t) | 1.5 + np.sin(a @ x) | 2 + t | 1 + loss**2 / (1 + loss**2) | 2 + a[0] * x")
PINS = options("""
    np.sqrt(dose * p) | (dose / p) ** q | np.exp(-((dose / p) ** (0.3 * q))) | 1 / (1 + (p / dose) ** q)
    np.exp(q * np.log(dose * p)) | np.sqrt(p * dose * q) | np.exp(-p / dose) | np.sqrt(np.diag(dose) @ (p * (2 + x)))
    np.exp(-limit * p) | np.tanh((limit - p) / q) | 1 / (1 + (limit / p) ** q) | p / (q + limit) | np.arctan(limit * p)
    special.expit(q * (np.log(dose) - np.log(p))) | special.ndtr((limit - p) / q) | np.cbrt(dose * p)
    np.logaddexp(np.log(dose * p), q) | dose * np.sqrt(p * dose) | special.xlogy(dose, dose * p)
    np.exp(-limit / p) * q
""")


def _numbers(choices: random.Random, planted: list[str]) -> str:
    row = [f"{choices.uniform(0.2, 1.5):.2f}" for _ in range(4)]
    for value in planted:
        row[choices.randrange(4)] = value
    return f"[{', '.join(row)}]"


def program(choices: random.Random, size: int) -> str:
    good = [True, False, choices.random() < 0.5, choices.random() < 0.5]
    choices.shuffle(good)
    values = ["np.nan", "np.nan", "np.inf", "-np.inf", "0.0"]
    rows = [_numbers(choices, [] if each else choices.sample(values, choices.choice([1, 2]))) for each in good]
    data = [f"data = np.array([{', '.join(rows)}])", f"good = np.array({good})"]
    # A checkpoint takes no result of a call at run time.
    steps = sorted(choices.choices(STEPS, k=choices.randrange(size)), key=lambda step: "checkpoint" not in step)
    lines = [f"h = {choices.choice(STARTS)}", *steps]
    lines.append(choices.choice(DROPS).replace("FIRST", str(good.index(True))))
    if choices.random() < 0.4:
        data += [f"{name} = np.array({_numbers(choices, [v])})" for name, v in (("dose", "0.0"), ("limit", "np.inf"))]
        lines += [f"p, q = {choices.choice(POSITIVE)}, {choices.choice(POSITIVE)}"]
        lines += [f"loss = loss + np.sum({choices.choice(PINS)})"]
    body = "\n".join([*lines, "return loss"])
    helpers = [text for name, text in HELPERS.items() if name in body]
    return "\n".join([*helpers, *data, "def f():", textwrap.indent(body, "    ")])


@dataclass
class PlantingCampaign(Campaign):
    higher_share: float = 0.05

    def cases(self) -> st.SearchStrategy:
        def make(choices: random.Random) -> tuple[Plan, str]:
            order = self.order if choices.random() < self.higher_share else 1
            forward_order, is_jit = order * (choices.random() < 0.1), choices.random() < self.jit_share
            plan = Plan(order, choices.random() < 0.5, (), forward_order, 0, choices.choice([1, 1, 1 << 13]), is_jit)
            return replace(plan, verify=choices.random() < 0.1), program(choices, self.max_statements)

        return CHOICES.map(make)
