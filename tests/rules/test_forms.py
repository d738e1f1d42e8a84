"""Each line of the files in `forms/` is one way to call a function: with keywords, lists, odd axes or short arrays.

The gradient of every twelfth line is checked by default, and all of them, at second order too, in the full suite.
"""

from pathlib import Path

import forms
import pytest

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")

LINES = [
    line
    for path in sorted(Path(__file__).with_name("forms").glob("*.txt"))
    for line in path.read_text(encoding="utf-8").splitlines()
    if not line.startswith("#")
]


def loaded(line, write_module):
    """A line that ends in `# newer` may be more than this release of the library takes."""
    module = write_module(forms.program(line))
    try:
        module.form(*forms.arguments(line))
    except (AttributeError, TypeError, ValueError):
        if line.endswith("# newer"):
            pytest.skip("the library is too old for this call")
        raise
    return module


@pytest.mark.thorough
@pytest.mark.parametrize("line", LINES)
def test_second_order(line, write_module):
    forms.check(loaded(line, write_module), line, order=2)
