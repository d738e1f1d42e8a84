"""Cotangents and tangents that are trees. This code runs as plain Python, and the compiler inlines it too."""

import copy
from typing import Any

import numpy as np

from ...frontend.inputs import is_container
from ...rules.core.objects import StandIn, at_run_time
from ...rules.labelled.kinds import kind_of_class
from ...rules.table import static
from ...runtime import check_shape, instance, real_scalar
from ...runtime.arrays import namespace
from ...runtime.errors import BadArgument, running_chain
from ...runtime.objects import Pullback, entries
from ...runtime.roles import Role
from ...runtime.sparse_cotangents import cotangent_of_values
from ...runtime.tiers import is_finite

_ROLE = Role.INLINED

_FORMATS = ("csr", "csc", "coo", "dia", "bsr")


@static
def _form(cls: type) -> str:
    if issubclass(cls, (int, float, complex, np.number, np.bool_)) or cls.__name__ in ("ndarray", "memmap"):
        return "number"
    if not is_container(cls) or issubclass(cls, BaseException):
        return "other"
    return "sequence" if issubclass(cls, (list, tuple)) else "mapping" if issubclass(cls, dict) else "object"


def form(tree: Any) -> str:
    return _form(type(tree))


def is_matrix_class(cls: type) -> bool:
    if issubclass(cls, StandIn):
        return cls.__name__ in ("Stored", "Leaf")
    return cls.__module__.startswith("scipy.sparse") and getattr(cls, "_format", None) in _FORMATS


def is_matrix(tree: Any) -> bool:
    """Whether `tree` is a sparse matrix that keeps its values in one array."""
    return is_matrix_class(type(tree))


def is_branch(tree: Any) -> bool:
    return form(tree) not in ("number", "other")


def rebuilt(like: Any, values: dict) -> Any:
    """A container of the class of `like`, with these entries."""
    if isinstance(like, tuple):
        return tuple.__new__(type(like), values.values())
    if not type(like).__module__.startswith(("builtins", "collections")):
        return instance(type(like), values)
    made = copy.copy(like)
    for key, value in values.items():
        made[key] = value
    return made


def mismatch(problem: str) -> None:
    raise BadArgument(problem, running_chain(), remedy="Build it like the value that it belongs to.")


def dtype_of(number: Any) -> Any:
    return number.dtype if hasattr(number, "dtype") else np.dtype(type(number))


def is_float(leaf: Any) -> bool:
    return form(leaf) == "number" and dtype_of(leaf).kind in "fc"


def is_complex(number: Any) -> bool:
    return bool(dtype_of(number).kind == "c")


def numbers(tree: Any) -> tuple:
    if not is_branch(tree):
        return (tree,) if form(tree) == "number" else ()
    return tuple([leaf for child in entries(tree).values() for leaf in numbers(child)])


def floats(tree: Any) -> tuple:
    return tuple([leaf for leaf in numbers(tree) if is_float(leaf)])


def has_values(leaf: Any) -> bool:
    return is_matrix(leaf) and leaf.dtype.kind in "fc"


def matrices(tree: Any) -> tuple:
    """The sparse matrices of floats in a tree, for the arguments of custom rules."""
    if not is_branch(tree):
        return (tree,) if has_values(tree) else ()
    return tuple([leaf for child in entries(tree).values() for leaf in matrices(child)])


def unanswered(tree: Any) -> list:
    """The parts of an argument that its cotangent does not cover: other objects, and its containers' classes."""
    found, pending, seen = [], [tree], set()
    while pending:
        part = pending.pop()
        if is_branch(part) and id(part) not in seen:
            seen.add(id(part))
            found.append(type(part))
            pending += entries(part).values()
        elif form(part) == "other" and not is_matrix(part):
            found.append(part)
    return found


def mapped(function: Any, tree: Any) -> Any:
    if not is_branch(tree):
        return function(tree)
    return rebuilt(tree, {key: mapped(function, child) for key, child in entries(tree).items()})


def _as_float(leaf: Any) -> Any:
    return leaf * 1.0 if form(leaf) == "number" else leaf


@static
def _is_labelled(cls: type) -> bool:
    return kind_of_class(cls) is not None


def _holds_labelled(tree: Any) -> bool:
    if not is_branch(tree):
        return _is_labelled(type(tree))
    return any([_holds_labelled(child) for child in entries(tree).values()])


def _as_array(leaf: Any) -> Any:
    return np.asarray(leaf * 1.0) if _is_labelled(type(leaf)) else leaf


def scalar_in(labelled: Any) -> Any:
    return at_run_time(_scalar_in_array, np.asarray(labelled))


def _scalar_in_array(array: Any) -> Any:
    return real_scalar(array)


def real_result(tree: Any) -> Any:
    """A copy of the result's containers. A Series becomes an array. If it holds no float, its numbers become floats."""
    if _holds_labelled(tree):
        return mapped(_as_array, tree)
    if not numbers(tree):
        mismatch(f"the function returns a {type(tree).__name__} with no number in it")
    return mapped(same if floats(tree) else _as_float, tree)


def all_finite(tree: Any) -> Any:
    found = True
    for leaf in floats(tree):
        found = found & np.isfinite(leaf).all()
    return found


def same(leaf: Any) -> Any:
    return leaf


def filled(template: Any, values: Any) -> Any:
    """`template` with each leaf, a position in `values` or None, replaced by the value at that position."""
    if not is_branch(template):
        return None if template is None else values[template]
    return rebuilt(template, {key: filled(child, values) for key, child in entries(template).items()})


def with_floats(like: Any, values: Any) -> Any:
    """A tree like `like`, with `values` for its floats and None for its other leaves."""
    left = list(values)[::-1]
    return mapped(lambda leaf: left.pop() if is_float(leaf) else None, like)


def zeros_like(leaf: Any) -> Any:
    return namespace(leaf).zeros(leaf.shape, leaf.dtype) if is_array(leaf) else type(leaf)(0)


def is_array(leaf: Any) -> bool:
    return hasattr(leaf, "shape") and not isinstance(leaf, np.generic)


def _fitted(like: Any, given: Any, what: str, stretches: bool) -> Any:
    if given is None:
        return zeros_like(like)
    if form(given) == "sequence" and is_array(like):
        given = namespace(like).asarray(given)
    if form(given) != "number" or (is_complex(given) and not is_complex(like)):
        wanted = f"{'complex' if is_complex(like) else 'real'} {'array' if is_array(like) else 'number'}"
        mismatch(f"{what} is a {type(given).__name__}, but should be a {wanted}")
    if stretches and np.ndim(given) == 0 and is_array(like):
        return namespace(like).full(like.shape, given, like.dtype)
    check_shape(what, np.shape(given), np.shape(like))
    if is_array(like):
        return namespace(like).asarray(given, like.dtype)
    return (
        given
        if type(given) is type(like) or (isinstance(given, float) and isinstance(like, float))
        else type(like)(given)
    )


def matched(like: Any, given: Any, what: str, stretches: bool) -> tuple:
    """The leaves of `given` where `like` has floats, converted to their shapes and dtypes. None means zero."""
    if not is_branch(like):
        return (_fitted(like, given, what, stretches),) if is_float(like) else ()
    if not floats(like):
        return ()
    children = entries(like)
    if given is None or (stretches and form(given) == "number" and np.ndim(given) == 0):
        parts = {key: given for key in children}
    elif form(given) != form(like):
        mismatch(f"{what} is a {type(given).__name__}, but should be a {type(like).__name__}")
    else:
        parts = entries(given)
    if len(parts) != len(children) or any([key not in parts for key in children]):
        mismatch(f"{what} has the entries {listed(tuple(parts))}, but should have {listed(tuple(children))}")
    return tuple(
        [
            leaf
            for key, child in children.items()
            for leaf in matched(child, parts[key], inside(what, key, form(like)), stretches)
        ]
    )


@static
def listed(keys: tuple) -> str:
    return str(list(keys))


@static
def inside(what: str, key: Any, kind: str) -> str:
    return f"{what}{'' if ' at ' in what else ' at '}{f'.{key}' if kind == 'object' else f'[{key!r}]'}"


def _is_wrapped(found: tuple, sequence: Any) -> bool:
    """Whether `found` is a 1-tuple around the cotangent of `sequence`, rather than that cotangent itself."""
    return len(found) == 1 and (
        len(sequence) != 1 or (form(found[0]) == "sequence") != (form(sequence[0]) == "sequence")
    )


def cotangents_by_rule(args: tuple, seen: tuple, found: Any, name: str) -> tuple:
    """A custom rule's result, flattened to one cotangent for each float in `args`.

    A cotangent for the values of each sparse matrix follows, then a flag for each that is true if that cotangent is in
    doubt. `seen` is what the rule was given: `args`, with copies of the matrices.
    """
    what = f"the result of the rule for {name}"
    is_each = isinstance(found, tuple) and (
        len(args) != 1 or form(args[0]) != "sequence" or _is_wrapped(found, args[0])
    )
    if not is_each and not floats(args[1:]):
        dense, found = matched(args[0], found, what, False) if args else (), (found,)
    elif not is_each or floats(args[len(found) :]):
        mismatch(f"{what} should be a tuple with an entry for each of its {len(args)} arguments")
    else:
        dense = matched(args[: len(found)], found[: len(args)], what, False)
    pairs = _for_matrices(args[: len(found)], seen[: len(found)], found[: len(args)], what)
    pairs += tuple([(cotangent_of_values(each, each, None, what)[0], True) for each in matrices(args[len(found) :])])
    return (*dense, *[pair[0] for pair in pairs], *[pair[1] for pair in pairs])


def _for_matrices(like: Any, seen: Any, given: Any, what: str) -> tuple:
    if not matrices(like):
        return ()
    if not is_branch(like):
        return (cotangent_of_values(like, seen, given, what),)
    if given is not None and form(given) != form(like):
        mismatch(f"{what} is a {type(given).__name__}, but should be a {type(like).__name__}")
    children, copies = entries(like), entries(seen)
    parts = {key: None for key in children} if given is None else entries(given)
    if any([key not in parts for key in children]):
        mismatch(f"{what} has the entries {listed(tuple(parts))}, but should have {listed(tuple(children))}")
    found = [_for_matrices(children[key], copies[key], parts[key], inside(what, key, form(like))) for key in children]
    return tuple([pair for pairs in found for pair in pairs])


def pull(tiers: tuple, outputs: Any, is_flat: bool, inputs: Any, cotangent: Any) -> Any:
    """The pullback that `vjp` returns. `tiers` has its code and saved values, and perhaps those of a careful one."""
    leaves = matched(outputs, cotangent, "the cotangent", True)
    given = (joined(leaves),) if is_flat else leaves
    found = tiers[0][0](tiers[0][1], given)
    if len(tiers) > 1 and not is_finite(found):
        found = tiers[1][0](tiers[1][1], given)
    return filled(inputs, found)


pull.partial_class = Pullback  # type: ignore[attr-defined]


# A result whose structure only run time knows is flattened into one vector.


def joined(tree: Any) -> Any:
    xp = namespace(floats(tree)[0])
    parts = [part for leaf in floats(tree) for part in ((leaf.real, leaf.imag) if is_complex(leaf) else (leaf,))]
    return xp.concatenate([xp.asarray(part, np.float64).reshape(-1) for part in parts])


def unflattened(outputs: Any, inputs: Any, blocks: tuple) -> Any:
    """Split the first axis of each block among the floats of `outputs`. Each gets a tree like `inputs`."""
    parts, start = [], 0
    for leaf in floats(outputs):
        stop = start + np.size(leaf)
        parts.append(filled(inputs, tuple([_piece(block, leaf, start) for block in blocks])))
        start = stop + np.size(leaf) if is_complex(leaf) else stop
    return with_floats(outputs, parts)


def _piece(block: Any, leaf: Any, start: Any) -> Any:
    stop = start + np.size(leaf)
    rows = block[start:stop]
    if is_complex(leaf) and is_complex(block):
        raise BadArgument(NO_JACOBIAN[0], running_chain(), remedy=NO_JACOBIAN[1])
    if is_complex(leaf):
        rows = rows + 1j * block[stop : stop + np.size(leaf)]
    dtype = dtype_of(block) if is_complex(block) else dtype_of(leaf)
    return scalar_if_0d(rows.reshape(np.shape(leaf) + block.shape[1:]).astype(dtype))


def total(tree: Any) -> Any:
    leaves = floats(real_result(tree))
    return sum([np.sum(leaf) for leaf in leaves[1:]], np.sum(leaves[0]))


# Jacobians


NO_JACOBIAN = (
    "a map from complex to complex numbers has no single Jacobian",
    "Take or return the real and imaginary parts apart, or use jvp, vjp or hvp.",
)


def scalar_if_0d(block: Any) -> Any:
    return block if block.ndim else block[()]
