"""The README's example prints what the README shows."""

import re
from pathlib import Path


def test_the_example(write_module, capsys):
    text = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
    program, shown = re.findall(r"```python\n(.*?)```", text, re.DOTALL)[:2]
    write_module(program)
    assert capsys.readouterr().out.strip() == shown.strip()
