"""The collectives under `mpiexec`. The reference for a derivative is one process that plays all the ranks."""

import os
import types
from unittest import mock

import cupy
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal, assert_raises_regex

from tangent_diff import DifferentiationError, adjoint, checkpoint, grad, hvp, jvp, on_grad, source, stop_gradient, vjp
from tangent_diff.parallel import all_gather, all_reduce, broadcast, exchange, reduce_scatter


def inputs(comm, seed=0):
    return np.random.default_rng(seed).normal(size=(comm.size, 4, 2))


def check_all_reduce_keeps_the_kind_of_each_leaf(comm):
    r, total = comm.rank + 1, comm.size * (comm.size + 1) // 2
    given = {
        "half": np.full(3, r, np.float16),
        "turned": (r * np.arange(6.0).reshape(2, 3)).T,
        "scalars": (float(r), r, np.float32(r), np.array(1j * r)),
        "flags": np.array([True, r == 1]),
        "bytes": np.array([200], np.uint8),
        "empty": np.zeros((0, 2)),
        "others": [None, "text"],
    }
    found = all_reduce(given, comm)
    assert_array_equal(found["half"], np.full(3, total, np.float16), strict=True)
    assert_array_equal(found["turned"], total * np.arange(6.0).reshape(2, 3).T)
    assert found["scalars"] == (total, total, total, 1j * total)
    assert list(map(type, found["scalars"])) == [float, int, np.float32, np.ndarray]
    assert (found["flags"].tolist(), found["bytes"].tolist()) == ([comm.size, 1], [200 * comm.size])
    assert found["empty"].shape == (0, 2) and found["others"] == [None, "text"]
    assert given["half"][0] == r
    assert all_reduce((r, np.float16(60000)), mean=True) == (total / comm.size, 60000)
    assert all_reduce({}) == {}


def check_broadcast_gather_and_scatter(comm):
    r, last = comm.rank, comm.size - 1
    found = broadcast([np.full(2, r, np.float16), r == last, np.array([r == 0])], root=last)
    assert (found[0].tolist(), found[1], found[2].tolist()) == ([last, last], True, [False])
    rows = [np.full((k, 2), k, np.float16) for k in range(comm.size)]  # rank 0 has none
    assert_array_equal(all_gather(rows[r]), np.concatenate(rows), strict=True)
    assert all_gather(r).tolist() == list(range(comm.size))
    for length in (1, 5):
        whole = np.arange(2 * length, dtype=np.float16).reshape(2, length).T
        assert_array_equal(reduce_scatter(whole), np.array_split(comm.size * whole, comm.size)[r], strict=True)


def check_long_buffers_go_in_pieces(comm):
    def limited(name):
        def call(self, *buffers, **options):
            arrays = [each[0] if isinstance(each, list) else each for each in buffers]
            assert all(getattr(each, "nbytes", 0) <= 80 for each in arrays), name
            return getattr(type(comm), name)(self, *buffers, **options)

        return call

    names = "Bcast Allreduce Reduce Allgatherv Reduce_scatter".split()
    short, r = type("Limited", (type(comm),), {name: limited(name) for name in names})(comm), comm.rank
    xs = np.arange(comm.size * 69.0).reshape(comm.size, 23, 3)
    with mock.patch.object(exchange, "_MOST_BYTES", 80), mock.patch.dict(os.environ, TANGENT_DIFF_CUDA_AWARE_MPI="1"):
        for x in (xs[r].copy(), cupy.asarray(xs[r])):
            pairs = [
                (all_reduce(x, short), xs.sum(0)),
                (broadcast(x, 1, short), xs[1]),
                (exchange.reduce(x, comm=short, root=1), xs.sum(0) * (r == 1)),
                (all_gather(x[: 9 * r], short), np.concatenate([xs[k, : 9 * k] for k in range(comm.size)])),
                (reduce_scatter(x, short), np.array_split(xs.sum(0), comm.size)[r]),
                (reduce_scatter(x[None], short), np.array_split(xs.sum(0)[None], comm.size)[r]),
                (x, xs[r]),
            ]
            for found, wanted in pairs:
                assert_array_equal(cupy.asnumpy(found), wanted, strict=True)


def chain(x, rank):
    total, scalar = all_reduce((np.sin(x), np.sum(x * x)))
    sent = broadcast(total * x, root=1)
    joined = all_gather((sent * x)[:rank])
    mine = reduce_scatter(np.tanh(joined) * (rank + 1))
    return np.sum(mine**2) + np.sum(all_reduce(np.cos(sent * x), mean=True) * x) * scalar


def all_chains(xs):
    total, scalar, size = np.sin(xs).sum(0), np.sum(xs * xs), len(xs)
    sent = total * xs[1]
    joined = np.concatenate([(sent * x)[:rank] for rank, x in enumerate(xs)])
    summed = np.tanh(joined) * (size * (size + 1) / 2)
    return np.sum(summed**2) + np.sum(np.cos(sent * xs).mean(0) * xs) * scalar


def differences(f, xs, step=1e-6):
    units = step * np.eye(xs.size).reshape(-1, *xs.shape)
    return np.reshape([(f(xs + unit) - f(xs - unit)) / (2 * step) for unit in units], xs.shape)


def check_first_order_in_both_modes(comm):
    xs, vs, r = inputs(comm), inputs(comm, 1), comm.rank
    assert_allclose(all_reduce(chain(xs[r], r)), all_chains(xs))
    expected = differences(all_chains, xs)
    assert_allclose(grad(chain)(xs[r], r), expected[r], rtol=1e-5, atol=1e-6)
    assert_allclose(all_reduce(jvp(chain, (xs[r], r), (vs[r], None))[1]), np.sum(expected * vs), rtol=1e-6)


def check_second_order(comm):
    xs, vs, r, d_chain = inputs(comm), inputs(comm, 1), comm.rank, grad(chain)
    expected = (d_chain(xs[r] + 1e-6 * vs[r], r) - d_chain(xs[r] - 1e-6 * vs[r], r)) / 2e-6
    assert_allclose(hvp(chain)(xs[r], vs[r], r), expected, rtol=1e-5, atol=1e-5)
    assert_allclose(grad(lambda x, v: np.sum(d_chain(x, r) * v))(xs[r], vs[r]), expected, rtol=1e-5, atol=1e-5)


def check_the_source_can_be_differentiated_again(comm):
    xs, vs, r, module = inputs(comm), inputs(comm, 1), comm.rank, {}
    exec(source(grad(chain), xs[r], r), module)
    emitted = module["d_chain"]
    assert_allclose(grad(lambda x, v: np.sum(emitted(x, r) * v))(xs[r], vs[r]), hvp(chain)(xs[r], vs[r], r))


def check_ranks_that_run_different_code(comm):
    """Rank 0 ignores what it receives, and the others send only constants."""

    def sender(x):
        broadcast(x * x)
        broadcast(x * x)
        return 0.0

    def receiver(x):
        return np.sum(broadcast(np.zeros((4, 2))) * x) + 2 * np.sum(broadcast(np.zeros((4, 2))))

    xs = inputs(comm)
    expected = xs[0] ** 2 if comm.rank else 2 * xs[0] * (xs[1:].sum(0) + 2 * (comm.size - 1))
    assert_allclose(grad(receiver if comm.rank else sender)(xs[comm.rank]), expected)


def check_a_simulation_in_a_loop_with_writes(comm):
    def ring(u, rank, size):
        for step in range(3):
            edges = all_gather(u[-1])
            u = u.copy()
            u[0] += np.sin(edges[rank - 1])
            if step == 1:
                shared = all_reduce(u)
                shared *= 0.5
                u = u * shared
        return np.sum(u**2) if rank == size - 1 else 0.0

    def whole(us):
        for step in range(3):
            us = us.copy()
            us[:, 0] += np.sin(np.roll(us[:, -1], 1))
            us = us * us.sum(0) * 0.5 if step == 1 else us
        return np.sum(us[-1] ** 2)

    us = inputs(comm)[..., 0]
    assert_allclose(grad(ring)(us[comm.rank], comm.rank, comm.size), differences(whole, us)[comm.rank], 1e-5, 1e-6)


def nested(x, depth):
    return x if depth == 0 else [nested(x, depth - 1)]


def check_a_tree_that_only_run_time_knows(comm):
    def used(x, depth):
        return np.sum(np.array(all_reduce(nested(x * x, int(depth)), comm)))

    def unused(x, depth):
        all_reduce(nested(x * x, int(depth)), comm)
        return 0.0

    x = inputs(comm)[comm.rank]
    assert_allclose(grad(unused if comm.rank else used)(x, 2.0), 2 * x)


def copied(x):
    return x.copy()


@adjoint(copied)
def copied_rule(d_out, out, x):
    return all_reduce(d_out)


def summed(x):
    return all_reduce(np.sqrt(x))


adjoint(summed)(lambda d_out, out, x: d_out)


def check_collectives_in_rules_and_hooks(comm):
    def used(x):
        return np.sum(copied(x)) + 10 * np.sum(on_grad(x, all_reduce)) + 100 * np.sum(summed(x))

    def unused(x):
        copied(x), on_grad(x, all_reduce), summed(x)
        return 0.0

    assert grad(unused if comm.rank else used)(np.zeros(2)).tolist() == [11 if comm.rank else 111] * 2


def check_a_pullback_runs_the_adjoints_each_time(comm):
    out, pullback = vjp(lambda x: all_reduce({"x": x, "count": 1}), np.float32(comm.rank))
    assert out == {"x": sum(range(comm.size)), "count": comm.size}
    for weight in (1.0, 3.0):
        assert pullback({"x": weight * (comm.rank == 0), "count": None}) == (weight,)


def check_a_scalar_has_one_dtype_on_every_path(comm):
    def f(x, count):
        total = 0
        for k in range(count):
            total = total + x[k]
        return all_reduce(total) * all_reduce(stop_gradient(x[0]))

    found = grad(f)(np.ones(3, np.float32), comm.rank)
    assert_array_equal(found, (comm.size**2 * (np.arange(3) < comm.rank)).astype(np.float32), strict=True)


def check_a_checkpoint_refuses_to_repeat_a_collective(comm):
    def unused(x):
        all_reduce(x)
        return x * x

    with assert_raises_regex(DifferentiationError, "an exchange with other processes cannot be repeated"):
        grad(checkpoint(unused))(1.0)


def check_disagreements_are_errors_on_every_rank(comm):
    is_last, last = comm.rank == comm.size - 1, comm.size - 1
    with assert_raises_regex(ValueError, rf"rank 0 has tree\['a'\] .* rank {last} has tree\['b'\]"):
        all_reduce({"b" if is_last else "a": 1.0})
    with assert_raises_regex(ValueError, rf"shape \(2,\), where rank {last} has .* shape \(3,\)"):
        all_reduce(np.ones(2 + is_last))
    with assert_raises_regex(ValueError, "rank 0 has all_reduce, where .* has all_gather"):
        (all_gather if is_last else all_reduce)(np.ones(2))
    with assert_raises_regex(ValueError, r"broadcast\(root=0\), where .* broadcast\(root=1\)"):
        broadcast(1.0, root=int(is_last))
    with assert_raises_regex(RuntimeError, f"rank {last} failed: ValueError: root must be a rank"):
        broadcast(1.0, root=-is_last)
    with assert_raises_regex(RuntimeError, f"rank {last} failed: TypeError: tree.x cannot be sent"):
        all_reduce(types.SimpleNamespace(x=np.ma.ones(2) if is_last else np.ones(2)))
    assert all_reduce(1) == comm.size


def check_the_device_is_staged_or_sent_as_it_is(comm):
    xs, r = inputs(comm), comm.rank
    assert cupy.cuda.Device().id == r % cupy.cuda.runtime.getDeviceCount()
    x, expected = cupy.asarray(xs[r]), grad(chain)(xs[r], r)
    for is_aware in (False, True):
        with mock.patch.dict(os.environ, TANGENT_DIFF_CUDA_AWARE_MPI=str(int(is_aware))):
            cupy._standin.counters.reset()
            found = all_reduce([x, x.T, x[0, 0]])
            assert cupy._standin.counters.snapshot() == ((0, 0, 1) if is_aware else (1, 1, 1))
            assert_allclose(found[1].get(), xs.sum(0).T)
            assert_allclose(grad(chain)(x, r).get(), expected)
            assert all_reduce([x, 1.0, np.ones(1)])[1:] == [comm.size, comm.size]
