"""`scsf lab` copies the notebooks and loses none of yours. scripts/check_explorers.py tries the real server."""

import sys
from types import SimpleNamespace

import pytest


@pytest.fixture
def launches(monkeypatch):
    """Stands in for JupyterLab, and holds the options that it was started with."""
    seen = []

    def server(words, **settings):
        return SimpleNamespace(start=lambda: seen.append(words))

    app = SimpleNamespace(LabApp=SimpleNamespace(initialize_server=server))
    monkeypatch.setitem(sys.modules, "jupyterlab.labapp", app)
    monkeypatch.setattr("scsf_nb.explore.lab.find_spec", lambda name: app)
    monkeypatch.setattr("os.fsync", lambda file: None)
    return seen


def test_edited_notebooks_are_kept_and_deleted_ones_return(scsf, launches, tmp_path):
    edited, deleted, older = (
        tmp_path / "nbs" / name for name in ("explore/00_opening.ipynb", "index.ipynb", "start.ipynb")
    )
    older.parent.mkdir()
    older.write_text("here first")
    scsf("lab", tmp_path)
    original = deleted.read_bytes()
    edited.write_text("mine")
    deleted.unlink()
    assert "00_opening.ipynb" in scsf("lab", tmp_path)
    assert (edited.read_text(), older.read_text(), deleted.read_bytes()) == ("mine", "here first", original)
    assert list(tmp_path.glob("results/**/*.json")) and list(tmp_path.glob("nbs/images/*.svg"))
    assert {"--ServerApp.ip=127.0.0.1", f"--ServerApp.root_dir={tmp_path}"} <= set(launches[0])
    assert "--allow-root" not in launches[0]


def test_without_the_extra_nothing_is_written(scsf, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "jupyterlab", None)
    assert "[lab]" in scsf("lab", tmp_path / "copies", status=2)
    assert not (tmp_path / "copies").exists()
