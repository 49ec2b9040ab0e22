"""`evaluate`, against scikit-learn on the same features."""

import csv

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import scsf_nb
from scsf_nb import InputError
from scsf_nb.data.inputs import open_data
from scsf_nb.data.splits import Part, split_data
from scsf_nb.evaluation import feature_sets, labelled
from scsf_nb.method.preprocess import to_float
from scsf_nb.method.readout import matched_sides


@pytest.fixture(scope="module")
def run(quick):
    return quick(width=[4, 16, 64], epochs=0, precision="float32", compact=128)


def test_the_figures_agree_with_scikit_learn(run, sample):
    rows = np.concatenate([np.flatnonzero(sample["y_train"] == label)[:60] for label in range(10)])
    (x, y), (x_test, y_test) = train, test = (
        (sample["x_train"][rows], sample["y_train"][rows]),
        (sample["x_test"][:600], sample["y_test"][:600]),
    )
    found = scsf_nb.evaluate(run, train, test=test, progress=False)
    with torch.no_grad():
        known, scored = (feature_sets(run, to_float(torch.tensor(images))) for images in (x, x_test))
    np.testing.assert_allclose(known["all"], run.embed(x), atol=1e-4)
    np.testing.assert_allclose(known["compact"], run.embed(x, compact=True), atol=1e-4)
    for name in ("all", "compact", "layer 2"):
        knn = KNeighborsClassifier(20, metric="cosine", weights=lambda distance: np.exp((1 - distance) / 0.07))
        linear = LogisticRegression(alpha=float(known[name].var(0).sum()) / 10, max_iter=200)
        for probe, model, tolerance in (("knn", knn, 0.004), ("linear", linear, 0.007)):
            expected = model.fit(known[name].numpy(), y).score(scored[name].numpy(), y_test)
            assert found.accuracy(name, probe) == pytest.approx(expected, abs=tolerance)
    part = split_data(open_data(train, test)).train
    draws = [labelled(part, 0.1, draw).numpy() for draw in range(3)]
    fewer = [knn.fit(known["all"][mask].numpy(), y[mask]).score(scored["all"].numpy(), y_test) for mask in draws]
    assert found.accuracy("all", "knn", 0.1) == pytest.approx(np.mean(fewer), abs=0.004)
    assert found.accuracy(labels=0.01) < found.accuracy(labels=0.1) < found.accuracy(labels=1)


def test_the_probe_for_large_sets_comes_close_to_logistic_regression(run, monkeypatch):
    exact = scsf_nb.evaluate(run, "sample", limit=600, progress=False)
    monkeypatch.setattr("scsf_nb.evaluation._MOST_VALUES", 40_000)
    close = scsf_nb.evaluate(run, "sample", limit=600, progress=False)
    assert close.rows != exact.rows and close.accuracy() == pytest.approx(exact.accuracy(), abs=0.04)


def test_a_share_of_the_labels_has_every_class():
    targets = np.repeat([0, 1, 2], [1000, 300, 4])
    part = Part(None, np.arange(len(targets)), targets)
    few, more, other = (np.flatnonzero(labelled(part, *how)) for how in ((0.01, 0), (0.1, 0), (0.1, 1)))
    assert [np.bincount(targets[rows]).tolist() for rows in (few, more)] == [[10, 3, 1], [100, 30, 1]]
    assert set(few) < set(more) != set(other)


def test_layers_are_read_at_about_one_size():
    assert matched_sides([(96, 16, 16), (384, 8, 8), (1536, 4, 4)]) == [4, 2, 1]
    assert matched_sides([(24, 14, 14), (96, 7, 7), (192, 3, 3)]) == [8, 4, 3]


def test_the_command_writes_three_tables_and_replaces_only_its_own(quick, pets, scsf, tmp_path):
    quick(pets, epochs=0, compact=128, memory_gb=1e-6, layers=[{"width": 8, "pool": "max 4/4/0"}]).save(
        tmp_path / "run"
    )
    command = ["evaluate", tmp_path / "run", "--data", pets, "--out", tmp_path / "tables", "--device", "cpu"]
    assert "kNN 10%" in scsf(*command)
    with (tmp_path / "tables" / "evaluation.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header == ["features", "probe", "labels", "accuracy", "spread"]
    wanted = {
        (f, p, share)
        for f in ("all", "compact", "layer 1")
        for p in ("linear", "knn")
        for share in ("0.01", "0.1", "1")
    }
    assert len(rows) == 18 and {tuple(row[:3]) for row in rows} == wanted
    assert r"Linear 1\%" in (tmp_path / "tables" / "evaluation.tex").read_text(encoding="utf-8")
    (tmp_path / "tables" / "evaluation.md").write_text("my notes")
    assert "evaluation.md already exists" in scsf(*command, status=2)
    assert (tmp_path / "tables" / "evaluation.md").read_text() == "my notes"


def test_labels_that_the_layers_learned_and_images_without_labels_are_refused(quick, run, sample):
    first, second = ((sample["x_train"][part], np.arange(60) % 2) for part in (slice(60), slice(60, 120)))
    supervised = quick(first, "ff-mlp", test=second)
    with pytest.raises(InputError, match="learned the label of every test image"):
        scsf_nb.evaluate(supervised, second, test=first, progress=False)
    with pytest.raises(InputError, match="needs labels"):
        scsf_nb.evaluate(run, first[0], progress=False)
