"""The snippets in the README and the manual run, and print what is shown. RENEW_SNAPSHOTS=1 renews what is shown.

A page's `python` blocks run in order, in one namespace. A `text` or `py` block right after one is what it prints.
A `console` block is a command and its output. A block that starts with `# name.py` is saved as that file.
"""

import contextlib
import io
import itertools
import linecache
import os
import re
import shlex
import subprocess
import sys
import types
from pathlib import Path

import pytest

from tangent_diff.__main__ import main
from tangent_diff.driver.cache import forget_all
from tangent_diff.frontend.parsing.origins import ADJOINTS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```\n", re.DOTALL | re.MULTILINE)
# What the pages whose snippets are fragments take for granted.
GIVEN = {
    "language.md": "import scipy.sparse.linalg",
    "training.md": """
import numpy as np
from tangent_diff import grad
params, batches = np.ones(2), [(np.eye(2), np.zeros(2))]
def loss(params, x=np.eye(2), y=0.0):
    return np.mean((x @ params - y) ** 2)
""",
}
FOR_A_RULE = """
import operator
from typing import Any
import numpy as np
from tangent_diff import check_grads
from tangent_diff.rules.table import *
"""


def run_command(line):
    words = shlex.split(line.removeprefix("$ "))
    if words[0] == "cat":
        print(Path(words[1]).read_text(), end="")
    else:
        assert words[:3] == ["python", "-m", "tangent_diff"] and main(words[3:]) == 0


def printed(function, *args):
    with contextlib.redirect_stdout(io.StringIO()) as stream:
        function(*args)
    # The compiler's variables are numbered by their addresses.
    numbers, text = {}, re.sub(r" +\n", "\n", stream.getvalue().rstrip() + "\n")
    return re.sub(r"(%\w*)\.\d+", lambda var: f"{var[1]}.{numbers.setdefault(var[0], len(numbers))}", text)


def renewed(text, given, scope):
    """The page, with what its snippets print now."""
    files = (f"example{k or ''}.py" for k in itertools.count())
    output, end = None, None

    def run(code, file):
        Path(file).write_text(code, encoding="utf-8")
        linecache.cache.pop(file, None)
        exec(compile(code, file, "exec"), scope)

    def renew(block):
        nonlocal output, end
        kind, body = block.groups()
        if kind == "python":
            name = re.match(r"# (\w+\.py)\n", body)
            output, end = printed(run, body, name[1] if name else next(files)), block.end()
        elif kind in ("text", "py"):
            assert end is not None and len(text[end : block.start()]) < 80, "this output follows no snippet"
            body = output
        elif kind == "console":
            command = body.partition("\n")[0]
            body = f"{command}\n{printed(run_command, command)}"
        return f"```{kind}\n{body}```\n"

    run(given, "given.py")
    return BLOCK.sub(renew, text)


@pytest.fixture
def scope(tmp_path, monkeypatch):
    """A page's namespace, in an empty folder. Its rules end with it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "page", page := types.ModuleType("page"))
    rules = dict(ADJOINTS)
    yield vars(page)
    sys.modules.pop("model", None)
    if ADJOINTS != rules:
        ADJOINTS.clear()
        ADJOINTS.update(rules)
        forget_all()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_the_snippets_print_what_is_shown(page, scope):
    text = page.read_text("utf-8")
    if page.name == "design.md":  # it defines a rule of the package, which must not outlast the test
        snippets = [body for kind, body in BLOCK.findall(text) if kind == "python"]
        Path("rule.py").write_text("\n".join([FOR_A_RULE, *snippets, "check_grads(np.negative, (1.0,))"]))
        subprocess.run([sys.executable, "rule.py"], check=True)
        return
    found = renewed(text, GIVEN.get(page.name, ""), scope)
    if os.environ.get("RENEW_SNAPSHOTS"):
        page.write_text(text := found, "utf-8")
    assert found == text, "if the change is intended, run with RENEW_SNAPSHOTS=1"


def test_the_site_and_the_readme_list_every_page():
    pages = {page.name for page in PAGES if page.parent.name == "docs"}
    assert set(re.findall(r"\w+\.md", (ROOT / "mkdocs.yml").read_text())) == pages
    assert set(re.findall(r"docs/(\w+\.md)", PAGES[0].read_text("utf-8"))) >= pages - {"reference.md"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)", BLOCK.sub("", page.read_text("utf-8")))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.thorough
def test_the_site_builds(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--strict", "-d", tmp_path], cwd=ROOT, check=True)
    assert "as a module that runs without this package" in (tmp_path / "reference" / "index.html").read_text("utf-8")
