"""Every public name of the libraries that have rules, what becomes of its derivative, and the page that says so."""

import importlib
import pkgutil
import textwrap
import warnings
from collections import defaultdict

import numpy as np
import scipy
from scipy import stats

from tangent_diff import nn, rules  # noqa: F401  (nn registers rules too)
from tangent_diff.ir.primitive import RuleKind
from tangent_diff.rules import exclusions
from tangent_diff.rules.optional import load_optional_rules
from tangent_diff.rules.table import ATTRIBUTES, METHODS, RULES

# The rules of optional libraries are registered only once something imports them.
load_optional_rules()
for _module in pkgutil.walk_packages(rules.__path__, f"{rules.__name__}."):
    importlib.import_module(_module.name)

DIFFERENTIABLE = "differentiable"
WITHOUT_SLOPE = "its rule gives integers, booleans, steps or constants"
# Composites whose results do not depend on the values of their arguments, or only in steps.
CONSTANT = {
    *(np.shape, np.ndim, np.size, np.searchsorted, np.eye, np.identity, np.tri, np.ndindex),
    *(np.zeros, np.ones, np.empty, np.zeros_like, np.ones_like, np.empty_like),
    *(any, all, np.any, np.all),
    *(int, np.bool_, *(np.dtype(code).type for code in np.typecodes["AllInteger"])),
}
# In these, every name must be classified.
COMPLETE = ("numpy", "numpy.linalg", "numpy.fft", "ndarray", "ufunc methods", "math")
_BASES = "polynomial chebyshev legendre hermite hermite_e laguerre".split()
_OF_SCIPY = (
    "special linalg fft signal ndimage integrate interpolate spatial.distance stats sparse sparse.linalg".split()
)
NAMESPACES = (
    *COMPLETE,
    *("cmath", "numpy.emath", "numpy.lib.stride_tricks", "numpy.random", "Generator"),
    *(f"numpy.polynomial.{name}" for name in _BASES),
    *(f"scipy.{name}" for name in _OF_SCIPY),
)
UFUNC_METHODS = ("accumulate", "at", "outer", "reduce", "reduceat")
_OF_DISTRIBUTIONS = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "rvs")


def _has_rule(function):
    return type(function).__hash__ is not None and function in RULES


def _is_zero(function):
    return function in CONSTANT or getattr(RULES[function], "derivative", None) is RuleKind.ZERO


def _verdict(name, function):
    """`DIFFERENTIABLE`, the reason for a zero or for a refusal, or None."""
    reason = exclusions.ZERO.get(name) or exclusions.REFUSED.get(name)
    if _has_rule(function):
        assert reason is None, f"{name} has a rule, and a reason for having none"
        return WITHOUT_SLOPE if _is_zero(function) else DIFFERENTIABLE
    return reason or (DIFFERENTIABLE if function == np.add.at else None)


def _takes_floats(method, ufunc):
    """Whether this method of the ufunc can be called on floating-point arrays, and gives or leaves some."""
    x, exponents = np.full(2, 0.5), (np.ones(2, int),) if ufunc is np.ldexp else (np.ones(2),)
    args = {"at": ([0, 1], *exponents[: ufunc.nin - 1]), "outer": exponents, "reduceat": ([0],)}.get(method, ())
    try:
        with warnings.catch_warnings(action="ignore"):
            result = getattr(ufunc, method)(x, *args)
    except (TypeError, ValueError, RuntimeError):
        return False
    return result is None or np.asarray(result).dtype.kind == "f"


def _of_ufuncs():
    for ufunc in dict.fromkeys(each for each in vars(np).values() if isinstance(each, np.ufunc)):
        for method in UFUNC_METHODS:
            if _takes_floats(method, ufunc):
                name = f"{ufunc.__name__}.{method}"
                yield name, _verdict(f"numpy.{name}", getattr(ufunc, method))


def _of_arrays():
    for name in dir(np.ndarray):
        if not name.startswith("_") and hasattr(np.ones((1, 1)), name):  # NumPy 2 keeps stubs of what it removed
            yield (
                name,
                DIFFERENTIABLE if name == "flat" else _verdict(f"ndarray.{name}", (METHODS | ATTRIBUTES).get(name)),
            )


def classify(namespace):
    """{name: verdict} for the public callables of a namespace."""
    if namespace in ("ndarray", "ufunc methods"):
        return dict(_of_arrays() if namespace == "ndarray" else _of_ufuncs())
    owner = {"Generator": np.random.Generator, "numpy.emath": np.emath}.get(namespace) or importlib.import_module(
        namespace
    )
    found = {}
    for name in sorted({*dir(owner), *getattr(owner, "__all__", ())}):
        with warnings.catch_warnings(action="ignore"):
            function = None if name.startswith("_") else getattr(owner, name, None)
        if callable(function):
            found[name] = _verdict(f"{namespace}.{name}", function)
    return found


def _quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def _grouped(members):
    """Rows of the owners that have the same members."""
    owners = defaultdict(list)
    for owner, names in members.items():
        owners[tuple(names)].append(owner)
    return [f"| {_quoted(each)} | {_quoted(names)} |" for names, each in owners.items() if names]


def _listing(namespace, names):
    if namespace == "ufunc methods":
        members = defaultdict(list)
        for name in sorted(names):
            members[name.partition(".")[0]].append(name.partition(".")[2])
        return ["| ufuncs | methods |", "|---|---|", *_grouped(members)]
    members = {
        name: [each for each in _OF_DISTRIBUTIONS if _has_rule(getattr(getattr(stats, name), each, None))]
        for name in (names if namespace == "scipy.stats" else ())
    }
    lines = textwrap.wrap(_quoted(name for name in names if not members.get(name)), 120)
    return (
        [*lines, "", "| distributions, frozen too | methods |", "|---|---|", *_grouped(members)] if members else lines
    )


def _reasons(verdicts, reasons):
    rows = []
    for reason in dict.fromkeys(reasons):
        groups = {space: [name for name in found if found[name] == reason] for space, found in verdicts.items()}
        rows.append(
            f"| {reason} | " + "; ".join(f"{space}: {_quoted(each)}" for space, each in groups.items() if each) + " |"
        )
    return ["| why | names |", "|---|---|", *rows]


def releases():
    return f"NumPy {'.'.join(np.__version__.split('.')[:2])} and SciPy {'.'.join(scipy.__version__.split('.')[:2])}"


def tables():
    """The generated part of docs/functions.md."""
    verdicts = {namespace: classify(namespace) for namespace in NAMESPACES}
    supported = {space: [name for name in found if found[name] == DIFFERENTIABLE] for space, found in verdicts.items()}
    count = sum(map(len, supported.values()))
    lines = ["## Differentiable", "", f"{count:,} names, in {releases()}.", ""]
    for namespace, names in supported.items():
        lines += [f"### {namespace}", "", *_listing(namespace, names), ""] if names else []
    lines += ["## Zero derivative", "", *_reasons(verdicts, [WITHOUT_SLOPE, *exclusions.ZERO.values()]), ""]
    return "\n".join([*lines, "## Refused", "", *_reasons(verdicts, exclusions.REFUSED.values()), ""])
