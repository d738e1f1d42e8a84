"""GPT-2 in plain NumPy."""

import math

import numpy as np


def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


def layer_norm(x, g, b, eps=1e-5):
    mean = np.mean(x, axis=-1, keepdims=True)
    variance = np.var(x, axis=-1, keepdims=True)
    return g * (x - mean) / np.sqrt(variance + eps) + b


def linear(x, w, b):
    return x @ w + b


def ffn(x, c_fc, c_proj):
    return linear(gelu(linear(x, **c_fc)), **c_proj)


def attention(q, k, v, mask):
    return softmax(q @ k.T / math.sqrt(q.shape[-1]) + mask) @ v


def mha(x, c_attn, c_proj, n_head):
    qkv = np.split(linear(x, **c_attn), 3, axis=-1)
    heads = list(map(lambda part: np.split(part, n_head, axis=-1), qkv))
    mask = (1 - np.tri(x.shape[0], dtype=x.dtype)) * -1e10
    out = [attention(q, k, v, mask) for q, k, v in zip(*heads, strict=True)]
    return linear(np.hstack(out), **c_proj)


def block(x, mlp, attn, ln_1, ln_2, n_head):
    x = x + mha(layer_norm(x, **ln_1), **attn, n_head=n_head)
    return x + ffn(layer_norm(x, **ln_2), **mlp)


def gpt2(inputs, wte, wpe, blocks, ln_f, n_head):
    x = wte[inputs] + wpe[range(len(inputs))]
    for b in blocks:
        x = block(x, **b, n_head=n_head)
    return layer_norm(x, **ln_f) @ wte.T


def lm_loss(params, tokens, n_head):
    inputs, labels = tokens[:-1], tokens[1:]
    p = softmax(gpt2(inputs, **params, n_head=n_head))
    return -np.mean(np.log(p[np.arange(len(labels)), labels]))


def random_weights(depth, width, vocabulary, context):
    rng = np.random.default_rng(0)

    def normal(*shape):
        return 0.02 * rng.standard_normal(shape, dtype=np.float32)

    def pair(fan_in, fan_out):
        return {"w": normal(fan_in, fan_out), "b": normal(fan_out)}

    def norm():
        return {"g": 1 + normal(width), "b": normal(width)}

    blocks = [
        {
            "attn": {"c_attn": pair(width, 3 * width), "c_proj": pair(width, width)},
            "mlp": {"c_fc": pair(width, 4 * width), "c_proj": pair(4 * width, width)},
            "ln_1": norm(),
            "ln_2": norm(),
        }
        for _ in range(depth)
    ]
    return {"wte": normal(vocabulary, width), "wpe": normal(context, width), "blocks": blocks, "ln_f": norm()}
