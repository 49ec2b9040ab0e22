"""Supervised convolutional Forward-Forward."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import relative_gap, same_weights

import scsf_nb
from scsf_nb import InputError
from scsf_nb.core.recipes import get_recipe
from scsf_nb.method.gallery.paper import PAPER_GOODNESS
from scsf_nb.method.network import Network
from scsf_nb.method.step import local_losses
from scsf_nb.runtime.seeds import generator
from scsf_nb.train.controls import as_control
from scsf_nb.train.trainer import Trainer

LABELS = torch.tensor([0, 1, 2, 0, 2])
WITHOUT_A_READING = {"triplet_margin", "info_nce", "nt_xent"}
SHORT = {"recipe": "ff-conv", "width": 8, "steps": 12, "batch_size": 25, "size": 16, "device": "cpu", "progress": False}


def outcomes(network, x, learning):
    return local_losses(network, x, LABELS.expand(len(network.layers), -1), LABELS, learning)


def build(shape, control=None, **settings):
    torch.manual_seed(0)
    recipe = get_recipe("ff-conv", {"width": 4, **settings})
    network = Network(as_control(recipe, control) if control else recipe, shape, classes=3).double()
    return network, torch.randn(5, *shape, dtype=torch.float64, generator=generator(0))


@pytest.fixture(scope="module")
def few(sample):
    return {key: sample[key][:300] for key in ("x_train", "y_train", "x_test", "y_test")}


@pytest.mark.parametrize(("sides", "region", "step"), [(8, 2, 2), (10, 4, 2)])
def test_the_loss_and_its_gradient_match_a_slow_transcription(sides, region, step):
    network, x = build((2, sides, sides))
    layer, head = network.layers[0], network.objectives[0].pairing.linear
    (outcome,) = outcomes(network, x, (0,))

    def over_batch(values, dims):
        mean = values.mean(dims, keepdim=True)
        return (values - mean) / ((values - mean).pow(2).mean(dims, keepdim=True) + 1e-5).sqrt()

    h = F.conv2d(over_batch(x, (0, 2, 3)), layer.weight, layer.bias, padding=1).clamp(min=0)
    corners = [(step * down, step * across) for down in range(4) for across in range(4)]
    cells = [h[:, c, top : top + region, left : left + region] for top, left in corners for c in range(4)]
    goodness = torch.stack([(cell.pow(2).mean((1, 2)) + 1e-6).sqrt() for cell in cells], 1)
    goodness = network.objectives[0].goodness.scale * goodness
    expected = 0
    for scores, label in zip(0.5 * (over_batch(goodness, 0) @ head.weight.T + head.bias), LABELS, strict=True):
        expected += (scores.exp().sum().log() - 0.9 * scores[label] - 0.1 * scores.mean()) / 5
    assert relative_gap(outcome.loss, expected) < 1e-9
    found, wanted = (torch.autograd.grad(loss, layer.weight)[0] for loss in (outcome.loss, expected))
    assert relative_gap(found, wanted) < 1e-7


def test_no_gradient_crosses_a_layer_but_in_the_backprop_control():
    network, x = build((1, 16, 16))
    layers = tuple(range(len(network.layers)))
    for outcome in outcomes(network, x, layers):
        network.zero_grad()
        outcome.loss.backward()
        reached = {name.split(".")[1] for name, weight in network.named_parameters() if weight.grad is not None}
        assert reached == {str(outcome.layer)}
    network, x = build((1, 16, 16), "backprop")
    next(outcomes(network, x, layers[-1:])).loss.backward()
    assert all(layer.weight.grad.any() for layer in network.layers)


@pytest.mark.parametrize("name", PAPER_GOODNESS)
def test_each_function_has_a_reading_by_region_or_is_refused(name):
    if name in WITHOUT_A_READING:
        with pytest.raises(InputError, match="a region has none"):
            build((1, 32, 32), goodness=name)
        return
    network, x = build((1, 32, 32), goodness=name)
    for outcome in outcomes(network.float(), x.float(), tuple(range(len(network.layers)))):
        outcome.loss.backward()
        network.objectives[outcome.layer].goodness.update(outcome.seen)
    assert all(layer.weight.grad.isfinite().all() and layer.weight.grad.any() for layer in network.layers)


def test_the_record_scores_what_predict_returns_at_every_stop(few, tmp_path):
    scsf_nb.fit(few, **SHORT | {"steps": 40, "width": 16, "precision": "float32"}, out=tmp_path)
    run = scsf_nb.load(tmp_path, "cpu")
    stops, truth = run.result["exits"], few["y_test"]
    assert run.result["data"]["scored"] == 300
    assert [stop["accuracy"] for stop in stops] == [
        (run.predict(few["x_test"], layers=stop["layers"]) == truth).mean() for stop in stops
    ]
    assert (run.predict(few["x_test"]) == truth).mean() == run.result["test_accuracy"] > 0.6
    assert np.all(np.diff([0, *(stop["work"] for stop in stops)]) > 0) and stops[-1]["work"] == 1
    with pytest.raises(InputError, match="from 1 to"):
        run.predict(few["x_test"], layers=99)


def test_a_fixed_readout_stays_as_it_was_drawn(few):
    short, longer = (scsf_nb.fit(few, **SHORT | {"steps": steps}, learned=False) for steps in (2, 6))
    assert same_weights(short, longer, "objectives.0.pairing.linear") and not same_weights(short, longer, "layers.0.w")


def test_a_stopped_run_resumes_to_the_same_weights(few, tmp_path, monkeypatch):
    unbroken, update = scsf_nb.fit(few, **SHORT), Trainer._set_rates

    def stopping(trainer, phase, step):
        if step == 5:
            raise KeyboardInterrupt
        update(trainer, phase, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_set_rates", stopping)
        scsf_nb.fit(few, **SHORT, out=tmp_path)
    assert same_weights(scsf_nb.fit(few, **SHORT, out=tmp_path), unbroken)


@pytest.mark.parametrize("control", ["untrained", "patches", "backprop"])
def test_its_controls_beat_chance_by_far(few, control):
    result = scsf_nb.fit(few, **SHORT | {"steps": 40}, control=control).result
    assert result["role"] == control and result["test_accuracy"] > 0.45 and not result.get("exits")


def test_onnx_gives_its_scores(few, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    run, images = scsf_nb.fit(few, **SHORT | {"size": 28}, precision="float32"), few["x_test"][:3]
    run.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(["probabilities"], {"images": np.moveaxis(images, -1, 1).astype(np.float32) / 255})
    np.testing.assert_allclose(found, run.probabilities(images), atol=1e-3)


def test_compare_makes_the_same_backprop_control_as_fit(few, tmp_path):
    scsf_nb.compare(few, [{}], controls=["backprop"], seeds=1, out=tmp_path, **SHORT)
    records = [json.loads(path.read_text()) for path in tmp_path.rglob("result.json")]
    (compared,) = [record["recipe"] for record in records if record["role"] == "backprop"]
    assert compared == scsf_nb.fit(few, **SHORT, control="backprop", split="validation").result["recipe"]
    assert {(layer["loss"], layer["optimiser"]) for layer in compared["layers"]} == {("softmax", "muon")}
