"""`tree.save` and `tree.load`."""

import collections
import enum
import os
import signal
import subprocess
import sys
import types
from pathlib import Path

import cupy
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tangent_diff import optim, tree

Pair = collections.namedtuple("Pair", "left right")
Side = enum.Enum("Side", "LEFT RIGHT")


def stored(k):
    """`stored(1)` is in version_1.npz and version_2.npz, which must never be written again."""
    params = {"layers": [Pair(np.full((2, 3), k, np.float32), 0.5 * k)], "größe/%\\": np.float16(k), (1, None): 1j * k}
    model = types.SimpleNamespace(name="ab"[k], huge=2**70 * k, flag=bool(k), activation=np.tanh, spare=None)
    return {"params": params, "state": optim.adam().init(params), Side.LEFT: model, "rng": np.random.default_rng(k)}


def assert_same(found, expected):
    def compare(a, b):
        assert type(a) is type(b)
        assert_array_equal(*((a.random(3), b.random(3)) if isinstance(a, np.random.Generator) else (a, b)), strict=True)

    assert len(tree.leaves(found)) == len(tree.leaves(expected))
    tree.map(compare, found, expected)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_each_version_loads(version):
    like = stored(0)
    found = tree.load(Path(__file__).with_name(f"version_{version}.npz"), like)
    assert_same(found, stored(1))
    assert_same(found["rng"].spawn(1), stored(1 if version > 1 else 0)["rng"].spawn(1))
    assert_same([like, like["rng"].spawn(1)], [stored(0), stored(0)["rng"].spawn(1)])


def test_the_newest_version_is_still_what_is_written(path):
    tree.save(path, stored(1))
    with np.load(Path(__file__).with_name("version_2.npz")) as old, np.load(path) as new:
        assert_same(dict(new), dict(old))
        assert old["version"] == 2 and old["tree['params']['layers'][0].right"] == 0.5


@pytest.mark.parametrize("kind", [np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64])
@pytest.mark.parametrize("seed", [None, np.int64(3), [1, 2**63, 2**70], [np.int8(1), 2**63], np.arange(3), range(3)])
def test_a_loaded_generator_spawns_what_the_saved_one_would(kind, seed, path):
    saved = np.random.Generator(kind(np.random.SeedSequence(seed, pool_size=8))).spawn(2)[1]
    saved.spawn(3), saved.random()
    tree.save(path, saved)
    loaded = tree.load(path, np.random.Generator(kind()))
    assert_same([loaded, *loaded.spawn(2)], [saved, *saved.spawn(2)])


@pytest.mark.parametrize(
    "make",
    [
        lambda k: 1.5 * k,
        lambda k: np.asfortranarray(k * np.arange(6).reshape(2, 3)),
        lambda k: [np.zeros((0, 2)), np.array(k), np.array([f"{k}"]), f"{k}\0\ud800", -(2**63) * k, 2**63 * (1 - k)],
        lambda k: np.random.Generator(np.random.MT19937(k)),
        lambda k: {"version": k, "file": k, "allow_pickle": k},
        lambda k: {"empty": [], "none": None},
    ],
)
def test_round_trips(make, path):
    tree.save(path, make(1))
    assert_same(tree.load(path, make(0)), make(1))


def test_odd_keys_do_not_collide(path):
    def make(k):
        keys = [0, "0", b"0", "", "a']['b", "a.b", "a/b", "../a", "a\0b", "a\0c", "\\", "%5C", "é", "e\u0301", "a.npy"]
        keys += [None, "None", 0.5, (0,), (0, (1,)), np.int64(7), Side.LEFT, Side.RIGHT, 1, "A"]
        dotted = types.SimpleNamespace(**{"a.b": -k, "a": types.SimpleNamespace(b=-2 * k)})
        return {key: k * n for n, key in enumerate(keys, 1)} | {"a": {"b": 99 * k}, "dotted": dotted}

    tree.save(path, make(1))
    assert tree.load(path, dict(reversed(make(0).items()))) == make(1)


def test_like_decides_the_device(path):
    tree.save(path, [cupy.arange(3.0), np.ones(2)])
    host, device = tree.load(path, [np.zeros(3), cupy.zeros(2)])
    assert type(host) is np.ndarray and host.tolist() == [0, 1, 2] and device.get().tolist() == [1, 1]


@pytest.mark.parametrize(
    "like, message",
    [
        ({"w": np.ones(4), "n": 0}, r"tree\['w'\] has dtype float64 and shape \(3,\) in the file, but .* \(4,\)"),
        ({"w": np.ones(3, np.float32), "n": 0}, r"tree\['w'\] has dtype float64 .* but dtype float32"),
        ({"w": np.ones(3), "n": 0.0}, r"tree\['n'\] has dtype int64"),
        ({"w": np.ones(3), "n": "0"}, r"tree\['n'\] is a str in `like`, but something else in the file"),
        ({"w": np.random.default_rng(), "n": 0}, r"tree\['w'\] is a Generator in `like`"),
        ({"w": np.ones(3), "m": 0}, r"the file lacks tree\['m'\]; `like` lacks tree\['n'\]"),
        ({"w": np.ones(3), "n": None}, r"`like` lacks tree\['n'\]"),
    ],
)
def test_a_mismatch_names_the_file_and_the_leaf(like, message, path):
    tree.save(path, {"w": np.ones(3), "n": 2})
    with pytest.raises(ValueError, match=f"cannot load .*model.npz: {message}"):
        tree.load(path, like)


def test_a_cut_anywhere_is_an_error(path):
    params = {"first": np.full(20, 1.25), "second": np.full(20, 2.5)}
    tree.save(path, params)
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cannot load .*model.npz: it is (empty|cut short)"):
            tree.load(path, params)
    for name, leaf in params.items():
        path.write_bytes(whole[: whole.index(leaf.tobytes()) + 9])
        with pytest.raises(ValueError, match=rf"in or after tree\['{name}'\]"):
            tree.load(path, params)


@pytest.mark.filterwarnings("ignore")
def test_a_changed_byte_anywhere_never_changes_the_result(path):
    params = {"w": np.full(3, 1.25)}
    tree.save(path, params)
    whole, errors = path.read_bytes(), set()
    for k in range(len(whole)):
        path.write_bytes(whole[:k] + bytes([whole[k] ^ 0x11]) + whole[k + 1 :])
        try:
            assert_same(tree.load(path, params), params)
        except ValueError as error:
            errors.add(str(error).partition(" (")[0])
    assert all(error.startswith(f"cannot load {path}") for error in errors)
    assert f"cannot load {path}: tree['w'] is damaged" in errors


def test_foreign_files_are_refused(path):
    for members, message in [
        ({"tree": 1.0}, "it has no format version"),
        ({"version": 3, "tree": 1.0}, "format version 3, and this release reads versions 1 to 2"),
        ({"version": 1, "tree": np.array(None)}, "tree is damaged .*allow_pickle=False"),
    ]:
        np.savez(path, **members)
        with pytest.raises(ValueError, match=message):
            tree.load(path, 0.0)
    with pytest.raises(FileNotFoundError):
        tree.load(path.with_name("absent"), 0.0)


@pytest.mark.parametrize(
    "bad, message",
    [
        ({"a": [{1, 2}]}, r"tree\['a'\]\[0\] is a set"),
        ([np.array([None])], r"tree\[0\] is an array of dtype object"),
        ([np.ma.ones(2)], r"tree\[0\] is a MaskedArray"),
        ({"a": {object(): 1}}, r"tree\['a'\] has the key <object"),
        ({float("nan"): 1}, "tree has the key nan"),
    ],
)
def test_what_cannot_be_stored_leaves_the_old_file(bad, message, path):
    tree.save(path, 1.0)
    with pytest.raises(TypeError, match=message):
        tree.save(path, bad)
    assert tree.load(path, 0.0) == 1.0 and os.listdir(path.parent) == [path.name]


SAVE_PAST_A_LIMIT = """
import resource, signal, sys, numpy as np
from tangent_diff import tree
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    tree.save(sys.argv[1], np.zeros(50_000))
except OSError as error:
    print(error, flush=True)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
tree.save(sys.argv[1], np.zeros(50_000))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it limits the size of files")
def test_a_save_that_fails_or_is_killed_half_way_leaves_the_old_file(path):
    tree.save(path, np.ones(50_000))
    done = subprocess.run([sys.executable, "-c", SAVE_PAST_A_LIMIT, path], capture_output=True, text=True, timeout=60)
    assert done.returncode == -signal.SIGXFSZ and f"File too large: '{path}'" in done.stdout
    assert tree.load(path, np.zeros(50_000)).all()
    assert [draft.stat().st_size for draft in path.parent.glob(".*.tmp")] == [100_000]  # only the killed one is left


def test_a_save_keeps_links_and_permissions(path):
    tree.save(path, 1.0)
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    tree.save(str(link), 2.0)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600 and tree.load(path, 0.0) == 2.0
    with pytest.raises(OSError, match="not a regular file"):
        tree.save(path.parent, 1.0)
    with pytest.raises(FileNotFoundError, match="absent/model.npz"):
        tree.save(path.with_name("absent") / path.name, 1.0)
