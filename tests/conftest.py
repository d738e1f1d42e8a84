"""Settings and fixtures for the whole suite."""

import gc
import importlib.util
import itertools
import os
import sys
import tempfile
import textwrap
import warnings

import pytest
import rotation

from tangent_diff.runtime import tiers
from tangent_diff.transforms.pipeline import settings

settings.verify = True
_KERNELS = tempfile.TemporaryDirectory()  # keeps the tests out of the developer's own cache
os.environ["TANGENT_DIFF_CACHE"] = _KERNELS.name
gc.set_threshold(100_000)  # the compiler makes many small objects
pytest.register_assert_rewrite("differences")

_MODULE_NUMBERS = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--one-in", type=int, metavar="N", help="run one in N of the thorough tests, chosen by the commit")


def pytest_terminal_summary(terminalreporter, config):
    if config.option.one_in:
        terminalreporter.line(
            f"One in {config.option.one_in} of the thorough tests ran, with TEST_SEED={rotation.seed()}."
        )


def pytest_collection_modifyitems(config, items):
    if config.option.one_in:
        thorough = [item for item in items if item.get_closest_marker("thorough")]
        left_out = set(thorough).difference(rotation.sample(thorough, config.option.one_in, rotation.seed()))
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


def pytest_collection_finish():
    gc.freeze()


def pytest_runtest_teardown():
    """Compiling makes many objects. Spare the collector from scanning those of earlier tests again and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def no_runtime_warnings():
    """Fails the test if NumPy warns. A filter that raises would select other code than users get by default."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        yield
    assert [str(warning.message) for warning in caught if issubclass(warning.category, RuntimeWarning)] == []


@pytest.fixture
def tests_of_results(monkeypatch):
    """Has an entry for each time that a derivative has asked the device whether its gradients are finite."""
    calls, test = [], tiers._on_device_are_finite
    monkeypatch.setattr(tiers, "_on_device_are_finite", lambda arrays: calls.append(arrays) or test(arrays))
    return calls


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """`write_module(text)` writes the text to a file and imports it, so that its functions have source."""

    def write(text):
        path = tmp_path / f"model_{next(_MODULE_NUMBERS)}.py"
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, path.stem, module)
        spec.loader.exec_module(module)
        return module

    return write
