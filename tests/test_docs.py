"""Published figures agree with the records in results/."""

import json
import re
from pathlib import Path

from IPython.display import Markdown

ROOT = Path(__file__).parent.parent


def record(name):
    return json.loads((ROOT / "results" / f"{name}.json").read_text())


def test_the_results_page_shows_what_the_records_hold(monkeypatch):
    monkeypatch.chdir(ROOT / "nbs")
    shown, stored = [], []
    names = {}
    for cell in json.loads(Path("results.ipynb").read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
            names["Markdown"] = lambda text: shown.append(Markdown(text).data)
            stored += ["".join(output["data"]["text/markdown"]) for output in cell["outputs"]]
    assert shown and shown == stored


def test_the_readmes_figures_are_the_records():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    rows = re.findall(
        r"^\|.*?\| \[([\d.]+)%\]\(results/(\S+)\.json\) \| \[([\d.]+)%\]\(results/(\S+)\.json\)", readme, re.M
    )
    assert 2 * len(rows) == readme.count("%](") > 0
    for row in rows:
        for figure, name in (row[:2], row[2:]):
            assert figure == f"{100 * (record(name)['multipass_accuracy'] or record(name)['test_accuracy']):.1f}"

    cases = {case["name"]: case for case in record("bench")["cases"]}
    plain, tuned = (
        sum(epochs * cases[f"paper-cifar10 layer {n}"][path]["seconds"] for n, epochs in enumerate((6, 4, 21), 1))
        for path in ("plain", "tuned")
    )
    assert f"{plain / tuned:.1f}×" in readme
    assert f"{record('features/cifar10-fast')['seconds']['total']:.0f} seconds" in readme
