"""The commands, as a user runs them."""

import csv
import json
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import TINY, relative_gap

import scsf_nb
from scsf_nb.run.storage import differences


def in_process(*words, cwd):
    return subprocess.run([sys.executable, *map(str, words)], cwd=cwd, capture_output=True, text=True, timeout=300)


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_from_a_folder_to_predictions_features_and_onnx(scsf, photos, tmp_path):
    names = ["=1+1", "<b>", "$x$", "猫"]
    root, run = photos(*(f"{name}/{number}.jpg" for name in names for number in range(6))), tmp_path / "run"
    assert "Held out 4 images" in scsf("train", "--data", root, "--out", run, *TINY, "probe_epochs=200", "flip=false")
    scsf("predict", run, root, "--out", tmp_path / "predictions.csv")
    scsf("embed", run, root, "--out", tmp_path / "features.npy")
    scsf("export", run, "--out", tmp_path / "model.onnx")

    predictions, loaded = table(tmp_path / "predictions.csv"), scsf_nb.load(run)
    assert list(predictions[0]) == ["file", "label", "score"]
    assert {row["label"] for row in predictions} == {"'=1+1", *names[1:]}
    files = [row["file"] for row in table(tmp_path / "features.files.csv")]
    assert [root / file for file in files] == sorted(root.rglob("*.jpg"))
    assert np.array_equal(np.load(tmp_path / "features.npy"), loaded.embed(root))
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;" in page and "<b>" not in page and "猫" in page
    metadata = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == sorted(names)
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    "settings",
    [
        {"whiten": 0.3, "recipe": "fast"},
        {"recipe": "ff-mlp"},
        {"recipe": "ff-mlp-tuned"},
        {"recipe": "paper-stl10", "whiten": 0.3, "limit": 20, "probe": "none"},
    ],
)
def test_onnxruntime_agrees_at_any_batch_size(quick, settings, tmp_path):
    run = quick(**settings, precision="float32")
    run.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for count in (1, 2, 13):
        images = np.random.default_rng(0).integers(256, size=(count, *run.model.shape)).astype(np.float32) / 255
        features, *probabilities = session.run(None, {"images": images})
        assert relative_gap(features, run.embed(images)) < 1e-4
        assert relative_gap(features, run.model(torch.from_numpy(images))) < 1e-4
        assert all(relative_gap(found, run.probabilities(images)) < 1e-4 for found in probabilities)


def test_a_users_function_by_module_and_name(scsf, tmp_path, monkeypatch):
    (tmp_path / "my_goodness.py").write_text("def cubic(h):\n    return h.pow(3).sum(1)\n")
    monkeypatch.chdir(tmp_path)
    scsf("train", "--data", "sample", "--limit", 50, "--out", "run", "--goodness", "my_goodness:cubic", *TINY)
    embed = ["-m", "scsf_nb", "embed", "run", "sample", "--out", "features.npy"]
    refused = in_process(*embed, cwd=tmp_path)
    assert refused.returncode == 2 and "--import my_goodness:cubic" in refused.stderr
    assert in_process(*embed, "--import", "my_goodness:cubic", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--data", "missing"], "does not exist"),
        (["--data", "."], "No images in"),
        (["--data", "sample", "--set", "width"], "KEY=VALUE"),
        (["--data", "sample", "--set", "seed=1"], "Write --seed 1"),
        (["--data", "sample", "--recipe", "absent.toml"], "absent.toml"),
        (["--data", "sample", "--device", "tpu"], "device"),
        (["--data", "sample", "--goodness", "nowhere:cubic"], "Cannot import 'nowhere'"),
    ],
)
def test_mistakes_get_one_message(scsf, words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = scsf("train", "--out", "run", *words, status=2)
    assert message in printed and printed.count("\n") == 1


def test_lists_start_each_line_with_a_name(scsf):
    assert len({line.split()[0] for line in scsf("list", "goodness").splitlines()}) == 24
    for kind, name in {
        "pairings": "scsf",
        "losses": "midpoint",
        "views": "crop",
        "layers": "conv",
        "probes": "knn",
    }.items():
        assert name in [line.split()[0] for line in scsf("list", kind).splitlines()]
    assert scsf("list", "recipes").split()[0] == "fast"


def test_help_does_not_import_torch(tmp_path):
    done = in_process("-X", "importtime", "-m", "scsf_nb", "--help", cwd=tmp_path)
    assert "train" in done.stdout and "torch" not in done.stderr


def test_a_committed_record_is_repeated_by_its_command_and_the_demo_learns(scsf, tmp_path):
    record = json.loads((Path(__file__).parents[1] / "results/features/sample-small.json").read_text())
    folder = tmp_path / "demo" / "trained"  # The demo makes this very run, so it can take it from here
    scsf(*(folder if word == "RUN" else word for word in shlex.split(record["command"])[1:]))
    again = scsf_nb.load(folder).result
    assert not differences(record, {key: again[key] for key in ("recipe", "seed", "data")})
    # Precision and threads change the rounding, which moves several of the 1,000 labels.
    assert again["test_accuracy"] == pytest.approx(record["test_accuracy"], abs=0.015)
    losses = [[row["loss"] for row in one["history"]] for one in (again, record)]
    np.testing.assert_allclose(*losses, rtol=0.05)

    assert in_process("-m", "scsf_nb", "demo", "--out", "demo", cwd=tmp_path).returncode == 0
    trained, untrained = (scsf_nb.load(tmp_path / "demo" / name).result for name in ("trained", "untrained"))
    assert trained["test_accuracy"] > max(0.86, untrained["test_accuracy"])
    assert all(row["positive"] > 1.3 * row["negative"] for row in trained["history"] if row["epoch"] > 1)
    assert "Untrained" in (tmp_path / "demo" / "report.html").read_text(encoding="utf-8")


def test_bench_runs_every_case(scsf, tmp_path):
    printed = scsf("bench", "--quick", "--out", tmp_path / "bench.json")
    cases = {case["name"]: case for case in json.loads((tmp_path / "bench.json").read_text())["cases"]}
    assert all(name in printed and case["tuned"]["seconds"] > 0 for name, case in cases.items())
    scsf_flops, scff_flops = (cases[f"{m} forward, 48 px, batch 1"]["tuned"]["flops"] for m in ("scsf", "scff"))
    assert scff_flops == 4 * scsf_flops > 0
