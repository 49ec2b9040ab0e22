"""The 21 functions against float64 transcriptions of their stated formulas, one row at a time."""

import hashlib
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import relative_gap, weights

from scsf_nb.core.recipes import stored_recipe
from scsf_nb.method.gallery.distance import outlier_trimmed_energy
from scsf_nb.method.gallery.paper import PAPER_GOODNESS
from scsf_nb.method.goodness import Goodness
from scsf_nb.runtime.seeds import generator
from scsf_nb.studies.goodness_curves import steepness

N = 150
EARLIER, LAST = (3 * torch.randn(2, 64, N, dtype=torch.float64, generator=generator(0)) + 1).relu().numpy()
ROWS = (3 * torch.randn(6, N, dtype=torch.float64, generator=generator(1))).relu()
ROWS[0, 0] = 60  # Past every function's bend
NEGATIVES, COVARIANCE = LAST[32:], np.cov(LAST.T, bias=True)


def running(statistic):
    return 0.9 * statistic(EARLIER) + 0.1 * statistic(LAST)


MEAN, SQUARES = running(lambda h: h.mean(0)), running(lambda h: (h**2).mean(0))
POSITIVE, NEGATIVE = running(lambda h: h[:32].mean(0)), running(lambda h: h[32:].mean(0))


def energy(h):
    return sum(x**2 for x in h)


def cosine(a, b):
    return a @ b / math.sqrt(energy(a) * energy(b))


def trimmed(h):
    active = sorted(x for x in h if x > 0)
    return energy(active[: len(active) - math.ceil(len(active) / 100)])


def info_nce(h):
    logits = [cosine(h, other) / 0.1 for other in (POSITIVE, *NEGATIVES)]
    return energy(h) + 0.01 * N * (logits[0] - math.log(sum(map(math.exp, logits))))


def nt_xent(h):
    rivals = sum(math.exp(h @ n / math.sqrt(16 * energy(n) / N) / (0.1 * N)) for n in NEGATIVES)
    return math.log(math.exp(h @ h / (0.1 * N)) / rivals)


def game_theoretic(h):
    importance = MEAN * np.sqrt(running(lambda rows: rows.var(0)))
    return sum(h**2 * (1 + importance / importance.max() / 4))


def whitened(h):
    values, vectors = np.linalg.eigh(np.eye(N) + COVARIANCE / COVARIANCE.trace())
    return energy(vectors @ np.diag(values**-0.5) @ vectors.T @ h)


def pca(h):
    q = np.array([[unit % 32 == column for column in range(32)] for unit in range(N)], dtype=float)
    q /= np.linalg.norm(q, axis=0)
    for rows in (EARLIER, LAST):
        pulled = rows.T @ rows @ q
        q = np.linalg.qr(0.9 * q + 0.1 * pulled / np.linalg.norm(pulled, axis=0)).Q
    return energy(q.T @ h)


LITERAL = {
    "sum_of_squares": energy,
    "l2_normalized_energy": lambda h: energy(h / (math.sqrt(energy(h)) + math.sqrt(N))),
    "huber_norm": lambda h: sum(x**2 / 2 if x <= (delta := 0.75 * h.max()) else delta * (x - delta / 2) for x in h),
    "triplet_margin": lambda h: energy(h) + 0.1 * N * math.tanh((energy(h - NEGATIVE) - energy(h - POSITIVE)) / N),
    "tempered_energy": lambda h: sum(math.exp(x**2 / 2000) if x**2 <= 2000 else math.e * x**2 / 2000 for x in h) - N,
    "outlier_trimmed_energy": trimmed,
    "softmax_energy_margin": lambda h: energy(h) - (SQUARES.sum() + N) / 2,
    "hebbian": lambda h: energy(h - MEAN),
    "oja": lambda h: sum(x**2 - 0.0001 * x**4 if x**2 <= 2500 else 1875 + (x**2 - 2500) / 2 for x in h),
    "bcm": lambda h: energy(h) + sum(h**2 * np.clip(0.01 * (h**2 - SQUARES), -0.5, 0.5)),
    "info_nce": info_nce,
    "predictive_coding": lambda h: energy(h) - 0.1 * energy(h - MEAN),
    "nt_xent": nt_xent,
    "decorrelation": lambda h: (
        energy(h) - (h - LAST.mean(0)) @ COVARIANCE @ (h - LAST.mean(0)) / 2 / COVARIANCE.trace()
    ),
    "game_theoretic": game_theoretic,
    "fractal_dimension": lambda h: energy(h) + 0.1 * N * math.log((sum(h) ** 2 + 1) / (energy(h) + 1), N),
    "whitened_energy": whitened,
    "pca_energy": pca,
    "gaussian_energy": lambda h: -energy(h - MEAN) / 2,
    "sparse_l1": lambda h: energy(h) - 0.1 * sum(abs(h)),
    "attention_weighted": lambda h: sum(N * (weights := np.exp(h / h.max() / 4)) / weights.sum() * h**2),
}
each = pytest.mark.parametrize("name", PAPER_GOODNESS)


@each
def test_matches_its_formula_one_row_at_a_time(name):
    goodness = Goodness(name + "_local", N).double()
    for rows in (EARLIER, LAST):
        goodness.update(torch.from_numpy(rows))
    found = goodness.eval().function(ROWS)
    np.testing.assert_allclose(found, [LITERAL[name](row) for row in ROWS.numpy()], rtol=1e-6)


@each
@pytest.mark.parametrize("size", [0, 1e-20, 1, 1e8])
@pytest.mark.parametrize("rows", [1, 6])
def test_values_and_gradients_are_finite(name, size, rows):
    goodness = Goodness(name, N)
    for training in (True, True, False):  # With no state, with state from such rows, and frozen
        h = (size * ROWS[:rows]).float().requires_grad_()
        scores = goodness.train(training)(h)
        scores.sum().backward()
        assert scores.shape == (rows,) and scores.isfinite().all() and h.grad.isfinite().all()
        goodness.update(h.detach().repeat(2, 1))


@each
@pytest.mark.parametrize("units", [64, 2000])
def test_the_common_scale_holds_on_new_noise(name, units):
    earlier, h = (math.sqrt(2) * torch.randn(2, 200, units, generator=generator(5))).relu()
    goodness = Goodness(name, units)
    goodness.update(earlier)
    scores = goodness.eval()(h.requires_grad_())
    scores.sum().backward()
    assert scores.mean().item() == pytest.approx(1, abs=0.06)
    assert h.grad.norm().item() == pytest.approx((2 * h / units).norm().item(), rel=0.1)


@pytest.mark.parametrize("name", ["tempered_energy", "attention_weighted"])
@pytest.mark.parametrize("active", [10, 40, 200])
def test_a_sparse_layer_does_not_raise_the_rate(name, active):
    assert steepness(name, active) < 1.2


def test_nt_xent_leaves_silent_units_alone():
    goodness, h = Goodness("nt_xent", N), ROWS.float().requires_grad_()
    goodness.update(torch.from_numpy(LAST).float())
    goodness(h).sum().backward()
    assert not h.grad[h == 0].any() and h.grad[h > 0].all()


@pytest.mark.parametrize(
    ("loss_slope", "options", "expected"),
    [(1, {}, [2, 18, 4]), (-1, {}, [-2, 0, -4]), (-1, {"raises_dropped": True}, [-2, -18, -4])],
)
def test_a_dropped_unit_is_lowered_and_never_raised(loss_slope, options, expected):
    h = torch.tensor([[1.0, 9.0, 2.0]], requires_grad=True)
    (loss_slope * outlier_trimmed_energy(h, **options)).sum().backward()
    assert h.grad[0].tolist() == expected


@each
def test_a_region_of_one_position_has_a_finite_score(name):
    goodness, h = Goodness(name, 1), ROWS[:, :1].float()
    goodness.update(h)
    assert goodness(h).isfinite().all()


@pytest.mark.parametrize(
    ("name", "option", "earlier"),
    [
        ("tempered_energy", "temperature", 100),
        ("attention_weighted", "focus", 1),
        ("nt_xent", "moves_silent", True),
        ("outlier_trimmed_energy", "raises_dropped", True),
    ],
)
def test_format_1_keeps_its_reading_and_a_new_run_from_it_does_not(quick, name, option, earlier):
    stored = json.loads((Path(__file__).parent / "format_1/ff-mlp/result.json").read_text())["recipe"]
    stored["layers"] = [layer | {"goodness": name} for layer in stored["layers"]]
    key = f"goodness.{option}"
    assert {layer.options[key] for layer in stored_recipe(stored).layers} == {earlier}

    made = quick(recipe="ff-mlp", goodness=name, **{key: earlier})
    onward = quick(recipe="ff-mlp", goodness=name, init=made)
    assert onward.model.objectives[0].goodness.scale == Goodness(name, 8).scale


@each
def test_state_is_capped_and_frozen_in_evaluation(name):
    goodness = Goodness(name, 8)
    sizes = [state.shape for state in goodness.buffers()]
    goodness.update(torch.rand(100_000, 8, generator=generator(0)))
    assert [state.shape for state in goodness.buffers()] == sizes
    before = [state.clone() for state in goodness.eval().buffers()]
    goodness(ROWS[:, :8].float())
    goodness.update(ROWS[:, :8].float())
    assert all(map(torch.equal, goodness.buffers(), before))


@pytest.mark.parametrize("recipe", ["ff-mlp", "scsf-small"])
def test_21_functions_give_21_sets_of_weights(quick, recipe):
    runs = [quick(recipe=recipe, goodness=name, width=16, probe="none", batch_size=50) for name in PAPER_GOODNESS]
    found = [torch.cat([tensor.flatten() for tensor in weights(run, "layers").values()]) for run in runs]
    assert len({hashlib.sha256(tensor.numpy()).digest() for tensor in found}) == 21
    assert min(relative_gap(a, b) for n, a in enumerate(found) for b in found[:n]) > 1e-4
