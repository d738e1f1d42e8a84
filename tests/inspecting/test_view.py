"""What `source` returns is a string, which a notebook shows beside the function."""

import functools
import html
import io
import json
import os
import pdb
import pickle
import pydoc
import re
import shutil
import subprocess
import sys
import traceback
from html.parser import HTMLParser

import numpy as np
import pytest

from tangent_diff import grad, hvp, source


def squash(z):
    return np.tanh(z)


def loss(W, x):
    # </pre><script>window.ran = 1</script><img src=x onerror="window.ran = 1"> &amp;
    h = squash(x @ W)
    return np.sum(h**3) * len("</style><script>window.ran = 1</script>")


def view():
    return source(grad(loss), np.ones((3, 2)), np.ones((4, 3)))


def scaled(x, gain):
    return x * gain


class Norm:
    def __init__(self):
        self.gain = np.ones(3)

    def __call__(self, x):
        centred = x - x.mean(axis=1, keepdims=True)
        std = np.sqrt((centred**2).mean(axis=1, keepdims=True) + 1e-5)
        return scaled(centred / std, self.gain) + np.sin(x)


def mix(x, w):
    e = np.exp(x @ w)
    p = e / e.sum(axis=1, keepdims=True)
    return np.cos(p) * x + p


def layers(params, x):
    for norm, w in params:
        x = norm(x)
        x = mix(x, w)
    return np.sum(x**3)


d_layers = grad(layers)


def arguments(width=3):
    return [(Norm(), np.ones((3, width))) for _ in range(3)], np.eye(4, 3)


@functools.cache
def model():
    return source(d_layers, *arguments())


def beside(text, pane):
    """The lines that share a link with the first line that has this text, in the other pane."""
    panes = Page(model()._repr_html_()).panes
    links = next(links for line, links in panes[pane] if text in line)
    return [line.strip() for line, own in panes[1 - pane] if own & links]


class Page(HTMLParser):
    """`panes` holds, for each pane, its lines as [text, links]."""

    def __init__(self, text):
        super().__init__()
        self.panes, self.tags, self.open = [], set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        if tag == "pre":
            self.panes.append([])
        elif self.open[-1:] == ["pre"]:
            self.panes[-1].append(["", set(dict(attributes).get("class", "").split())])
        self.tags.add(tag)
        self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if "pre" in self.open[:-1] and self.open[-1] != "i":
            self.panes[-1][-1][0] += data


def test_it_is_a_plain_string_to_everything_else():
    text = view()
    assert isinstance(text, str) and text.startswith("# d_loss(")
    assert repr(text) == str(text) == f"{text}" == json.loads(json.dumps(text))
    assert type(pickle.loads(pickle.dumps(text))) is str


def test_the_panes_hold_the_function_its_helper_and_the_derivative():
    function, derivative = Page(view()._repr_html_()).panes
    assert [text for text, _ in derivative] == view().splitlines()
    assert [text for text, _ in function if text.startswith("def ")] == ["def loss(W, x):", "def squash(z):"]


def test_users_code_stays_text():
    page = Page(text := view()._repr_html_())
    assert page.tags == {"div", "b", "pre", "span", "i", "style"}
    assert page.panes[0][1][0].endswith('<img src=x onerror="window.ran = 1"> &amp;')
    assert not re.search("http|url|@import", text)


def test_a_line_is_linked_to_those_that_came_from_it():
    function, derivative = Page(view()._repr_html_()).panes
    links = next(links for text, links in function if "np.tanh" in text)
    linked = [text.strip() for text, own in derivative if own & links]
    assert "h = np.tanh(x @ W)" in linked and "# squash: return np.tanh(z)" in linked
    assert not any(text.startswith("d_h =") for text in linked)


def test_every_helper_is_shown_and_a_method_has_its_class():
    text = model()._repr_html_()
    shown = [line for line, _ in Page(text).panes[0] if line.startswith("def ")]
    assert [re.split("[ (]", line)[1] for line in shown] == ["layers", "__call__", "scaled", "mix"]
    assert "class Norm</i>" in text
    assert "* gain + np.sin(x)" in beside("return x * gain", 0)[0]  # it is only a part of that line


def test_a_helpers_line_is_linked_to_both_of_its_functions():
    linked = beside("e = np.exp(x @ w)", 0)
    assert any(line.startswith("e = np.exp(") for line in linked) and any("w.T" in line for line in linked)
    assert not any("mix_" in line for line in linked)


def test_a_call_is_linked_to_the_emitted_calls():
    assert re.findall(r"(\w+ward)\(", " ".join(beside("x = mix(x, w)", 0))) == ["mix_forward", "mix_backward"]


@pytest.mark.parametrize(("stem", "helper"), [("mix", "def mix(x, w):"), ("norm", "def __call__(self, x):")])
def test_the_def_lines_are_linked(stem, helper):
    assert [line.partition("(")[0] for line in beside(helper, 0)] == [f"def {stem}_forward", f"def {stem}_backward"]
    assert beside(f"def {stem}_backward", 1) == [helper]


def test_an_emitted_call_leads_to_its_function_in_the_same_view():
    first, second = (model()._repr_html_() for _ in range(2))
    targets = dict(re.findall(r'id="(.*?)".*?(\w+ward)\b', first))
    calls = re.findall(r'<a href="#(.*?)".*?>(\w+)</a>', first)
    assert len(calls) == 4 and all(targets[anchor] == name for anchor, name in calls)
    assert not any(anchor in second for anchor in targets)
    assert [line for line, _ in Page(first).panes[1]] == model().splitlines()


def test_a_line_profiler_counts_the_lines_of_helpers():
    assert list(model().functions) == ["norm_forward", "norm_backward", "mix_forward", "mix_backward", "d_layers"]
    profiler = pytest.importorskip("line_profiler").LineProfiler(*model().functions.values())
    profiler.runcall(d_layers, *arguments())
    profiler.print_stats(stream=(report := io.StringIO()))
    assert [line.split()[1] for line in report.getvalue().splitlines() if "  e = np.exp" in line] == ["3"]


def test_an_error_in_a_helper_has_its_frame_and_the_users_calls():
    with pytest.raises(ValueError) as caught:
        d_layers(*arguments(width=5))
    assert [frame.name for frame in traceback.extract_tb(caught.tb)[-2:]] == ["d_layers", "mix_forward"]
    quoted = [line.strip() for line in caught.value.__notes__[0].splitlines()[2::2]]
    assert quoted == ["x = mix(x, w)", "return np.cos(p) * x + p"]
    session = pdb.Pdb(stdin=io.StringIO("p w.shape\nlonglist\nup\nquit"), stdout=io.StringIO(), readrc=False)
    session.reset()
    session.interaction(None, caught.tb)
    assert re.search(r"(?s)\(3, 5\).*def mix_forward.*d_layers\(\)\n-> .*mix_forward\(", session.stdout.getvalue())


def test_without_pygments_it_is_only_less_colourful(monkeypatch):
    coloured = view()._repr_html_()
    monkeypatch.setitem(sys.modules, "pygments.lexers", None)
    plain = view()._repr_html_()
    assert 'style="color' in coloured and 'style="color' not in plain
    assert Page(plain).panes == Page(coloured).panes


def test_a_library_function_has_no_pane_of_its_own():
    assert len(Page(source(grad(np.sin), 0.5)._repr_html_()).panes) == 1


def test_a_derivative_says_what_it_is():
    assert repr(grad(loss, (0, 1), jit=True)) == "grad(loss, argnums=(0, 1), jit=True)"
    shown = pydoc.plain(pydoc.render_doc(hvp(loss)))
    assert "d_loss(W, v, x)" in shown and "The Hessian-vector product of loss" in shown


# A page cannot move the pointer, so the test swaps `:hover` for a class that it can set.
PROBE = """<script>
const rows = pane => [...document.querySelectorAll("pre")[pane].children];
const marked = pane => rows(pane).filter(row => getComputedStyle(row).backgroundColor != "rgba(0, 0, 0, 0)");
const point = (pane, text) => {
    const row = rows(pane).find(row => row.textContent.includes(text));
    row.classList.add("pointed");
    const found = marked(1 - pane).map(row => row.textContent.trim());
    row.classList.remove("pointed");
    return found;
};
const [left, right] = [...document.querySelectorAll("pre")].map(pre => pre.getBoundingClientRect());
document.title = JSON.stringify({
    ran: "ran" in window, idle: marked(0).length + marked(1).length, beside: left.right <= right.left,
    forward: point(0, "np.tanh"), backward: point(1, "x.T"),
    keyword: getComputedStyle(document.querySelector(".td-k")).color,
});
</script>"""


def rendered(tmp_path, body, probe=PROBE):
    browser = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    (page := tmp_path / "page.html").write_text(f"<!doctype html><meta charset=utf-8>{body}{probe}")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --window-size=1800,900 --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=200).stdout
    return json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))


@pytest.mark.thorough
def test_in_a_browser(tmp_path):
    text = view()._repr_html_().replace(":hover", ".pointed")
    light, dark = (rendered(tmp_path, f'<body style="color:{colour}">{text}') for colour in ("black", "white"))
    assert (light["ran"], light["idle"], light["beside"]) == (False, 0, True)
    assert "h = np.tanh(x @ W)" in light["forward"] and not any(line.startswith("d_h =") for line in light["forward"])
    assert [line.split(None, 1)[1] for line in light["backward"]] == ["h = squash(x @ W)", "return np.tanh(z)"]
    on_light, on_dark = (sum(map(float, re.findall(r"[\d.]+", each["keyword"]))) for each in (light, dark))
    assert on_light < on_dark


SCROLL_PROBE = """<script>
const [left, right] = document.querySelectorAll("pre");
const row = (pane, text) => [...pane.children].findLast(row => row.textContent.includes(text));
const seen = () => row(right, "np.sum(x**3)").getBoundingClientRect().bottom < right.getBoundingClientRect().bottom;
const before = seen();
for (let each = row(left, "np.sum(x**3)"); each; each = each.parentElement) each.classList.add("pointed");
const beside = left.getBoundingClientRect().right <= right.getBoundingClientRect().left;
document.title = JSON.stringify({before, after: seen(), beside});
</script>"""


@pytest.mark.thorough
def test_pointing_scrolls_the_other_pane(tmp_path):
    text = model()._repr_html_().replace(":hover", ".pointed")
    found = rendered(tmp_path, f'<body style="width:900px">{text}', SCROLL_PROBE)
    assert found == {"before": False, "after": True, "beside": True}
