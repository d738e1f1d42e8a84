"""Each example learns, at a reduced size, and draws its result."""

import importlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytestmark = pytest.mark.usefixtures("no_runtime_warnings")


@pytest.fixture
def example(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    monkeypatch.chdir(tmp_path)
    return importlib.import_module


def assert_draws(module, *results):
    module.draw(*results)
    assert Path(f"build/figures/{module.__name__}.png").read_bytes().startswith(b"\x89PNG")


def test_resnet(example):
    resnet = example("resnet")
    accuracies, steps, norms, tangent = results = resnet.run(epochs=3, width=8, blocks=1)
    assert accuracies[-1] > 0.8
    assert_allclose(norms[0] - norms[1], tangent[0] - tangent[1], rtol=0.2)
    assert_draws(resnet, *results)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"penalty": "r1", "path_length": True, "spectral_norm": True},
        pytest.param({"penalty": "r1"}, marks=pytest.mark.thorough),
        pytest.param({"path_length": True, "spectral_norm": True}, marks=pytest.mark.thorough),
    ],
    ids=lambda options: "-".join(options) or "plain",
)
def test_wgan_gp(example, options):
    wgan_gp = example("wgan_gp")
    history, real, fake = wgan_gp.run(steps=200, width=24, batch=128, rate=0.01, **options)
    assert history[200] < history[0] / 4
    nearest = np.linalg.norm(fake[:, None] - wgan_gp.CENTRES, axis=2).argmin(axis=1)
    assert np.bincount(nearest, minlength=8).min() > len(fake) / 25, "a mode is missing"
    if not options:
        assert_draws(wgan_gp, history, real, fake)


def test_maml(example):
    maml = example("maml")
    results = maml.run(steps=500)
    (_, full), (_, first_order) = results.values()
    assert full[500] < 0.4 * full[0]
    assert full[500] < first_order[500] < 0.7 * first_order[0]
    assert_draws(maml, results)


def test_influence(example):
    influence = example("influence")
    predicted, actual, *_ = results = influence.run(images=900, checked=9)
    assert_allclose(predicted, actual, rtol=0.35)
    assert np.corrcoef(predicted, actual)[0, 1] > 0.95
    assert_draws(influence, *results)


def test_pinn(example):
    pinn = example("pinn")
    _, error = results = pinn.run(steps=500, width=16, size=24)
    assert np.abs(error).max() < 0.03
    assert_draws(pinn, *results)


def test_sdf(example):
    sdf = example("sdf")
    layers, image, points = sdf.run(steps=250, width=32, size=48)
    assert 0.3 < len(points) / 48**2 < 0.45
    assert np.abs(sdf.torus(points)).mean() < 0.005
    assert np.abs(sdf.field(layers, points)).mean() < 2e-4, "the secant step lands on the surface"
    assert image[24, 24].tolist() == [1, 1, 1], "the hole shows"
    anywhere = np.random.default_rng(1).uniform(-1, 1, (500, 3)).astype(np.float32)
    assert np.abs(sdf.field(layers, anywhere) - sdf.torus(anywhere)).mean() < 0.05
    assert_draws(sdf, layers, image, points)


def test_lstm(example):
    lstm = example("lstm")
    history, *_ = results = lstm.run(steps=150, hidden=16)
    assert history[0] < 0.5 and history[150] > 0.8
    assert_draws(lstm, *results)


def test_vae(example):
    vae = example("vae")
    history, baseline, _ = results = vae.run(epochs=12, width=64)
    assert history[12] < baseline - 0.03
    assert_draws(vae, *results)


@pytest.mark.parametrize(("mean", "spread"), [(5.3, 0.3), (-40.0, 0.5), (12.0, 9.0)])
def test_the_likelihood_of_the_vae_sums_to_one(example, mean, spread):
    assert_allclose(np.exp(example("vae").log_likelihood(np.arange(17.0), mean, spread)).sum(), 1)


def test_trajectory(example):
    trajectory = example("trajectory")
    knots, slopes, curvature = results = trajectory.run(count=21)
    assert np.abs(trajectory.defects(knots.ravel())).max() < 1e-7
    assert 50 < trajectory.effort(knots.ravel()) < 70
    assert (slopes.nnz, curvature.nnz) == (8 + 20 * 22, 21 * 6)
    assert_draws(trajectory, *results)
