"""Functions whose derivatives are in textbooks, with the number of lines that each takes in a textbook's style."""

import gpt2_model
import numpy as np

from tangent_diff import elementwise_grad, grad


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def attention(q, k, v, w):
    p = softmax(q @ k.T / np.sqrt(q.shape[-1]))
    return np.sum(w * (p @ v))


def layer_norm(x, g, b, w):
    mu = x.mean(axis=-1, keepdims=True)
    var = x.var(axis=-1, keepdims=True)
    xhat = (x - mu) / np.sqrt(var + 1e-5)
    return np.sum(w * (g * xhat + b))


def xent(W, x, y):
    p = softmax(x @ W)
    return -np.mean(np.log(p[np.arange(len(y)), y]))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm(W, b, xs, h, c):
    for x in xs:
        i, f, o, g = np.split(np.concatenate([x, h]) @ W + b, 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
    return np.sum(h**2)


def logistic(w, X, y):
    p = sigmoid(X @ w)
    return -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p))


def perceptron(w, X, y):
    total = 0.0
    for i in range(len(X)):
        margin = y[i] * (X[i] @ w)
        if margin < 1:
            total += (1 - margin) ** 2
    return total


def tanh(x):
    y = np.exp(-2 * x)
    return (1 - y) / (1 + y)


def relu(x):
    return np.maximum(0, x)


def prelu(x, a):
    return np.where(x > 0, x, a * x)


def huber(e, delta=1.0):
    return np.where(np.abs(e) <= delta, 0.5 * e**2, delta * (np.abs(e) - 0.5 * delta))


def mlp(params, x, y):
    for W, b in params[:-1]:
        x = relu(x @ W + b)
    W, b = params[-1]
    return np.mean((x @ W + b - y) ** 2)


class Linear:
    def __init__(self, fan_in, fan_out):
        self.W, self.b = normal(fan_in, fan_out), normal(fan_out)

    def forward(self, x):
        return x @ self.W + self.b


class BatchNorm:
    def __init__(self, width):
        self.gamma, self.beta, self.momentum, self.mean = np.ones(width), np.zeros(width), 0.9, np.zeros(width)

    def forward(self, x):
        mean = x.mean(axis=0)
        self.mean = self.momentum * self.mean + (1 - self.momentum) * mean
        return self.gamma * (x - mean) / np.sqrt(x.var(axis=0) + 1e-5) + self.beta


class ReLU:
    def forward(self, x):
        return relu(x)


class Sequential:
    def __init__(self, *layers):
        self.layers = list(layers)

    def weights(self):
        for layer in self.layers:
            for k, v in vars(layer).items():
                if k == "W":
                    yield v

    def loss(self, x, y):
        for layer in self.layers:
            x = layer.forward(x)
        return np.mean((x - y) ** 2) + 1e-4 * sum(np.sum(v**2) for v in self.weights())


def field(layers, t, x):
    h = np.stack([t, x], axis=1)
    for W, b in layers[:-1]:
        h = np.tanh(h @ W + b)
    return (h @ layers[-1][0] + layers[-1][1])[:, 0]


def burgers(layers, t, x):
    u, u_t, u_x = field(layers, t, x), elementwise_grad(field, 1), elementwise_grad(field, 2)
    u_xx = elementwise_grad(u_x, 2)
    return np.mean((u_t(layers, t, x) + u * u_x(layers, t, x) - 0.01 * u_xx(layers, t, x)) ** 2)


RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape)


def layers(*widths):
    return [(normal(fan_in, fan_out), normal(fan_out)) for fan_in, fan_out in zip(widths, widths[1:], strict=False)]


LABELS = np.array([0, 1, 2, 1, 0])
# {name: (derivative, arguments, those lines or None)}. The count for GPT-2 is an estimate.
FUNCTIONS = {
    "attention": (grad(attention, (0, 1, 2)), (normal(5, 4), normal(6, 4), normal(6, 3), normal(5, 3)), 5),
    "layer_norm": (grad(layer_norm, (0, 1, 2)), (normal(5, 4), normal(4), normal(4), normal(5, 4)), 5),
    "cross_entropy": (grad(xent), (normal(4, 3), normal(5, 4), LABELS), 3),
    "lstm": (grad(lstm, (0, 1)), (normal(7, 16), normal(16), normal(5, 3), normal(4), normal(4)), 18),
    "logistic": (grad(logistic), (normal(3), normal(5, 3), LABELS % 2 * 1.0), 1),
    "perceptron": (grad(perceptron), (normal(3), normal(5, 3), normal(5)), 6),
    "second_derivative": (grad(grad(tanh)), (0.3,), 2),
    "relu": (elementwise_grad(relu), (normal(4),), 1),
    "prelu": (elementwise_grad(prelu, (0, 1)), (normal(4), 0.1), 1),
    "huber": (elementwise_grad(huber), (normal(4),), 1),
    "mlp": (grad(mlp), (layers(3, 4, 5, 2), normal(6, 3), normal(6, 2)), 9),
    "gpt2": (grad(gpt2_model.lm_loss), (gpt2_model.random_weights(6, 24, 50, 20), RNG.integers(50, size=9), 12), 80),
    "sequential": (
        grad(Sequential.loss),
        (Sequential(Linear(3, 4), BatchNorm(4), ReLU(), Linear(4, 2)), normal(6, 3), normal(6, 2)),
        None,
    ),
    "physics_informed": (grad(burgers), (layers(2, 8, 8, 1), normal(7), normal(7)), None),
}
