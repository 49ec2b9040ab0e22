"""The sentences that open a report."""

import html
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scsf_nb
from scsf_nb.viz.verdict import gain_interval, interval, verdict

STORED = Path(__file__).parent / "format_1"
MARKUP = "<b>$x$ & 猫"


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("scsf_nb.viz.report._figures", lambda *args: [])


@pytest.fixture(scope="module")
def result(quick):
    """Ninety of a hundred, of which ninety are of one class."""
    made = quick(limit=50).result
    return made | {
        "classes": ["common", MARKUP, "absent"],
        "data": made["data"] | {"scored": 100},
        "test_accuracy": 0.9,
        "confusion": {"0,0": 88, "0,1": 2, "1,0": 8, "1,1": 2},
    }


def said(*args):
    return " ".join(" ".join(answer) for answer in verdict(*args).values())


def opening(folder):
    return re.search(r'"verdict">(.*?)</section>', (folder / "report.html").read_text(encoding="utf-8"), re.S)[1]


@given(st.integers(1, 10**6), st.floats(0, 1))
def test_each_end_of_the_interval_is_196_standard_errors_from_the_score(images, accuracy):
    for end in interval(accuracy, images):
        assert (end - accuracy) ** 2 == pytest.approx(1.96**2 * end * (1 - end) / images, abs=1e-9)


def test_the_interval_of_a_gain_holds_the_truth_95_times_in_100():
    draws = np.random.default_rng(0).binomial(80, (0.9, 0.7), (3000, 2)) / 80
    assert 0.935 < np.mean([low < 0.2 < high for low, high in (gain_interval(*two, 80) for two in draws)]) < 0.965


def test_a_score_that_guessing_would_reach_is_called_so(result):
    text = said(result)
    for part in ("82.6% to 94.5%", "commonest class would score 90.0%", "scores 58.9%", "not clearly beat guessing"):
        assert part in text
    assert f"takes “{MARKUP}” for “common” (8 of 10); “common” for “{MARKUP}” (2 of 90). 1 of the 3 classes" in text


@pytest.mark.parametrize(("theirs", "outcome"), [(0.7, "helped"), (0.86, "cannot tell"), (1.0, "did harm")])
def test_a_gain_is_claimed_only_beyond_noise_and_on_the_same_images(result, theirs, outcome):
    control = result | {"role": "untrained", "test_accuracy": theirs}
    assert outcome in said(result, control)
    assert "not been measured" in said(result, control | {"data": result["data"] | {"fingerprint": "other"}})
    assert "This is the untrained control" in said(control)


@pytest.mark.parametrize("recipe", ["small", "ff-conv"])
def test_a_quick_run_measures_the_control_that_a_user_would(quick, sample, tmp_path, monkeypatch, recipe):
    monkeypatch.setattr("scsf_nb.fitting._CONTROL_SECONDS", 1000)
    data = sample | {"classes": [f"{MARKUP}{n}" for n in range(10)]}
    quick(data, recipe, limit=100, compact=4, out=tmp_path)
    control = quick(data, recipe, limit=100, compact=4, control="untrained")
    assert f"no training scores {control.result['test_accuracy']:.1%}" in opening(tmp_path)
    assert html.escape(MARKUP) in opening(tmp_path) and MARKUP not in opening(tmp_path)


def test_a_slow_run_gives_a_command_that_adds_its_control(scsf, pets, tmp_path, monkeypatch):
    monkeypatch.setattr("scsf_nb.fitting._CONTROL_SECONDS", 0)
    monkeypatch.setattr("scsf_nb.fitting._CONTROL_SHARE", 0)
    monkeypatch.chdir(tmp_path)
    Path("mine.toml").write_text('base = "small"\nwidth = 8\nsteps = 2\ncompact = 0\nsampled = 500')
    scsf("train", "--data", pets, "--recipe", "mine.toml", "--seed", 3, "--out", "my run")
    _, *words = shlex.split(html.unescape(re.search("<code>(scsf train.*?)</code>", opening(Path("my run")))[1]))
    scsf(*words, "--seed", 4)
    assert "not been measured" in opening(Path("my run"))
    scsf(*words, "--overwrite")
    accuracy = scsf_nb.load("my run/untrained").result["test_accuracy"]
    assert f"no training scores {accuracy:.1%}" in opening(Path("my run"))
    Path("my run/report.html").write_text("edited")
    scsf(*words)
    assert Path("my run/report.html").read_text() == "edited"


def test_runs_with_no_classifier_claim_only_what_they_have(quick, sample):
    assert re.fullmatch("The images have no labels[^%]*", said(quick(sample["x_train"][:40]).result))
    assert re.fullmatch("No classifier was scored[^%]*", said(quick(limit=50, probe="none").result))
    supervised = quick(recipe="ff-mlp", limit=50, probe="none").result
    assert f"labels {supervised['multipass_accuracy']:.1%} of" in said(supervised)


@pytest.mark.parametrize("name", ["small", "ff-mlp", "photos-small/finished", "photos-ff-mlp/finished"])
def test_runs_of_the_first_format_get_a_verdict(name, tmp_path):
    result = scsf_nb.load(shutil.copytree(STORED / name, tmp_path / "run")).result
    text = said(result, None, tmp_path / "run")
    assert f"labels {result['test_accuracy']:.1%} of" in text and "THIS_FOLDER/untrained" in text
