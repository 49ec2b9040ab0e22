"""Competing filters, and the compact features."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import relative_gap, same_weights

import scsf_nb
from scsf_nb import InputError
from scsf_nb.core.recipes import get_recipe
from scsf_nb.method.network import Network
from scsf_nb.method.patches import PatchSpace
from scsf_nb.method.step import local_losses
from scsf_nb.run import checkpoints
from scsf_nb.runtime.seeds import generator
from scsf_nb.train.trainer import Trainer

NOISE = np.random.default_rng(0).integers(256, size=(60, 16, 16, 3), dtype=np.uint8)
AWKWARD = {
    "noise": NOISE,
    "one image, repeated": NOISE[:1].repeat(60, 0),
    "flat colours": NOISE[:, :1, :1].repeat(16, 1).repeat(16, 2),
    "a few dots": 255 * (NOISE[..., :1] > 252).astype(np.uint8),
    "stripes": NOISE[:, :1].repeat(16, 1),
}


def test_the_loss_and_its_gradient_match_a_slow_transcription():
    torch.manual_seed(0)
    network = Network(get_recipe("small", {"width": 6}), (1, 16, 16)).double()
    layer, partners = network.layers[0], torch.arange(40).roll(1)
    patches = F.normalize(torch.randn(40, layer.weight[0].numel(), dtype=torch.float64, generator=generator(0)))
    layer.space = PatchSpace(patches.float(), 1, 0.7)
    (outcome,) = local_losses(network, patches, partners[None], None, (0,))

    cosines = torch.stack([patches @ (row / row.norm()) for row in layer.weight.movedim(1, -1).flatten(1)], 1)
    scale = network.objectives[0].goodness.scale * 6**0.5 / 2  # Near 1, and exactly so if no reference row is silent
    good = scale * torch.stack([max(row.clamp(min=0)) for row in cosines])
    bad = scale * torch.stack([max(((cosines[i] + cosines[partners[i]]) / 2).clamp(min=0)) for i in range(40)])
    threshold = float((good.mean() + bad.mean()).detach() / 2)
    short, over = 8 * (threshold - good), 8 * (bad - threshold)
    balance = min(1, float((short.sigmoid().sum() / over.sigmoid().sum()).detach()))
    expected = ((1 + short.exp()).log() + balance * (1 + over.exp()).log()).mean() / 8
    assert scale == pytest.approx(1, abs=0.1) and relative_gap(outcome.loss, expected) < 1e-6
    assert relative_gap(*(torch.autograd.grad(loss, layer.weight)[0] for loss in (outcome.loss, expected))) < 1e-5


@pytest.mark.parametrize("name", AWKWARD)
def test_learning_does_not_collapse(name):
    options = {"width": 12, "epochs": 30, "patches": 200, "sampled": 2000, "size": 16, "compact": 0, "progress": False}
    run = scsf_nb.fit(AWKWARD[name], "small", **options)
    for index in range(3):
        first, *_, last = (row for row in run.result["history"] if row["layer"] == index)
        assert last["positive"] - last["negative"] > max(first["positive"] - first["negative"] - 0.02, 0)
    features = run.embed(NOISE[..., : AWKWARD[name].shape[3]])
    assert np.isfinite(features).all() and np.linalg.matrix_rank(features - features.mean(0), tol=0.5) > 10


def test_blank_images_give_finite_features():
    blank = np.zeros((20, 16, 16), np.uint8)
    run = scsf_nb.fit(blank, "small", width=8, steps=3, size=16, progress=False)
    assert np.isfinite(run.embed(blank)).all() and np.isfinite(run.embed(blank, compact=True)).all()


def test_a_run_stopped_inside_a_layer_resumes_to_the_same_weights(quick, tmp_path, monkeypatch):
    unbroken, set_rates = quick(), Trainer._set_rates

    def stopping(trainer, phase, step):
        if (phase.stage, step) == (1, 2):
            raise KeyboardInterrupt
        set_rates(trainer, phase, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints, "CHECKPOINT_SECONDS", 0)
        patch.setattr(Trainer, "_set_rates", stopping)
        quick(out=tmp_path)
    assert same_weights(quick(out=tmp_path), unbroken)


def test_compact_features_find_better_neighbours_than_pixels_without_labels(sample, tmp_path, scsf):
    x, y = sample["x_train"][:1000], sample["y_train"][:1000]
    run = scsf_nb.fit(x, "small", width=[16, 32, 64], steps=20, compact=64, progress=False, out=tmp_path / "run")
    np.savez(tmp_path / "images.npz", images=x)
    scsf("embed", tmp_path / "run", tmp_path / "images.npz", "--compact", "--out", tmp_path / "compact.npy")
    compact = np.load(tmp_path / "compact.npy")
    assert compact.shape == (1000, 64) and np.array_equal(compact, run.embed(x, compact=True))

    def nearest_agrees(rows):
        unit = F.normalize(torch.tensor(rows.reshape(1000, -1)).float())
        return (y[(unit @ unit.T).fill_diagonal_(-1).argmax(1)] == y).mean()

    assert nearest_agrees(compact) > nearest_agrees(x)


def test_compact_features_are_exported_and_can_be_added_later(quick, sample, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    without, images = quick(compact=0, precision="float32"), sample["x_test"][:3]
    with pytest.raises(InputError, match="no compact features"):
        without.embed(images, compact=True)
    run = scsf_nb.reprobe(without, (sample["x_train"][:200], sample["y_train"][:200]), compact=16, progress=False)
    run.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(["compact"], {"images": np.moveaxis(images, -1, 1).astype(np.float32) / 255})
    np.testing.assert_allclose(found, run.embed(images, compact=True), atol=1e-3)


@pytest.mark.parametrize(("side", "shared"), [(16, 2), (18, 1), (17, 0)])
@pytest.mark.parametrize("control", [None, "patches", "untrained"])
def test_twins_give_the_features_of_two_whole_passes(side, shared, control):
    images = torch.randint(256, (40, side, side, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    settings = {"width": [7, 8, 8], "steps": 3, "exposure": False, "compact": 0, "precision": "float32"}
    model = scsf_nb.fit(images, "best", control=control, progress=False, **settings).model
    x = images.movedim(-1, 1) / 255
    assert model.shared_depth == shared
    with torch.no_grad():
        passes = [model.read(model.prepare(one)) for one in (x, x.flip(3))]
        torch.testing.assert_close(model(x), sum(passes) / 2, atol=1e-3, rtol=1e-3)
