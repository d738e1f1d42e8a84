"""The source, the compile time and the gradient of GPT-2, on random weights and 32 tokens.

python benchmarks/gpt2.py [--depth 6] [--width 768] [--jit]

Times are CPU seconds on one thread. If PyTorch is installed it takes turns, and the gradients are compared.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
import importlib.util
import time

import numpy as np
from gpt2_model import lm_loss, random_weights

from tangent_diff import source, tree, value_and_grad

HEADS, TOKENS = 12, 32


def torch_loss(p, tokens):
    import torch
    import torch.nn.functional as F

    def ln(x, q):
        return F.layer_norm(x, x.shape[-1:], q["g"], q["b"])

    def lin(x, q):
        return torch.addmm(q["b"], x, q["w"])

    t = torch.as_tensor(tokens)
    n = len(t) - 1
    x = p["wte"][t[:-1]] + p["wpe"][:n]
    for b in p["blocks"]:
        c = b["attn"]["c_attn"]
        q, k, v = (a.reshape(n, HEADS, -1).transpose(0, 1) for a in lin(ln(x, b["ln_1"]), c).chunk(3, -1))
        a = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + lin(a.transpose(0, 1).reshape(n, -1), b["attn"]["c_proj"])
        x = x + lin(F.gelu(lin(ln(x, b["ln_2"]), b["mlp"]["c_fc"]), approximate="tanh"), b["mlp"]["c_proj"])
    return F.cross_entropy(ln(x, p["ln_f"]) @ p["wte"].T, t[1:])


def in_torch(params, tokens):
    import torch

    torch.set_num_threads(1)
    tensors = tree.map(lambda leaf: torch.from_numpy(leaf).requires_grad_(), params)
    return lambda: torch.autograd.grad(torch_loss(tensors, tokens), tree.leaves(tensors))


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=int, default=6)
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--vocabulary", type=int, default=50257)
    parser.add_argument("--jit", action="store_true")
    options = parser.parse_args()
    params = random_weights(options.depth, options.width, options.vocabulary, 1024)
    tokens = np.random.default_rng(0).integers(options.vocabulary, size=TOKENS + 1)
    derivative = value_and_grad(lm_loss, jit=options.jit)
    calls = {"gradient": lambda: derivative(params, tokens, HEADS)}
    first = seconds(calls["gradient"])
    if importlib.util.find_spec("torch"):
        calls["PyTorch"] = in_torch(params, tokens)
        for ours, theirs in zip(tree.leaves(calls["gradient"]()[1]), calls["PyTorch"](), strict=True):
            assert np.linalg.norm(ours - theirs.numpy()) <= 1e-3 * np.linalg.norm(ours)
    rounds = [{name: seconds(call) for name, call in calls.items()} for _ in range(7)]
    best = {name: min(each[name] for each in rounds) for name in calls}
    print(f"{len(source(derivative).splitlines())} lines; the first call takes {first - best['gradient']:.2f} s more")
    print(", ".join(f"{name} {value:.3f} s" for name, value in best.items()))


if __name__ == "__main__":
    main()
