"""Arrays whose memory belongs to another library, on the device and on the host."""

import cupy
import numpy as np
import pytest

from tangent_diff import DifferentiationError, grad

pytestmark = pytest.mark.parametrize("xp", [np, cupy], ids=["host", "device"])


def layers(w, x, count):
    states = [x]
    for _ in range(count):
        states.append(np.tanh(states[-1] * w))
    return np.sum(states[-1])


def test_a_shadow_is_as_large_as_an_array_from_dlpack(xp):
    x = np.linspace(0, 1, 4096).reshape(64, 64)
    lent = xp.from_dlpack(xp.asarray(x))
    for part in (np.s_[:], np.s_[::-2, 5:]):
        assert float(grad(layers)(0.5, lent[part], 3)) == pytest.approx(grad(layers)(0.5, x[part], 3))


def relayed(w, arrays, depth):
    if depth:
        return relayed(w, arrays, depth - 1)
    arrays[0][:] = w * np.arange(4.0)
    return np.sum(arrays[1])


class Tensor:
    """As with PyTorch's, it is the base of the array that NumPy makes of it. That is writeable in any NumPy."""

    def __init__(self, array):
        self.__array_interface__, self.__dlpack__ = array.__array_interface__, array.__dlpack__


def imported(array):
    return np.asarray(Tensor(array)) if isinstance(array, np.ndarray) else cupy.from_dlpack(array)


def test_an_import_shares_the_shadow_of_its_source(xp):
    whole = xp.zeros(64)  # it fills a block of CuPy's pool
    assert float(grad(relayed)(2.0, [whole[:4], xp.from_dlpack(whole)], 2)) == 6


def test_two_imports_of_one_array(xp):
    def slope(*parts):
        whole = xp.zeros(8)
        return float(grad(relayed)(2.0, [imported(whole[part]) for part in parts], 2))

    assert slope(np.s_[:4], np.s_[:4]) == 6
    assert slope(np.s_[::2], np.s_[1::2]) == 0
    with pytest.raises(DifferentiationError, match=r"(?s)overlap in memory.*slice that"):
        slope(np.s_[:4], np.s_[2:6])


def test_a_write_into_one_of_two_overlapping_imports_is_refused(xp):
    def f(w, written, read):
        written[:] = w
        return np.sum(read)

    whole = xp.zeros(6)
    with pytest.raises(DifferentiationError, match="shares memory with another of its inputs"):
        grad(f)(2.0, imported(whole[:4]), imported(whole[2:]))
