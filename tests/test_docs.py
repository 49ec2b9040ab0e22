"""Published figures are made from the records in results/, agree with them and link to them."""

import ast
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scsf_nb.core.recipes import get_recipe
from scsf_nb.core.records import linear_accuracy, multipass_accuracy
from scsf_nb.studies.evidence import results
from scsf_nb.studies.experiment import usual_data
from scsf_nb.train.controls import as_control
from scsf_nb.viz.plots import Plot

ROOT = Path(__file__).parent.parent
EVIDENCE = ROOT / "nbs/results/99_evidence.ipynb"
PAGES = [ROOT / "nbs/index.ipynb", ROOT / "nbs/guides/10_ingredients.ipynb", *sorted(ROOT.glob("nbs/results/*.ipynb"))]
UNITS = r"%|×(?!\d)| ?(?:m?s|seconds?|min|minutes?|h|hours?|points?|times|k?Wh|[MGT]FLOP)\b| [MG]B\b"
FIGURE = re.compile(rf"(?<![\w.])(?:\d+\.\d+(?!\w|\.\d)|\d[\d,.]*(?:{UNITS}))")
NOT_OURS = re.compile(r'`[^`]+`|<span class="given">.*?</span>|(?:Python |arXiv:)[\d.]+|\]\([^)]+\.json\)')
CITED = re.compile(rf"\[[^\]]*\]\([\w./]*{EVIDENCE.name}#([^)]+)\)")


def cells(page):
    return json.loads(page.read_text(encoding="utf-8"))["cells"]


def stored(page, *kinds):
    """The text of the page's stored outputs. That of a plot is its description."""
    outputs = [output["data"] for cell in cells(page) for output in cell.get("outputs", [])]
    keys = {"text/markdown": "text/markdown", "image/png": "text/plain"}
    return ["".join(data[keys[kind]]) for data in outputs for kind in kinds or keys if kind in data]


def shown(page):
    """The same, as the page's cells make it now."""
    made, names = [], {}
    for cell in cells(page):
        if cell["cell_type"] == "code":
            *statements, last = ast.parse("".join(cell["source"])).body
            exec(compile(ast.Module(statements, []), page.name, "exec"), names)
            names["display"] = lambda *things: made.extend(things)
            if isinstance(last, ast.Expr):
                made.append(eval(ast.unparse(last), names))
            else:
                exec(ast.unparse(last), names)
    return [repr(one) if isinstance(one, Plot) else one._repr_markdown_() for one in made if one is not None]


def figures(text):
    return FIGURE.findall(NOT_OURS.sub("", text))


def typed_figures(cell):
    """Those in a cell's prose or strings, unless `given` marks them as a paper's or a rule's."""
    source = "".join(cell["source"])
    if cell["cell_type"] == "markdown":
        return figures(source)
    nodes = list(ast.walk(ast.parse(source)))
    marked = [node.args[0] for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "given"]
    marked += [part for node in nodes if getattr(node, "format_spec", None) for part in node.format_spec.values]
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in marked]
    return [figure for text in texts if isinstance(text, str) for figure in figures(text)]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "nbs/settings.ipynb"], ids=lambda page: page.stem)
def test_a_page_shows_what_the_records_and_the_code_hold(page, monkeypatch):
    monkeypatch.chdir(page.parent)
    assert shown(page) == stored(page) != [], "Run scripts/refresh_pages."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_figure_is_typed_and_each_links_to_its_records(page):
    assert not [figure for cell in cells(page) for figure in typed_figures(cell)], "Compute it, or mark it as given."
    text = "\n".join(stored(page, "text/markdown"))
    assert not figures(CITED.sub("", text)), "Show it through cite or cited_table."
    places = re.findall(r'<span id="(.+?)">', "".join(stored(EVIDENCE)))
    assert set(CITED.findall(text)) <= set(places)


@pytest.mark.parametrize(
    ("kind", "source", "found"),
    [
        ("markdown", "It scores 85.6 in 140 seconds, and is [9×](a.ipynb) as fast.", ["85.6", "140 seconds", "9×"]),
        ("markdown", 'Release 0.2.0 on CIFAR-10, 4×2000, `lr=0.1`, <span class="given">75%</span>', []),
        ("code", 'cite("85.6", "bench"), f"{x:5.1f} of 12%", given("2.7×")', ["85.6", "12%"]),
    ],
)
def test_a_typed_figure_is_noticed(kind, source, found):
    assert typed_figures({"cell_type": kind, "source": source}) == found


def test_the_evidence_links_every_record():
    linked = re.findall(r"\]\(([^)]+\.json)\)", "".join(stored(EVIDENCE)))
    assert {(EVIDENCE.parent / path).resolve() for path in linked} == set((ROOT / "results").resolve().rglob("*.json"))


def test_the_readme_is_the_index_page():
    subprocess.run([sys.executable, "scripts/make_readme.py", "--check"], cwd=ROOT, check=True)


def test_a_changed_record_is_noticed(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "results", tmp_path / "results")
    record = tmp_path / "results/sweeps/full/cifar10/fast-seed0.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"test_accuracy": 0.9}))
    (tmp_path / "nbs").mkdir()
    monkeypatch.chdir(tmp_path / "nbs")
    assert shown(ROOT / "nbs/index.ipynb") != stored(ROOT / "nbs/index.ipynb")


def test_every_function_far_under_the_sum_of_squares_is_explained(monkeypatch):
    page = ROOT / "nbs/results/03_goodness.ipynb"
    monkeypatch.chdir(page.parent)
    prose = "".join(text for cell in cells(page) if cell["cell_type"] == "markdown" for text in cell["source"])
    tables = [results("goodness", data) for data in usual_data("goodness")]
    tables += [results("goodness", data, "cpu") for data in ("mnist", "fashion-mnist")]
    collapsed = set()
    for table in [*tables, results("inside-scsf", "cifar10", "cpu")]:
        keys = {variant.label: variant.key for variant in table.variants if variant.label != "Untrained"}
        for read in (linear_accuracy, multipass_accuracy):
            gaps = table.against(keys["sum_of_squares"], read)
            collapsed |= {
                name for name, key in keys.items() if key in gaps and gaps[key].values and gaps[key].mean < -10
            }
    assert collapsed and not {name for name in collapsed if f"`{name}`" not in prose}


@pytest.mark.parametrize("name", ["paper-cifar10", "ff-conv"])
def test_a_backprop_control_has_the_settings_that_won_its_search(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    search = results("backprop-rates", "cifar10", "cpu")
    scores = search.by_key(linear_accuracy)
    tried = [variant for variant in search.variants if variant.recipe.name == name]
    best = max(tried, key=lambda variant: scores[variant.key].mean)
    assert best.recipe.layers == as_control(get_recipe(name), "backprop").layers
