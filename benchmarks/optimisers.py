"""One optimiser step on float32 parameters with distilgpt2's shapes, against PyTorch's if it is installed.

python benchmarks/optimisers.py [--scale 1] [--rounds 7]

The two take turns on one thread. Times are CPU seconds, and each figure is the median of the rounds.
"""

import argparse
import importlib.util
import statistics
import time

import numpy as np

from tangent_diff import optim, tree

CASES = {
    "adamw": ("AdamW", {}),
    "adam": ("Adam", {}),
    "sgd": ("SGD", {"momentum": 0.9}),
}


def parameters(rng, scale):
    width = max(1, round(768 * scale))

    def normal(*shape):
        return 0.02 * rng.standard_normal(shape, dtype=np.float32)

    def block():
        sizes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
        return {"dense": [(normal(m, n), normal(n)) for m, n in sizes], "norms": [normal(width) for _ in range(4)]}

    blocks = [block() for _ in range(6)]
    return {"tokens": normal(50257, width), "positions": normal(1024, width), "blocks": blocks}


def in_torch(name, params, gradient):
    import torch

    torch.set_num_threads(1)
    tensors = [torch.tensor(leaf, requires_grad=True) for leaf in tree.leaves(params)]
    for tensor, leaf in zip(tensors, tree.leaves(gradient), strict=True):
        tensor.grad = torch.from_numpy(leaf)
    return tensors, getattr(torch.optim, CASES[name][0])(tensors, 1e-3, **CASES[name][1])


def measure(name, params, gradient, rounds):
    """Our times and PyTorch's, without the first step, in which PyTorch makes its state."""
    opt = getattr(optim, name)(1e-3, **CASES[name][1])
    state, ours, theirs = opt.init(params), [], []
    tensors, peer = in_torch(name, params, gradient) if importlib.util.find_spec("torch") else (None, None)
    for _ in range(rounds + 1):
        start = time.process_time()
        params, state = opt.step(params, gradient, state)  # this also frees the old trees
        ours.append(time.process_time() - start)
        if peer:
            start = time.process_time()
            peer.step()
            theirs.append(time.process_time() - start)
    for leaf, tensor in zip(tree.leaves(params), tensors, strict=True) if peer else ():
        assert np.allclose(leaf, tensor.detach().numpy(), rtol=1e-5, atol=1e-7), "the steps differ"
    return ours[1:], theirs[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the model's width")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    params, gradient = parameters(rng, options.scale), parameters(rng, options.scale)
    print(f"{sum(leaf.size for leaf in tree.leaves(params)):,} parameters")
    for name in CASES:
        ours, theirs = measure(name, params, gradient, options.rounds)
        line = f"{name:6} {statistics.median(ours):.3f} s"
        if theirs:
            ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
            line += f"  PyTorch {statistics.median(theirs):.3f} s"
            line += f"  ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(line)


if __name__ == "__main__":
    main()
