"""Large masks are applied without branches, to the same effect."""

import numpy as np
import pytest

from tangent_diff import grad, source


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_large_and_small_examples_give_the_same_numbers(write_module, dtype):
    text = """
        import numpy as np
        def f(x):
            return np.sum(np.where(x > 0, np.sqrt(x), 0.0)) + np.sum(np.where(x.T > 1, 0.0, np.log(1 - x.T)))
        """
    large, small = grad(write_module(text).f), grad(write_module(text).f)
    x = np.random.default_rng(0).normal(size=(200, 100)).astype(dtype)[:, ::-2]
    assert "runtime.select" in source(large, x)
    assert "runtime" not in source(small, x[:2])
    assert np.isfinite(large(x)).all() and large(x).dtype == dtype
    assert np.array_equal(large(x), small(x))

    scope = {}
    exec(source(large, x), scope)
    again, wanted = (grad(lambda x, slope: np.sum(slope(x)))(x[:3], slope) for slope in (scope["d_f"], small))
    np.testing.assert_allclose(again, wanted, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "loss, clips",
    [
        ("np.where(abs(r) <= 1, 0.5 * r**2, abs(r) - 0.5)", True),
        ("np.where(abs(r) > 0.3, 0.3 * (abs(r) - 0.15), 0.5 * r**2)", True),
        ("np.where(abs(r) < 2, 0.5 * r**2, abs(r))", False),
        ("np.where(abs(r) > 1, 0.5 * r**2, abs(r))", False),
        ("np.where(abs(x) < 1, 0.5 * r**2, abs(r))", False),
        ("np.where(abs(r) < -1, 0.5 * r**2, -abs(r))", False),
    ],
)
def test_the_slope_of_a_huber_loss_is_a_clip(write_module, loss, clips, dtype):
    text = f"""
        import numpy as np
        def f(x):
            r = x - 0.5
            return np.sum({loss})
        """
    large, small = grad(write_module(text).f), grad(write_module(text).f)
    x = np.random.default_rng(0).normal(size=10_000).astype(dtype)
    x[:7] = np.nan, np.inf, -np.inf, 1.5, -0.5, 0.8, 0.5
    assert ("np.clip" in source(large, x)) == clips
    assert "np.clip" not in source(small, x[:2])
    np.testing.assert_array_equal(large(x), small(x), strict=True)
