"""Trees in `.npz` files. docs/training.md specifies the format."""

from __future__ import annotations

import contextlib
import copy
import json
import mmap
import os
import re
import weakref
import zipfile
from typing import IO, Any

import numpy as np

from ..driver.modes.trees import form, is_branch
from ..runtime.arrays import address, is_array, namespace, on_device
from ..runtime.files import replacing
from .layers import is_within, stored_paths
from .mapping import children, is_back_reference, is_number, named_leaves, walk
from .paths import extended, has_literal

VERSION = 2
_ROOT = "tree"
_MEMBER_HEADER = re.compile(rb"PK\x03\x04.{26}(tree[ -~]*?|version)\.npy\x01\x00", re.DOTALL)  # a zip64 field follows


def _member(path: str) -> str:
    """Zip readers on Windows turn a backslash into a slash."""
    return path.replace("%", "%25").replace("\\", "%5C")


def _path(member: str) -> str:
    return member.replace("%5C", "\\").replace("%25", "%")


def _require_literal_keys(tree: Any, path: str, holders: tuple = ()) -> None:
    for key, child in children(tree).items() if is_branch(tree) and not is_back_reference(tree, path, holders) else ():
        if form(tree) == "mapping" and not has_literal(key):
            raise TypeError(f"{path} has the key {key!r}; stored keys are strings, numbers, enums or tuples of them")
        _require_literal_keys(child, extended(path, type(tree), key), (*holders, tree))


def _forward_stores(tree: Any, path: str, holders: tuple = ()) -> tuple[str, ...]:
    """The paths at which the layers of a tree store things in their forward pass."""
    if not is_branch(tree) or is_back_reference(tree, path, holders):
        return ()
    found = list(stored_paths(type(tree), path))
    for key, child in children(tree).items():
        found += _forward_stores(child, extended(path, type(tree), key), (*holders, tree))
    return tuple(found)


def _stored_leaves(tree: Any) -> dict[str, Any]:
    """The leaves to store, by path. None and functions are skipped: they are part of the program, not data."""
    leaves, found = named_leaves(tree, _ROOT), {}
    _require_literal_keys(tree, _ROOT)
    for path, leaf in leaves:
        if leaf is None or callable(leaf) or isinstance(leaf, (weakref.ProxyType, np.dtype)):
            continue
        is_plain = is_number(leaf) and (not is_array(leaf) or leaf.dtype.kind in "biufcSUMm")
        if not (is_plain or type(leaf) is str or isinstance(leaf, np.random.Generator)):
            what = f"an array of dtype {leaf.dtype}" if type(leaf) is np.ndarray else f"a {type(leaf).__name__}"
            raise TypeError(f"{path} is {what}; only numbers, plain arrays, strings and NumPy Generators are stored")
        if path in found:
            raise TypeError(f"two leaves have the path {path}")
        found[path] = leaf
    return found


def _is_json(leaf: Any) -> bool:
    is_huge = type(leaf) is int and not -(2**63) <= leaf < 2**63
    return is_huge or type(leaf) is str or isinstance(leaf, np.random.Generator)


def _generator_state(generator: np.random.Generator) -> dict:
    """`spawn` draws on the seed sequence, which the bit generator's own state leaves out."""
    seeds = generator.bit_generator.seed_seq
    return {**generator.bit_generator.state, "seed_seq": seeds.state if type(seeds) is np.random.SeedSequence else None}


def _generator(state: dict, like: np.random.Generator) -> np.random.Generator:
    seeds, kind = state.pop("seed_seq", None), type(like.bit_generator)
    source = copy.deepcopy(like.bit_generator) if seeds is None else kind(np.random.SeedSequence(**seeds))
    source.state = state
    return type(like)(source)


def _encoded(leaf: Any) -> np.ndarray:
    if _is_json(leaf):
        value = _generator_state(leaf) if isinstance(leaf, np.random.Generator) else leaf
        return np.array(json.dumps(value, default=lambda part: list(part) if np.iterable(part) else int(part)))
    return leaf.get(order="A") if on_device(leaf) else np.asarray(leaf)


def save(path: str | os.PathLike, tree: Any) -> None:
    """Write a tree to an `.npz` file, without pickle. If the save is cut short, the old file stays whole."""
    target, stored = os.path.realpath(os.fsdecode(path)), _stored_leaves(tree)
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError(f"cannot save to {os.fsdecode(path)}: it is not a regular file")
    with replacing(target) as file, zipfile.ZipFile(file, "w") as archive:
        for name, leaf in {"version": VERSION, **stored}.items():
            with archive.open(f"{_member(name)}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, _encoded(leaf), allow_pickle=False)


def _why_unreadable(file: IO[bytes]) -> str:
    """A zip file's index is at its end, so the place of a cut is found from the headers of the members."""
    if not os.fstat(file.fileno()).st_size:
        return "it is empty"
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        names = _MEMBER_HEADER.findall(data)
    if not names:
        return "it is cut short before its first leaf, or was not written by tree.save"
    if names[-1] == b"version":
        return "it is cut short before its first leaf"
    return f"it is cut short or damaged, in or after {_path(names[-1].decode())}"


class _Reader:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._name = name
        try:
            self._archive = zipfile.ZipFile(file)
        except Exception as error:  # zipfile raises many classes for a damaged file
            raise self.error(_why_unreadable(file)) from error
        self._members = {_path(name.removesuffix(".npy")): name for name in self._archive.namelist()}
        if "version" not in self._members:
            raise self.error("it has no format version, so it was not written by tree.save")
        if (version := self._array("version").tolist()) not in range(1, VERSION + 1):
            raise self.error(f"it has format version {version}, and this release reads versions 1 to {VERSION}")
        self.paths = [path for path in self._members if path != "version"]

    def error(self, problem: str) -> ValueError:
        return ValueError(f"cannot load {self._name}: {problem}")

    def _array(self, path: str) -> np.ndarray:
        try:
            with self._archive.open(self._members[path]) as member:
                array = np.lib.format.read_array(member, allow_pickle=False)
                if member.read(1):  # the checksum is compared at the end
                    raise ValueError("it is longer than its header says")
        except Exception as error:
            raise self.error(f"{path} is damaged ({error})") from error
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def leaf(self, path: str, like: Any) -> Any:
        array = self._array(path)
        if _is_json(like) or (type(like) is int and array.dtype.kind == "U"):
            return self._from_json(path, array, like)
        wanted = like if is_array(like) else np.asarray(like)
        if (array.shape, array.dtype) != (wanted.shape, wanted.dtype.newbyteorder("=")):
            raise self.error(
                f"{path} has dtype {array.dtype} and shape {array.shape} in the file, "
                f"but dtype {wanted.dtype} and shape {wanted.shape} in `like`"
            )
        return namespace(like).asarray(array) if is_array(like) else type(like)(array[()])

    def as_saved(self, path: str, like: Any) -> Any:
        """A leaf that a forward pass has stored, whose kind and shape `like` cannot foresee."""
        array = self._array(path)
        if array.dtype.kind == "U" and not array.ndim:
            return like if like is None else self.leaf(path, like)
        if array.ndim or (is_array(like) and not like.ndim):
            return namespace(like).asarray(array)
        return array[()] if isinstance(like, np.generic) else array.item()

    def _from_json(self, path: str, array: np.ndarray, like: Any) -> Any:
        with contextlib.suppress(ValueError, TypeError, KeyError):
            value = json.loads(array.item()) if array.dtype.kind == "U" else array.item()
            if isinstance(like, np.random.Generator) and type(value) is dict:
                return _generator(value, like)
            if type(value) is type(like) and not array.ndim:
                return value
        raise self.error(f"{path} is a {type(like).__name__} in `like`, but something else in the file")


class _Earlier:
    """The arrays loaded so far, by the memory of their counterparts in `like`."""

    def __init__(self) -> None:
        self._loaded: dict[tuple, Any] = {}

    def shared(self, like: Any, new: Any) -> Any:
        """An earlier array or its transpose, if it is related so in `like` and equals `new`. Otherwise `new`."""
        if not (is_array(like) and is_array(new) and new.dtype.kind in "biufc"):
            return new
        for order in (1, -1):
            found = self._loaded.get((address(like), like.dtype, like.shape[::order], like.strides[::order]))
            if found is not None and np.array_equal(found := found if order == 1 else found.T, new):
                return found
        self._loaded[address(like), like.dtype, like.shape, like.strides] = new
        return new


def _some(paths: list[str]) -> str:
    return ", ".join(paths[:3]) + f" and {len(paths) - 3} more" * (len(paths) > 3)


def load(path: str | os.PathLike, like: Any) -> Any:
    """Return the tree that `save` wrote, built like `like`, which must have the same leaves, shapes and dtypes.

    A leaf is on the GPU where `like`'s is. None and functions are taken from `like`. An array or layer that `like` has
    at two paths stays one if the file has the same at both. What a layer's forward pass stores need not match.
    """
    wanted, unforeseen = _stored_leaves(like), _forward_stores(like, _ROOT)
    with open(os.fspath(path), "rb") as file:
        reader = _Reader(file, os.fsdecode(path))
        present = set(reader.paths)
        missing = [p for p in wanted if p not in present and not is_within(p, unforeseen)]
        extra = [p for p in reader.paths if p not in wanted and not is_within(p, unforeseen)]
        problems = [f"the file lacks {_some(missing)}"] * bool(missing) + [f"`like` lacks {_some(extra)}"] * bool(extra)
        if problems:
            raise reader.error("; ".join(problems))
        earlier = _Earlier()

        def visit(place: str, leaf: Any) -> Any:
            if place not in present:
                return leaf
            if is_within(place, unforeseen):
                return earlier.shared(leaf, reader.as_saved(place, leaf))
            return earlier.shared(leaf, reader.leaf(place, leaf))

        return walk(visit, like, path=_ROOT, keeps_layers=True)
