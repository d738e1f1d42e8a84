"""`data_parallel` under `mpiexec`. The reference is `value_and_grad` on the whole batch."""

import json
import warnings

import cupy
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal, assert_raises, assert_raises_regex

from tangent_diff import DifferentiationError, on_grad, optim, tree, value_and_grad
from tangent_diff.parallel import all_reduce, broadcast, data_parallel

RNG = np.random.default_rng(0)
PARAMS = {"w": RNG.normal(size=(3, 2)), "v": RNG.normal(size=2), "gain": 0.7, "width": 2}
X, Y = RNG.normal(size=(11, 3)), RNG.normal(size=11)
SHARDS = {2: [[4, 7], [0, 11], [10, 1]], 3: [[2, 4, 5], [0, 11, 0], [1, 0, 10]]}


def shard(comm, counts, *arrays):
    start = sum(counts[: comm.rank])
    return [array[start : start + counts[comm.rank]] for array in arrays]


def uneven(comm):
    return shard(comm, SHARDS[comm.size][0], X, Y)


def assert_same(found, expected, rtol=1e-12):
    assert tree.map(np.shape, found) == tree.map(np.shape, expected)
    assert tree.map(np.result_type, found) == tree.map(np.result_type, expected)
    tree.map(lambda a, b: assert_allclose(a, b, rtol, 1e-14), found, expected)


def loss(params, x, y):
    x = x.reshape(len(x), -1)  # raises for no rows
    return np.mean((np.tanh(x @ params["w"]) @ params["v"] * params["gain"] - y) ** 2)


def check_uneven_and_empty_shards(comm):
    expected = value_and_grad(loss)(PARAMS, X, Y)
    for microbatches in (1, 3, 20):
        step = data_parallel(loss, batch_argnums=(1, 2), microbatches=microbatches)
        for counts in SHARDS[comm.size]:
            assert_same(step(PARAMS, *shard(comm, counts, X, Y)), expected)
    with assert_raises_regex(RuntimeError, "the batch is empty on every rank"):
        step(PARAMS, X[:0], Y[:0])


def check_parameters_stay_identical_over_a_run(comm):
    def train(step, params, *batch):
        opt = optim.adam(0.05)
        state = opt.init(params)
        for _ in range(20):
            params, state = opt.step(params, optim.clip_by_global_norm(step(params, *batch)[1], 1.0), state)
        return params

    start = broadcast(PARAMS | {"w": PARAMS["w"] + comm.rank})
    trained = train(data_parallel(loss, batch_argnums=(1, 2)), start, *uneven(comm))
    assert len(set(comm.allgather(tree.ravel(trained)[0].tobytes()))) == 1
    assert_same(trained, train(value_and_grad(loss), PARAMS, X, Y), 1e-9)
    assert loss(trained, X, Y) < 0.8 * loss(PARAMS, X, Y)


def normalised(params, x, y, total=all_reduce):
    h = x @ params["w"]
    count, sums, squares = total((len(h), h.sum(0), (h * h).sum(0)))
    mean = sums / count
    h = (h - mean) / np.sqrt(squares / count - mean**2 + 1e-5)
    return np.mean((np.tanh(h) @ params["v"] - y) ** 2)


def check_synchronised_batch_norm(comm):
    expected = value_and_grad(normalised)(PARAMS, X, Y, lambda sums: sums)
    step = data_parallel(normalised, batch_argnums=(1, 2))
    for counts in SHARDS[comm.size]:
        assert_same(step(PARAMS, *shard(comm, counts, X, Y)), expected, 1e-10)


def check_an_empty_rank_still_gives_its_part_of_the_gradient(comm):
    def f(w, x):
        return np.mean(x @ broadcast(w * w)) + np.mean(x, axis=0) @ w

    w = np.arange(3.0)
    expected = X.mean(0) @ (w * w + w), X.mean(0) * (2 * w + 1)
    for microbatches in (1, 4):
        for counts in SHARDS[comm.size]:
            assert_same(
                data_parallel(f, batch_argnums=1, microbatches=microbatches)(w, *shard(comm, counts, X)), expected
            )


def check_an_empty_rank_reverses_collectives_in_calls_at_run_time(comm):
    def f(w, x, totals):
        total = totals[json.loads('"sum"')]  # which the compiler cannot tell
        return np.mean(x @ total(np.tanh(x * w).sum(0)))

    w = np.arange(3.0)
    with warnings.catch_warnings(action="ignore"):  # of the mean of no rows
        step = data_parallel(f, batch_argnums=1)
        found = step(w, *shard(comm, SHARDS[comm.size][1], X), {"sum": lambda h: all_reduce(h)})
    assert_same(found, value_and_grad(lambda w: np.mean(X @ np.tanh(X * w).sum(0)))(w))


def check_aux_is_each_ranks_own(comm):
    def f(w, batch):
        scores = batch["x"] @ w
        return np.mean(scores**2), scores

    w, (x,) = np.arange(3, dtype=np.float32), shard(comm, SHARDS[comm.size][1], X.astype(np.float32))
    (expected, _), d_w = value_and_grad(f, has_aux=True)(w, {"x": X.astype(np.float32)})
    (value, scores), gradient = data_parallel(f, batch_argnums=1, has_aux=True)(w, {"x": x})
    assert_same((value, scores, gradient), (expected, x @ w, d_w), 1e-5)
    (value, parts), gradient = data_parallel(f, batch_argnums=1, has_aux=True, microbatches=4)(w, {"x": x})
    assert_same((value, np.concatenate(parts), gradient), (expected, x @ w, d_w), 1e-5)


def half(w, x):
    return np.mean((x.astype(np.float16) @ w.astype(np.float16)).astype(np.float32))


def check_an_overflow_on_one_rank_is_reported_on_all(comm):
    w, x = np.full(3, 0.01, np.float32), np.full((2, 3), 100.0 if comm.rank == 1 else 1.0, np.float32)
    with assert_raises_regex(FloatingPointError, "overflows, or is NaN, at a loss scale of 32768"):
        data_parallel(half, batch_argnums=1, loss_scale=2**15)(w, x)
    step = data_parallel(half, batch_argnums=1, loss_scale="dynamic")
    assert_allclose(step(w, x)[1], np.full(3, (99 + comm.size) / comm.size), 2e-3)
    assert comm.allgather(step.scaling) == [(1024, 1, 5)] * comm.size
    with assert_raises_regex(FloatingPointError, "the loss itself is inf"):
        step(w, x * 1000)
    assert step.scaling == (1024, 1, 5)


def fragile(w, x, fails_at):
    def hook(where):
        def check(d):
            if fails_at == where:
                raise KeyError(where)

        return check

    if fails_at == 1:
        raise KeyError(1)
    h = all_reduce(on_grad(w, hook(4)) * x.sum(0))
    if fails_at == 2:
        raise KeyError(2)
    return np.mean(x @ on_grad(h, hook(3)))


def check_an_exception_in_either_pass_reaches_every_rank(comm):
    """It is raised before and after the collective, then before and after its adjoint."""
    w, step = np.ones(3), data_parallel(fragile, batch_argnums=1, microbatches=2)
    for counts in SHARDS[comm.size][:2]:
        (x,) = shard(comm, counts, X)
        before = step(w, x, 0)
        for where in (1, 2, 3, 4) if counts[0] else (1, 2, 4):
            for rank in (0, 1):
                with assert_raises_regex(RuntimeError, f"^rank {rank} failed: KeyError: {where}") as caught:
                    step(w, x, where * (comm.rank == rank))
                assert isinstance(caught.exception.__cause__, KeyError) == (comm.rank == rank)
        assert_same(step(w, x, 0), before, 0)
    with assert_raises_regex(RuntimeError, r"^rank 0 failed \(as did ranks? 1"):
        step(w, X, 1)


def check_a_refusal_or_an_exit_on_one_rank_reaches_every_rank(comm):
    def refused(w, x):
        return eval("w")

    def leaving(w, x):
        raise SystemExit(3)

    def plain(w, x):
        return np.mean(w * x)

    with assert_raises_regex(RuntimeError, "rank 1 failed: tangent_diff.DifferentiationError") as caught:
        data_parallel(refused if comm.rank == 1 else plain, batch_argnums=1)(1.0, Y)
    assert isinstance(caught.exception.__cause__, DifferentiationError) == (comm.rank == 1)
    with assert_raises_regex(*(SystemExit, "3") if comm.rank == 1 else (RuntimeError, "rank 1 failed: SystemExit")):
        data_parallel(leaving if comm.rank == 1 else plain, batch_argnums=1)(1.0, Y)


def check_a_failure_cannot_be_swallowed(comm):
    def f(w, x, fails):
        if fails:
            raise KeyError
        try:
            w = all_reduce(w)
        except RuntimeError:
            pass
        return np.mean(all_reduce(w) * x)

    with assert_raises_regex(RuntimeError, "rank 0 failed: KeyError"):
        data_parallel(f, batch_argnums=1)(1.0, Y, comm.rank == 0)


def check_a_collective_on_another_communicator(comm):
    group = comm.Split(comm.rank // 2)

    def f(w, x, fails):
        if fails:
            raise KeyError
        return np.mean(x) * all_reduce(w, group, mean=True)

    step = data_parallel(f, batch_argnums=1)
    with assert_raises_regex(RuntimeError, "rank 0 failed: KeyError"):
        step(1.0, Y, comm.rank == 0)
    assert_allclose(step(2.0, *shard(comm, SHARDS[comm.size][1], Y), False), (2 * Y.mean(), Y.mean()))
    within = data_parallel(lambda w, x: w * np.mean(x), batch_argnums=1, comm=group)
    assert within(1.0, np.array([float(comm.rank)]))[1] == (0.5 if comm.rank < 2 else 2)
    group.Free()


def check_mismatches_are_errors_on_every_rank(comm):
    is_odd, (x, y) = comm.rank == 1, uneven(comm)
    step = data_parallel(loss, batch_argnums=(1, 2))
    for change, message in [
        ({"v": np.ones(3)}, r"args\[0\]\['v'\] .* shape \(2,\), where rank 1 has .* shape \(3,\)"),
        ({"v": PARAMS["v"].astype(np.float32)}, "dtype float64 .* where rank 1 has .* dtype float32"),
        ({"extra": 1.0}, r"rank 0 has nothing more, where rank 1 has args\[0\]\['extra'\]"),
        ({"gain": 0.8}, r"rank 0 has args\[0\]\['gain'\] with the checksum"),
    ]:
        with assert_raises_regex(ValueError, message):
            step(PARAMS | change if is_odd else PARAMS, x, y)
    with assert_raises_regex(RuntimeError, r"rank 1 failed: ValueError: args\[2\] has \d rows, but args\[1\] has"):
        step(PARAMS, x, y[is_odd:])
    with assert_raises(ValueError):
        data_parallel(loss, batch_argnums=(1, 2), microbatches=1 + is_odd)(PARAMS, x, y)
    with assert_raises_regex(ValueError, "rank 0 has the end of the function, where rank 1 has all_reduce"):
        data_parallel(normalised if is_odd else loss, batch_argnums=(1, 2))(PARAMS, x, y)


def check_the_gradient_travels_as_a_buffer_for_each_dtype(comm):
    sent = []

    class Recording(type(comm)):
        def Allreduce(self, source, buffer):
            sent.append((buffer.dtype.name, buffer.size))
            super().Allreduce(source, buffer)

    params = [np.ones(5, dtype) for dtype in (np.float32, np.float16, np.float64, np.float32)]
    step = data_parallel(lambda ps, x: np.mean(x) * np.sum(sum(ps)), batch_argnums=1, comm=Recording(comm))
    gradient = step(params, np.ones(comm.rank))[1]
    assert sorted(sent) == [("float32", 15), ("float64", 6)]
    tree.map(lambda found, expected: assert_array_equal(found, expected, strict=True), gradient, params)


def check_on_the_device(comm):
    params = {key: cupy.asarray(leaf) if key in "wv" else leaf for key, leaf in PARAMS.items()}
    batch = map(cupy.asarray, shard(comm, SHARDS[comm.size][1], X, Y))
    value, gradient = data_parallel(loss, batch_argnums=(1, 2), microbatches=2, loss_scale="dynamic")(params, *batch)
    assert all(isinstance(each, cupy.ndarray) for each in (value, gradient["w"], gradient["v"]))
    assert_same(tree.map(cupy.asnumpy, (value, gradient)), value_and_grad(loss)(PARAMS, X, Y))
