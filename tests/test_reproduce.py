"""Sweeps, their tables, and the notebooks that papermill runs."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from importlib.resources import files

import numpy as np
import papermill
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scsf_nb.core.errors import InputError
from scsf_nb.explore.records import shipped_results
from scsf_nb.method.gallery.paper import PAPER_GOODNESS
from scsf_nb.studies.experiment import STUDIES, Experiment
from scsf_nb.studies.runs import RecordFolder
from scsf_nb.studies.tables import Results
from scsf_nb.studies.variants import TABLES
from scsf_nb.viz.tables import Table, spread

SMOKE = ["--budget", "smoke", "--device", "cpu"]


def rows(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*-seed*.json")}


def experiment(folder, study="accuracy", **values):
    return Experiment.checked(study, out=str(folder), device="cpu", **values)


@pytest.mark.parametrize("study", [name for name in STUDIES if name != "ablation"])  # That one is killed below
def test_every_study_runs_and_fills_its_tables(scsf, tmp_path, study):
    tmp_path /= "my {budget} tables"
    printed = scsf("reproduce", study, "--out", tmp_path, *SMOKE)
    assert len(list(tmp_path.glob("*.ipynb"))) == 1 and list(tmp_path.glob("*.png"))
    for name in STUDIES[study] or [study]:
        (table,) = tmp_path.glob(f"{name}-*smoke.md")
        assert "Smoke budget" in table.read_text(encoding="utf-8")
        assert r"\bottomrule" in table.with_suffix(".tex").read_text(encoding="utf-8")
        assert all("not run" not in list(row.values())[:4] for row in rows(table.with_suffix(".csv")))
    if STUDIES[study]:
        assert printed.index("in roughly") < printed.index("seed 0")
    if study == "goodness":
        *functions, untrained = rows(tmp_path / "goodness-sample-smoke.csv")
        assert [row["Variant"] for row in functions] == PAPER_GOODNESS and untrained["Variant"] == "Untrained"
        for row in functions:
            record = json.loads((tmp_path / f"sweeps/smoke/sample/ff-mlp-{row['Variant']}-seed0.json").read_text())
            assert float(row["Loss"]) > 0 and record["energy"]["kwh"] > 0
        assert "RAM modelled" in (tmp_path / "goodness-sample-smoke.md").read_text(encoding="utf-8")


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_sweep_repeats_no_finished_run(scsf, tmp_path):
    words = ["reproduce", "ablation", "--out", str(tmp_path), "--seeds", "6", *SMOKE]
    process, deadline = psutil.Popen([sys.executable, "-m", "scsf_nb", *words]), time.monotonic() + 120
    while len(stamps(tmp_path)) < 5 and time.monotonic() < deadline:
        time.sleep(0.02)
    victims = [process, *process.children(recursive=True)]
    for victim in victims:
        os.kill(victim.pid, signal.SIGKILL)
    process.wait()
    psutil.wait_procs(victims, timeout=1)
    finished = stamps(tmp_path)
    assert 5 <= len(finished) < 30

    assert f"{30 - len(finished)} runs to make" in scsf(*words)
    assert finished.items() <= stamps(tmp_path).items()
    assert [row["Seeds"] for row in rows(tmp_path / "ablation-sample-smoke.csv")] == ["6"] * 5


def test_a_table_is_the_mean_and_spread_of_its_records(tmp_path):
    results = experiment(tmp_path, seeds=2).run(lambda line: None)["accuracy"]
    paths = sorted(results.folder.path.glob("paper-seed*.json"))
    for path, accuracy in zip(paths, (0.5, 0.7), strict=True):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"test_accuracy": accuracy}))
    for path in results.folder.path.glob("paper-scff-seed*.json"):
        path.unlink()
    cells = Results.read("accuracy", replace(results.folder)).table().cells()
    assert cells[1:3] == [["SCSF", "60.00 ± 14.14", "2"], ["SCFF", "not run", "0"]]
    roles = [records[0]["role"] for records in results.records.values()]
    assert roles == ["trained", "trained", "untrained", "patches", "backprop"]


def test_a_table_gives_energy_in_watt_hours(tmp_path):
    record_folder = RecordFolder(tmp_path, "full", "mnist")
    record_folder.path.mkdir(parents=True)
    record = json.loads((shipped_results() / "sweeps/full/mnist/ff-mlp-oja-seed0.json").read_text())
    record["energy"] |= {"kwh": 0.0125, "g_co2": 6}
    (record_folder.path / "ff-mlp-oja-seed0.json").write_text(json.dumps(record))
    Results.read("goodness", record_folder).table().write(tmp_path / "table")
    (row,) = (row for row in rows(tmp_path / "table.csv") if row["Variant"] == "oja")
    assert (row["Energy (Wh)"], row["CO₂ (g)"]) == ("12.500", "6.000")


def test_a_failed_run_is_reported_after_the_others_are_tabled(tmp_path, monkeypatch):
    scsf, scff, *_ = TABLES["accuracy"]("sample")
    monkeypatch.setitem(TABLES, "accuracy", lambda data: [scsf.changed("wild", "Wild", lr=1e30), scff])
    one = experiment(tmp_path)
    one.run(lambda line: None)
    assert [row["Seeds"] for row in rows(tmp_path / "accuracy-sample-smoke.csv")] == ["0", "1"]
    with pytest.raises(InputError, match=r"paper-wild, seed 0: failed.*diverged"):
        one.finish()


def test_records_of_other_images_are_neither_used_nor_replaced(tmp_path, sample):
    arrays = {key: sample[key][:100] for key in ("x_train", "y_train", "x_test", "y_test")}
    np.savez(tmp_path / "mine.npz", **arrays)
    experiment(tmp_path, data=str(tmp_path / "mine.npz")).run(lambda line: None)
    before = stamps(tmp_path)
    np.savez(tmp_path / "mine.npz", **arrays | {"x_train": 255 - arrays["x_train"]})
    with pytest.raises(InputError, match="fingerprint"):
        experiment(tmp_path, data=str(tmp_path / "mine.npz")).run()
    assert stamps(tmp_path) == before


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [({"budgett": "cpu"}, "Did you mean 'budget'?"), ({"seeds": "false"}, "Invalid parameter seeds='false'")],
)
def test_plain_papermill_refuses_a_bad_parameter(tmp_path, parameters, cause):
    notebook = files("scsf_nb.experiments") / "accuracy.ipynb"
    with pytest.raises(papermill.PapermillExecutionError) as caught:
        given = parameters | {"out": str(tmp_path)}
        papermill.execute_notebook(str(notebook), tmp_path / "out.ipynb", given, progress_bar=False)
    assert cause in caught.value.evalue and not stamps(tmp_path)


@pytest.mark.parametrize("name", ["data", "budget", "seeds", "device"])
@pytest.mark.parametrize("value", ["false", False])
def test_no_parameter_takes_false_for_its_default(tmp_path, name, value):
    with pytest.raises(InputError, match=r"(?i)false"):
        Experiment.checked("accuracy", out=str(tmp_path), **{name: value}).run()


def test_a_mistake_in_the_last_data_set_stops_the_study_before_the_first(tmp_path):
    words = ["reproduce", "accuracy", "--out", str(tmp_path), "--data", "sample", "cifar-10", *SMOKE]
    done = subprocess.run([sys.executable, "-m", "scsf_nb", *words], capture_output=True, text=True)
    assert done.returncode == 2 and "cifar10" in done.stderr and "Traceback" not in done.stderr
    assert not stamps(tmp_path)


@given(st.text(st.sampled_from("a &%$#_{}~^\\|<[`\n"), min_size=1))
def test_any_name_stays_one_cell(name):
    table = Table({"Name": [name], "Accuracy": [spread([0.5])]}, name)
    body = table.latex().partition("\\midrule\n")[2]
    assert body.count("&") - body.count(r"\&") == 1
    row = repr(table).splitlines()[-1].replace("\\\\", "").replace(r"\|", "")
    assert row.count("|") == 3
