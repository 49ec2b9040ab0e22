"""What release 0.2.0 stored gives what it gave then.

That release made the fixtures, in float32: runs on `photos`, stopped after five steps and left to finish, and what the
finished ones say of `pictures`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import weights

import scsf_nb
from scsf_nb import InputError
from scsf_nb.run.storage import CONTROL

STORED = Path(__file__).parent / "format_1"
COMMON = {"width": 8, "size": 16, "epochs": 4, "batch_size": 6, "precision": "float32"}
RECIPES = {"small": {"whiten": None, "limit": 14, "probe_epochs": 3}, "ff-mlp": {}}


def finished(recipe):
    return scsf_nb.load(STORED / f"photos-{recipe}" / "finished", "cpu")


def carry_on(recipe, stage, folder, photos=STORED / "photos"):
    out = shutil.copytree(STORED / f"photos-{recipe}" / stage, folder / "run")
    return scsf_nb.fit(photos, recipe, out=out, device="cpu", **COMMON, **RECIPES[recipe])


@pytest.mark.parametrize("recipe", RECIPES)
def test_wide_transparent_and_deep_pictures_give_the_same_answers(recipe):
    run, expected = finished(recipe), np.load(STORED / f"photos-{recipe}" / "expected.npz")
    np.testing.assert_allclose(run.embed(STORED / "pictures"), expected["features"], rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(run.probabilities(STORED / "pictures"), expected["probabilities"], atol=1e-4)
    assert run.predict(STORED / "pictures").tolist() == expected["labels"].tolist()


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_checkpoint_on_a_folder_resumes_to_the_same_layers(recipe, tmp_path, capsys):
    resumed, whole = carry_on(recipe, "interrupted", tmp_path), finished(recipe)
    assert "Resuming from step 5 " in capsys.readouterr().err
    assert resumed.result["data"]["fingerprint"] == whole.result["data"]["fingerprint"]
    assert weights(whole, "layers")
    torch.testing.assert_close(weights(resumed, "layers"), weights(whole, "layers"), rtol=1e-3, atol=1e-4)
    assert scsf_nb.load(tmp_path / "run").reading == whole.reading


def test_repeating_a_finished_run_leaves_it_alone(tmp_path):
    carry_on("small", "finished", tmp_path)
    stored = json.loads((STORED / "photos-small" / "finished" / "result.json").read_text())
    assert json.loads((tmp_path / "run" / "result.json").read_text()) == stored


def test_a_supervised_run_is_scored_only_where_its_training_images_are_known(tmp_path):
    run, photos = finished("ff-mlp"), shutil.copytree(STORED / "photos", tmp_path / "photos")
    assert scsf_nb.reprobe(run, photos, progress=False).result["data"]["scored"] == 3
    (photos / "bag" / "0.png").unlink()
    with pytest.raises(InputError, match="cannot tell which images"):
        scsf_nb.reprobe(run, photos)
    with pytest.raises(InputError, match="cannot tell which images"):
        scsf_nb.write_report(run, photos, tmp_path / "report.html")


def test_a_backprop_control_keeps_its_optimiser_only_beside_such_a_run(tmp_path):
    folder = shutil.copytree(STORED / "photos-small" / "finished", tmp_path / "run")
    options = {"control": "backprop", "device": "cpu", **COMMON, **RECIPES["small"]}
    # A control in this subfolder takes its format from the run around it.
    for out, expected in ((folder / CONTROL, ("adamw", "linear")), (None, ("muon", "triangle"))):
        layers = scsf_nb.fit(STORED / "photos", "small", out=out, **options).model.recipe.layers
        assert {(layer.optimiser, layer.lr_schedule) for layer in layers} == {expected}
