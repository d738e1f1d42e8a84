import pytest

from tangent_diff.jit.kernel import Kernel
from tangent_diff.jit.native import entry, linking


@pytest.fixture
def fallbacks(monkeypatch):
    """The kernels that gave a call up to NumPy."""
    found, make = [], Kernel._plain.func
    monkeypatch.setattr(Kernel, "_plain", property(lambda kernel: found.append(kernel) or make(kernel)))
    return found


@pytest.fixture(params=["this one", "without masks"])
def processor(request, monkeypatch):
    """Loops are written in another way for a processor that has no masked vectors, such as one without AVX-512."""
    if request.param == "without masks":
        plain = linking.processor()._replace(lanes=4, has_masks=False)
        monkeypatch.setattr(entry, "processor", lambda: plain)
