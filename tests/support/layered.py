"""Models that loop over layers and heads, or call helpers again and again, in many spellings."""

import collections
import functools
import math

import numpy as np

from tangent_diff import checkpoint, grad, tree

RNG = np.random.default_rng(0)
CASES = {}  # {name: (function, what makes its arguments)}


def normal(*shape):
    return 0.5 * RNG.normal(size=shape)


X = normal(5, 4)


def case(arguments):
    def register(function):
        CASES[function.__name__] = function, arguments
        return function

    return register


def pairs(*w):
    return [(normal(a, b), normal(b)) for a, b in zip(w, w[1:])]


def relu(x):
    return np.maximum(x, 0)


def norm(x, g, b, eps=1e-5):
    mu = x.mean(-1, keepdims=True)
    return g * (x - mu) / np.sqrt(x.var(-1, keepdims=True) + eps) + b


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def mlp():
    return pairs(4, 6, 7, 3, 2), X


@case(mlp)
def all_layers(p, x):
    for W, b in p:
        x = np.tanh(x @ W + b)
    return np.sum(x**2)


@case(mlp)
def by_index(p, x):
    for i in range(len(p)):
        x = x @ p[i][0] + p[i][1]
        if i < len(p) - 1:
            x = relu(x)
    return np.sum(x**2)


@case(mlp)
def enumerated(p, x):
    for i, (W, b) in enumerate(p):
        x = x @ W + b
        x = np.tanh(x) if i != len(p) - 1 else x
    return np.sum(x**2)


@case(mlp)
def starred(p, x):
    *hidden, (V, c) = p
    for W, b in hidden:
        x = np.tanh(x @ W + b)
    return np.sum((x @ V + c) ** 2) + 1e-2 * sum(np.sum(W**2) for W, _ in p)


@case(mlp)
def autoencoder(p, x):
    h = x
    for W, b in p:
        h = np.tanh(h @ W + b)
    for W, b in reversed(p):
        h = np.tanh((h - b) @ W.T)
    return np.mean((h - x) ** 2)


@case(mlp)
def activations(p, x):
    a = [x]
    for W, b in p:
        a.append(np.tanh(a[-1] @ W + b))
    return np.sum(a[-1]) + np.sum(a[1])


@case(mlp)
def last_used(p, x):
    for W, b in p:
        x = np.tanh(x @ W + b)
    return np.sum(x) + np.sum(W**3)


@case(mlp)
def breaks(p, x):
    for W, b in p:
        x = np.tanh(x @ W + b)
        if x.shape[1] == 3:
            break
    return np.sum(x)


@case(mlp)
def skips(p, x):
    t = 0.0
    for W, b in p:
        if b[0] > 0:
            continue
        t += np.sum(W) * b[1]
    return t


@case(mlp)
def leaves(p, x):
    return all_layers(p, x) + sum(np.sum(w**2) for w in tree.leaves(p))


@case(mlp)
def unused(p, x):
    return np.sum(x @ p[0][0])


@case(lambda: (pairs(1, 6, 6, 6, 1), normal(5, 1)))
def thin_ends(p, x):
    return all_layers(p, x)


@case(lambda: (pairs(4, 6, 6, 6), np.arange(20).reshape(5, 4) // 9))
def integer_input(p, x):
    return all_layers(p, x)


@case(lambda: (tuple(pairs(4, 6, 6, 6)), X.astype(np.float32)))
def in_a_tuple(p, x):
    return all_layers(p, x)


@case(lambda: ({"W": [normal(4, 4) for _ in range(4)], "b": [normal(4) for _ in range(4)]}, X))
def two_lists(p, x):
    for W, b in zip(p["W"], p["b"]):
        x = x + np.sin(x @ W + b)
    return np.sum(x**2)


@case(lambda: ([normal(4, 4) for _ in range(4)], X))
def neighbours(p, x):
    return sum(np.sum(p[i] * p[i + 1]) for i in range(len(p) - 1)) + sum(
        np.sum(p[i] @ p[-1 - i]) for i in range(len(p))
    )


@case(lambda: ([normal(4, 4) for _ in range(3)], X))
def stacked_rnn(p, xs):
    h = [np.zeros(4) for _ in p]
    for x in xs:
        for k, W in enumerate(p):
            x = h[k] = np.tanh(W @ x + h[k])
    return np.sum(h[-1])


@case(lambda: ([normal(4, 4) for _ in range(3)], X))
def layer_by_layer(p, xs):
    for W in p:
        h = np.zeros(4)
        out = np.zeros_like(xs)
        for t in range(len(xs)):
            h = np.tanh(W @ h + xs[t])
            out[t] = h
        xs = out
    return np.sum(xs**2)


@case(lambda: ([normal(4, 3) for _ in range(3)], X))
def ensemble(p, x):
    return np.sum(np.stack([np.tanh(x @ W) for W in p]).mean(0) ** 2) + np.sum(np.array([x @ W for W in p]) ** 3)


@case(lambda: ([normal(4, k) for k in (2, 3, 5)], X))
def branches(p, x):
    return np.sum(np.cumsum(np.concatenate([x] + [np.tanh(x @ W) for W in p], axis=1), 1) ** 2)


@case(lambda: ([normal(4, 4) for _ in range(3)], X))
def writes_weights(p, x):
    for W in p:
        W *= 0.5
        x = x @ W
    return np.sum(x)


@case(lambda: ([normal(4, 4)] * 3, X))
def one_array_thrice(p, x):
    for W in p:
        x = np.tanh(x @ W)
    return np.sum(x)


@case(lambda: ([{"w": normal(4, 4)}] * 3, X))
def one_dict_thrice(p, x):
    for layer in p:
        x = np.tanh(x @ layer["w"])
    return np.sum(x)


@case(lambda: ([normal(4, 4) for _ in range(3)], X))
def with_acts(p, x):
    for W, f in zip(p, (np.tanh, relu, np.sin)):
        x = f(x @ W)
    return np.sum(x)


@case(lambda: ([normal(4, 4) for _ in range(3)], X))
def grows(p, x):
    q = list(p)
    for W in q:
        x = np.tanh(x @ W)
        if len(q) < 5:
            q.append(W.T)
    return np.sum(x)


@case(lambda: ([normal(4, 4) for _ in range(3)], X))
def joined_in_a_loop(p, x):
    outs = [x @ W for W in p]
    return sum(np.sum(np.concatenate(outs) ** 2 * row) for row in x)


@case(lambda: ([normal(4, 4) for _ in range(3)], X))
def joined_in_a_branch(p, x):
    outs = [x @ W for W in p]
    return np.sum(np.concatenate(outs, 1) ** 2) if x[0, 0] > -5 else np.sum(np.stack(outs))


@case(lambda: ([[{"w": normal(4, 4), "h": np.zeros((5, 4))} for _ in range(2)] for _ in range(2)], X))
def stores_on_heads(p, x):
    for block in p:
        for head in block:
            x = head["h"] = np.tanh(x @ head["w"])
    for block in p:
        for head in block:
            x = x + head["h"] * head["w"][0]
    return np.sum(x**2)


FROZEN = [{"w": normal(4, 4), "b": normal(4)} for _ in range(3)]


@case(lambda: ([(normal(4, 2), normal(2, 4)) for _ in range(3)], X))
def lora(p, x):
    for layer, (A, B) in zip(FROZEN, p):
        x = np.tanh(x @ (layer["w"] + A @ B) + layer["b"])
    return np.sum(x)


class Linear:
    def __init__(self, i, o):
        self.W = normal(i, o)
        self.b = normal(o)

    def __call__(self, x):
        return x @ self.W + self.b


class LayerNorm:
    def __init__(self, d):
        self.g = 1 + normal(d)
        self.b = normal(d)
        self.eps = 1e-5

    def __call__(self, x):
        return norm(x, self.g, self.b, self.eps)


class Head:
    def __init__(self, d, h):
        self.q, self.k, self.v = Linear(d, h), Linear(d, h), Linear(d, h)

    def __call__(self, x):
        q, k = self.q(x), self.k(x)
        return softmax(q @ k.T * k.shape[-1] ** -0.5) @ self.v(x)


class MultiHead:
    def __init__(self, d, n):
        self.heads = [Head(d, d // n) for _ in range(n)]
        self.proj = Linear(d, d)

    def __call__(self, x):
        return self.proj(np.concatenate([h(x) for h in self.heads], axis=-1))


class Attention:
    def __init__(self, d, n):
        self.n_head = n
        self.qkv = Linear(d, 3 * d)
        self.proj = Linear(d, d)

    def __call__(self, x):
        T, C = x.shape
        q, k, v = (
            a.reshape(T, self.n_head, C // self.n_head).transpose(1, 0, 2) for a in np.split(self.qkv(x), 3, axis=-1)
        )
        att = q @ k.transpose(0, 2, 1) / math.sqrt(k.shape[-1])
        att = softmax(np.where(np.tri(T, dtype=bool), att, -np.inf))
        return self.proj((att @ v).transpose(1, 0, 2).reshape(T, C))


class Sliced(Attention):
    def __call__(self, x):
        q, k, v = np.split(self.qkv(x), 3, axis=-1)
        d = x.shape[1] // self.n_head
        outs = []
        for h in range(self.n_head):
            s = slice(h * d, (h + 1) * d)
            outs.append(softmax(q[:, s] @ k[:, s].T / np.sqrt(d)) @ v[:, s])
        return self.proj(np.concatenate(outs, axis=-1))


class Block:
    def __init__(self, d, attention):
        self.ln_1 = LayerNorm(d)
        self.attn = attention(d, 2)
        self.ln_2 = LayerNorm(d)
        self.fc = Linear(d, 8)
        self.out = Linear(8, d)
        self.act = relu

    def __call__(self, x):
        x = x + self.attn(self.ln_1(x))
        return x + self.out(self.act(self.fc(self.ln_2(x))))


class GPT:
    def __init__(self, attention, n=3):
        self.blocks = [Block(4, attention) for _ in range(n)]
        self.ln_f = LayerNorm(4)

    def loss(self, x):
        for block in self.blocks:
            x = block(x)
        return np.sum(np.sin(self.ln_f(x)))


for kind in MultiHead, Attention, Sliced:
    CASES[f"gpt_{kind.__name__}"] = (GPT.loss, lambda kind=kind: (GPT(kind), X))


class Dense:
    def __init__(self, i, o, act="relu", rng=None):
        self.W = normal(i, o)
        self.b = np.zeros(o)
        self.act = act
        self.x = None
        self.calls = 0
        self.rng = rng
        self.p = 0.2
        self.name = f"d{i}{o}"

    def forward(self, x):
        self.x = x
        self.calls += 1
        z = x @ self.W + self.b
        if self.rng is not None:
            z = z * (self.rng.random(z.shape) > self.p) / (1 - self.p)
        return relu(z) if self.act == "relu" else np.tanh(z)


class Net:
    def __init__(self, *layers):
        self.layers = layers

    def loss(self, x):
        for layer in self.layers:
            x = layer.forward(x)
        return np.sum(x**2)

    def last(self, x):
        for layer in self.layers:
            x = layer.forward(x)
            if layer is not self.layers[-1]:
                x = 2 * x
        return np.sum(x**2) + np.sum(self.layers[1].x)

    def parameters(self):
        for layer in self.layers:
            for k, v in vars(layer).items():
                if k == "W":
                    yield v

    def decayed(self, x):
        return self.loss(x) + sum(np.sum(v**2) for v in self.parameters())


def dense(rng=lambda: None):
    return Net(Dense(4, 6, rng=rng()), Dense(6, 7, rng=rng()), Dense(7, 3, rng=rng()), Dense(3, 2, "tanh"))


CASES["stores"] = (Net.loss, lambda: (dense(), X))
CASES["is_last"] = (Net.last, lambda: (dense(), X))
CASES["decayed"] = (Net.decayed, lambda: (dense(), X))
CASES["own_generators"] = (Net.loss, lambda: (dense(lambda: np.random.default_rng(1)), X))


def shared():
    g = np.random.default_rng(1)
    return dense(lambda: g), X


CASES["one_generator"] = (Net.loss, shared)
CASES["missing"] = (
    lambda m, x: np.nansum(functools.reduce(lambda h, layer: layer.forward(h), m.layers, x)),
    lambda: (dense(), np.where(X > 0.6, np.nan, X)),
)


@case(lambda: (dense(lambda: np.random.default_rng(1)), np.where(X > 0.6, np.nan, X)))
def missing_rows(m, x):
    for layer in m.layers:
        x = layer.forward(x)
    return np.nansum(x)


Weights = collections.namedtuple("Weights", "w g b")


@case(lambda: ([Weights(normal(4, 4), normal(4), normal(4)) for _ in range(3)], X))
def records(p, x):
    for layer in p:
        x = norm(x @ layer.w, layer.g, layer.b)
    return np.sum(np.sin(x))


@case(lambda: ([Weights(normal(4, 4), normal(4), normal(4)) for _ in range(3)], X))
def checkpointed(p, x):
    for layer in p:
        x = checkpoint(lambda x, layer: norm(x @ layer.w, layer.g, layer.b))(x, layer)
    return np.sum(np.sin(x))


@case(lambda: (normal(4), X))
def helper_twice(g, x):
    return np.sum(np.sin(norm(norm(x, g, 1.0)[:3] * g, g, 1.0))) + np.sum(norm(x, np.ones(4), 1.0))


def rhs(u, k):
    return k * (np.roll(u, 1) - 2 * u + np.roll(u, -1)) + u * (1 - u)


@case(lambda: (0.3, np.linspace(0, 1, 12)))
def rk4(k, u):
    for _ in range(5):
        a = rhs(u, k)
        b = rhs(u + 0.05 * a, k)
        c = rhs(u + 0.05 * b, k)
        d = rhs(u + 0.1 * c, k)
        u = u + 0.1 / 6 * (a + 2 * b + 2 * c + d)
    return np.sum(u**2)


def cell(x, h, W):
    r, z = np.split(1 / (1 + np.exp(-np.hstack([x, h]) @ W)), 2, axis=1)
    n = np.tanh(x + r * h)
    return (1 - z) * n + z * h, n


@case(lambda: (normal(8, 8), X))
def two_results(W, x):
    h, _ = cell(x, x, W)
    h, n = cell(x, h, W)
    return np.sum(h * n)


@case(lambda: ([normal(4, 4) for _ in range(3)], X))
def gradient_penalty(p, x):
    return sum(np.sum(d_W**2) for d_W in grad(one_array_thrice)(p, x)) + one_array_thrice(p, x)


@case(mlp)
def input_gradient(p, x):
    return np.sum(grad(all_layers, 1)(p, x) ** 2)


class Settings:
    def __init__(self):
        self.gain, self.width = 1.5, 4


class Configured:
    def __init__(self, settings):
        self.settings, self.W = settings, normal(4, 4)

    def __call__(self, x):
        return np.tanh(self.settings.gain * x @ self.W)


def configured():
    net = Net(*map(Configured, [settings := Settings()] * 3))
    net.settings = settings
    return net, X


@case(configured)
def shared_settings(net, x):
    for layer in net.layers:
        x = layer(x)
    return net.settings.gain * np.sum(x)


@case(configured)
def changed_settings(net, x):
    for layer in net.layers:
        layer.settings.width += 1
        x = layer(x)
    return np.sum(x)


@case(lambda: (Net(*[Linear(4, 4)] * 3), X))
def one_layer_thrice(net, x):
    for layer in net.layers:
        x = np.tanh(layer(x))
    return np.sum(x)
