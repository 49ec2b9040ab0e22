"""The explorers' controls are moved as a browser moves them, and what is then shown is checked."""

import json
import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.text import Text

import scsf_nb
from scsf_nb import InputError
from scsf_nb.explore.images import open_image_set
from scsf_nb.explore.neighbours import descriptions
from scsf_nb.explore.pairs import goodness_maps
from scsf_nb.explore.records import read_results
from scsf_nb.method.gallery.paper import GOODNESS
from scsf_nb.method.preprocess import to_float

ROOT = Path(__file__).parent.parent
MARKUP = "<b>$x^$ & 猫"


def move(explorer, **values):
    """Change controls through their callbacks, and require a new picture."""
    before = bytes(explorer.image.value)
    for name, value in values.items():
        explorer.controls[name].value = value
    assert explorer.image.layout.display is None, explorer.caption.value
    assert bytes(explorer.image.value) != before
    return explorer.view


def offered(explorer, name):
    return [text for text, _ in explorer.controls[name].options]


def assert_markup_stays_text(explorer):
    assert "&lt;b&gt;$x^$ &amp; 猫" in explorer.caption.value and "<b>" not in explorer.caption.value
    assert not any("x^" in text.get_text() for text in explorer.view.picture.findobj(Text))


@pytest.fixture(scope="module")
def run(quick):
    return quick(recipe="scsf-small", precision="float32", probe="none", compact=8)


@pytest.fixture(scope="module")
def pixels(sample):
    return torch.from_numpy(sample["x_test"][:12]).view(12, 28, 28, 1)


@torch.no_grad()
def test_pairs_show_the_maps_and_loss_of_the_equations(run, pixels):
    explorer = scsf_nb.explore_pairs(run, pixels)
    view = move(explorer, first=3, second=5, positive_threshold=1.0, negative_threshold=2.0)
    a, b = run.model.layers[0].respond(run.model.prepare(to_float(pixels[[3, 5]])))
    positive, negative = (run.model.objectives[0].goodness.score(z[None]).view(28, 28) for z in (a + a, a + b))
    for axis, expected in zip(view.picture.axes[2:4], (positive, negative), strict=True):
        np.testing.assert_allclose(axis.images[0].get_array(), expected, atol=1e-4)
    loss = (0.8 * (1 - positive)).exp().log1p().mean() + (0.8 * (negative - 2)).exp().log1p().mean()
    assert float(re.search(r"loss is (\d+\.\d+)", view.notes[0])[1]) == pytest.approx(float(loss), abs=1e-3)
    assert [row[2] for row in view.table[1:]] == [f"{m.float().mean():.0%}" for m in (positive > 1, negative < 2)]
    assert run.model.recipe.layers[0].options["loss.positive_threshold"] == 0.2


def test_a_layer_brings_its_own_thresholds_and_map(run, pixels):
    explorer = scsf_nb.explore_pairs(run, pixels)
    reach = explorer.controls["negative_threshold"].max
    view = move(explorer, layer=1)
    assert explorer.controls["negative_threshold"].max == reach  # A browser clamps a slider whose range moves
    assert [explorer.controls[f"{kind}_threshold"].value for kind in ("positive", "negative")] == [2.75, 5.3]
    assert view.picture.axes[2].images[0].get_array().shape == (7, 7)


@pytest.mark.parametrize("settings", [{"method": "scff"}, {"layers.1.pairs": False}, {"layers.2.kind": "dense"}])
def test_pairs_follow_other_networks(quick, pixels, settings):
    other = quick(recipe="scsf-small", epochs=0, probe="none", **settings)
    for layer in range(3):
        same, mixed = (goodness_maps(other, pixels[rows], layer) for rows in ([0, 0], [0, 1]))
        torch.testing.assert_close(same[0], same[1])
        torch.testing.assert_close(mixed[0], same[0])
        assert not torch.allclose(mixed[1], same[1])
    assert scsf_nb.explore_pairs(other, pixels).set(layer=2).table[1][1] == f"{mixed[0].mean():.3f}"


def test_pairs_of_a_loss_without_thresholds(quick, pixels):
    explorer = scsf_nb.explore_pairs(quick(probe="none"), pixels)
    assert explorer.controls["positive_threshold"].layout.display == "none"
    assert "whitened patches" in explorer.caption.value
    assert all(np.isfinite(line.get_ydata()).all() for line in move(explorer, layer=1).picture.axes[-1].lines)


def test_every_goodness_is_offered_and_drawn():
    scsf_nb.register_goodness(MARKUP)(lambda h: h.sum(1))
    explorer = scsf_nb.explore_goodness(MARKUP)
    assert_markup_stays_text(explorer)
    assert np.ptp(explorer.view.picture.axes[1].lines[0].get_ydata()) == 0  # A sum has one slope everywhere
    assert set(offered(explorer, "name")) == set(GOODNESS.entries)
    for name in sorted(set(GOODNESS.entries) - {MARKUP}):
        _, (shown, goodness, gradient, _), _ = move(explorer, name=name).table
        assert shown == name and math.isfinite(float(goodness)) and float(gradient) > 0
        lower = explorer.view.picture.axes[2:]
        departure = max(np.abs(axis.lines[0].get_ydata()).max() / np.ptp(axis.get_ylim()) for axis in lower)
        assert (departure > 0.25) == (name != "sum_of_squares"), name  # Of a panel's height, from the dotted line


def test_goodness_follows_size_units_and_past():
    explorer = scsf_nb.explore_goodness("sum_of_squares")
    assert explorer.controls["past_size"].disabled
    assert move(explorer, size=3.0, units=384).table[1][1:] == ["9.000", f"{2 * 3 / math.sqrt(384):.3f}", "1.000"]
    assert float(move(explorer, name="hebbian", size=1.0).table[1][3]) > 0
    assert not explorer.controls["past_size"].disabled
    assert float(move(explorer, past_size=4.0).table[1][3]) < 0  # Quieter than its past, so descent is reversed


def test_a_broken_goodness_replaces_the_picture_until_another_is_chosen():
    scsf_nb.register_goodness("broken")(lambda h: h.sum())
    explorer = scsf_nb.explore_goodness()
    explorer.controls["name"].value = "broken"
    assert explorer.image.layout.display == "none" and "one number per row" in explorer.caption.value
    assert move(explorer, name="oja").table[1][0] == "oja"


def test_neighbours_are_the_nearest_by_centred_cosine(run, pixels):
    explorer, features = scsf_nb.explore_neighbours(run, pixels), run.embed(pixels)
    assert offered(explorer, "by") == ["Compact features", "All features", "Layer 2", "Layer 3", "Pixels"]
    last = run.model.sizes[2].features
    for by, rows in {
        "Pixels": pixels.flatten(1).numpy(),
        "Compact features": run.embed(pixels, compact=True),
        "Layer 3": features[:, -4 - last : -4],  # The exposure comes last
        "All features": features,
    }.items():
        rows = rows - rows.mean(0)
        cosines = rows @ rows[4] / np.linalg.norm(rows, axis=1) / np.linalg.norm(rows[4])
        order, view = np.argsort(-cosines)[:4], move(explorer, image=4, count=3, by=by)
        assert [row[1] for row in view.table[1:]] == [f"images[{n}]" for n in order]
        assert [float(row[3]) for row in view.table[2:]] == pytest.approx(cosines[order[1:]], abs=1e-3)
        np.testing.assert_array_equal(view.picture.axes[0].images[1].get_array()[..., :1], pixels[order[1]])


@pytest.mark.parametrize("recipe", ["fast", "small", "ff-conv"])
def test_each_layer_of_todays_recipes_has_its_own_features(quick, pixels, recipe):
    other = quick(recipe=recipe, limit=50, epochs=0, compact=4)
    compact, whole, *layers, _ = descriptions(open_image_set(other, pixels, None)).values()
    np.testing.assert_allclose(compact, other.embed(pixels, compact=True), atol=1e-2)
    torch.testing.assert_close(torch.cat(layers, 1), whole[:, :-4])  # The exposure comes last


def test_a_saved_run_and_a_folder_keep_their_names_as_text(run, photos, tmp_path):
    run.save(tmp_path / "run")
    folder = photos(f"{MARKUP}/a.png", f"{MARKUP}/b.png", "plain/c.png")
    explorer = scsf_nb.explore_neighbours(tmp_path / "run", folder)
    assert offered(explorer, "image")[0] == f"{MARKUP}/a.png ({MARKUP})"
    assert explorer.view.notes[0] == "Neighbours with the same label: 1 of 2."
    assert_markup_stays_text(explorer)


def test_images_without_a_run_are_learned_from(pixels):
    explorer = scsf_nb.explore_neighbours(images=pixels[[0, 1, 2, 0], 6:22, 6:22])
    assert explorer.view.table[2][1:] == ["images[3]", "", "1.000"]


@pytest.fixture
def sweep(run, tmp_path):
    """Writes a record into a folder of them."""

    def write(name, seconds, accuracy, **changes):
        record = (
            run.result
            | {"variant": name, "seconds": {"train": seconds, "probe": 0, "total": seconds}, "test_accuracy": accuracy}
            | changes
        )
        path = tmp_path / "study" / f"{len(list(tmp_path.rglob('*.json')))}.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(record))

    write("cheap", 1, 0.5, train_flops=9e9)
    write("beaten", 5, 0.4, train_flops=0, role="untrained")
    write(MARKUP, 10, 0.7, train_flops=1e9)
    write(MARKUP, 30, 0.9, train_flops=1e9, seed=1)
    return write


def front(view):
    return [row[1] for row in view.table[1:] if row[-1] == "yes"]


def test_the_front_is_of_means_and_follows_the_cost(sweep, tmp_path):
    explorer = scsf_nb.explore_results(tmp_path)
    assert front(explorer.view) == ["cheap", MARKUP]
    assert explorer.view.table[2][3:6] == ["2", "80.00 ± 14.14", "20"]
    assert_markup_stays_text(explorer)
    zoomed = move(explorer, best=50)
    assert front(zoomed) == ["cheap", MARKUP] and zoomed.picture.axes[0].get_ylim()[0] > 40
    assert move(explorer, marked=1).table[3] == ["2", "beaten", "untrained", "1", "40.00", "5", "a control"]
    assert front(move(explorer, best=100, cost="Training FLOPs")) == [MARKUP]


def test_controls_stand_beside_the_front_unless_they_are_alone(run, sweep, tmp_path):
    sweep("free", 0.001, 0.6, role="untrained")
    sweep("end to end", 5, 0.95, role="backprop")
    sweep("alone", 1, 0.3, role="patches", hardware=run.result["hardware"] | {"gpu": "Card"})
    explorer = scsf_nb.explore_results(tmp_path)
    assert [row[1] for row in explorer.view.table[1:]] == ["cheap", MARKUP, "free", "end to end"]
    assert front(explorer.view) == ["cheap", MARKUP]
    levels = {line.get_label(): line.get_ydata() for line in explorer.view.picture.axes[0].lines}
    assert (levels["Best untrained"][0], levels["Best backprop"][0]) == (60, 95)
    assert front(move(explorer, hardware="Card")) == ["alone"]


def test_what_a_data_set_shows_does_not_depend_on_the_one_before(run, sweep, tmp_path):
    card = {"hardware": run.result["hardware"] | {"gpu": "Card"}}
    sweep("rare", 1, 0.9, **card)
    sweep("few scores", 1, 0.9, knn_accuracy=0.5)
    sweep("other", 1, None, knn_accuracy=0.5, data=run.result["data"] | {"name": "other"}, **card)
    explorer = scsf_nb.explore_results(tmp_path)
    before = {name: control.value for name, control in explorer.controls.items()}
    (other,) = set(offered(explorer, "data")) - {before["data"]}
    explorer.set(data=other, cost="Training FLOPs", best=50)
    move(explorer, data=before["data"])
    assert {name: control.value for name, control in explorer.controls.items()} == before


def test_no_front_crosses_data_splits_or_hardware(run, sweep, tmp_path):
    result = run.result
    sweep("other pixels", 0.2, 0.98, data=result["data"] | {"fingerprint": "f" * 16})
    sweep("on a GPU", 0.1, 0.99, hardware=result["hardware"] | {"gpu": "Card"})
    sweep("held out", 0.1, None, recipe=result["recipe"] | {"split": "validation"}, validation_accuracy=0.99)
    sweep("new probe", 0, 0.99, layers_from="abc")
    explorer = scsf_nb.explore_results(tmp_path)
    assert front(explorer.view) == ["cheap", MARKUP]
    assert front(move(explorer, hardware="Card")) == ["on a GPU"]
    for word, name, score in (("ffff", "other pixels", "Test"), ("validation", "held out", "Validation")):
        (data,) = (text for text in offered(explorer, "data") if f"({word}" in text or f"{word} split" in text)
        assert front(move(explorer, data=data)) == [name]
        assert offered(explorer, "score") == [f"{score} accuracy"]


def test_energy_is_in_watt_hours_and_says_its_source(sweep, tmp_path):
    for how, kwh in (("measured", 0.002), ("modelled", 0.001)):
        sweep(how, 1, 0.6, energy={"kwh": kwh, "cpu": {"source": how}, "gpu": {"source": "unused"}})
    sweep("unmetered", 1, 0.6, energy={"kwh": None, "cpu": {"source": "unavailable"}})
    explorer = scsf_nb.explore_results(tmp_path)
    assert sum("Energy" in cost for cost in offered(explorer, "cost")) == 2
    _, row = move(explorer, cost="Energy in Wh (CPU measured)").table
    assert (row[1], row[5]) == ("measured", "2")


def test_other_files_are_passed_over_and_damaged_ones_named(sweep, tmp_path):
    sweep("per cent", 1, 82.5)
    sweep("cheap", 1, 0.5, train_flops=9e9)  # A copy
    (tmp_path / ".checkpoints").mkdir()
    for name, text in {"bench": '{"format": 1}', "list": "[1]", "cut": '{"for', ".checkpoints/old": "{"}.items():
        (tmp_path / f"{name}.json").write_text(text)
    results, (note,) = read_results(tmp_path)
    assert len(results) == 4
    assert re.findall(r"\S+\.json", note) == ["cut.json", "study/4.json"] and "test_accuracy" in note


def test_the_projects_own_records_are_the_default():
    explorer = scsf_nb.explore_results()
    assert "damaged" not in explorer.caption.value
    record = json.loads((ROOT / "results" / re.search(r"is (\S+?\.json)", explorer.view.notes[0])[1]).read_text())
    assert record["data"]["fingerprint"] in explorer.controls["data"].value


def test_mistakes_are_named(run, quick, pixels, tmp_path):
    mistakes = {
        "has no result.json": lambda: scsf_nb.explore_pairs(tmp_path),
        "must be a Run or its folder": lambda: scsf_nb.explore_pairs(pixels),
        "does not keep its images": lambda: scsf_nb.explore_neighbours(run),
        "does not exist": lambda: scsf_nb.explore_neighbours(images=tmp_path / "absent"),
        "only one image": lambda: scsf_nb.explore_pairs(images=pixels[:1]),
        "limit must be": lambda: scsf_nb.explore_neighbours(limit=0),
        "is supervised": lambda: scsf_nb.explore_pairs(quick(recipe="ff-mlp", epochs=0, probe="none"), pixels),
        "Did you mean 'oja'": lambda: scsf_nb.explore_goodness("ojaa"),
        "Unknown control": lambda: scsf_nb.explore_goodness().set(unit=24),
        "Choose from: 24": lambda: scsf_nb.explore_goodness().set(units=7),
        "is not a folder": lambda: scsf_nb.explore_results(tmp_path / "absent"),
        "holds no record": lambda: scsf_nb.explore_results(tmp_path),
    }
    for cause, call in mistakes.items():
        with pytest.raises(InputError, match=cause):
            call()


@pytest.mark.parametrize("name", ["01_pairs", "02_goodness", "03_results", "04_neighbours"])
def test_pages_store_a_picture_and_no_widget(name):
    text = (ROOT / "nbs" / "explore" / f"{name}.ipynb").read_text(encoding="utf-8")
    assert '"image/png"' in text
    assert "vnd.jupyter.widget" not in text and '"text/html"' not in text  # Either makes Quarto add remote scripts
