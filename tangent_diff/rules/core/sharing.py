"""Markers for where SciPy aliases, sorts or overwrites a sparse matrix's values, but its rules do not.

They compute nothing. `transforms.autodiff.sharing` refuses the programs that could observe the difference.
"""

from typing import Any

from ...ir.primitive import Primitive, RuleKind


def _note(name: str) -> Primitive:
    def spell(py: Any, *operands: Any) -> Any:
        return py.value(None)

    return Primitive(name, lambda *operands: None, spell)


shares = _note("shares")  # (values, copy): in SciPy they are one array
sorts = _note("sorts")  # (values, layout, check): SciPy sorts them in place; `check(layout)` refuses if that moves any
exposes = _note("exposes")  # (array, values): the program holds the values as this array
# (values, check, *operands): SciPy writes into the values. With a check, it does only if `check(*operands)` refuses.
overwrites = _note("overwrites")
NOTES = shares, sorts, exposes, overwrites

# (entries, problem): a zero that carries the refusal for entries that `data` leaves out
dropped = Primitive("dropped", lambda x, problem: x.type.shaped(()), lambda py, *_: py.value(0.0), RuleKind.REFUSED)
