"""The check of the built pages sees each fault that it is there for."""

import runpy
import shutil
from pathlib import Path

import pytest

CHECKS = runpy.run_path(str(Path(__file__).parent.parent / "scripts/check_pages.py"))
faults = CHECKS["faults"]
BROWSER = next(filter(None, map(shutil.which, CHECKS["BROWSERS"])), None)


@pytest.mark.parametrize(
    ("html", "fault"),
    [
        (r"<p>A \frac{1}{2}</p>", "raw LaTeX"),
        ('<span class="math">$x^2$</span>', "raw LaTeX"),
        ("<p>| A | B | |---|---|</p>", "raw Markdown"),
        ('<div class="cell-output"><pre>Traceback (most recent call last):</pre></div>', "a traceback"),
        ('<div class="cell-output-error"><pre>KeyError</pre></div>', "a traceback"),
        ("<pre>a.py:1: UserWarning: old</pre>", "a warning"),
        ('<div class="cell-output"><pre>Images:  50%|##   | 1/2</pre></div>', "a progress bar"),
        ('<script src="https://example.invalid/math.js"></script>', "a remote file"),
        ('<style>@import url("//example.invalid/font.css");</style>', "a remote file"),
        ('<a href="../gone.ipynb#part">Gone</a>', "a link to a notebook"),
        ('<nav id="quarto-sidebar"><a href="other.html">Other</a></nav>', "a page that the sidebar"),
        ('<img src="a.png">', "a picture without"),
        ('<img src="a.png" alt="&lt;Figure size 600x300 with 3 Axes&gt;">', "a picture without"),
    ],
)
def test_a_fault_is_found(html, fault):
    (found,) = faults(html)
    assert found.startswith(fault)


def test_code_and_rendered_maths_are_no_fault():
    assert not faults(r"<p><code>$A and $B</code> <math><annotation>\frac12</annotation></math></p>")


def test_a_link_needs_its_file_and_one_anchor(tmp_path):
    (tmp_path / "index.html").write_text('<h2 id="once"></h2><p id="twice"></p><p id="twice"></p>')
    good = ["index.html#once", "./", "#here", "https://example.invalid/#a"]
    bad = ["index.html#twice", "index.html#never", "gone.html", "#there", "/index.html"]
    (tmp_path / "a.html").write_text('<p id="here">' + "".join(f'<a href="{link}"></a>' for link in good + bad))
    assert [fault.rpartition(" ")[2] for fault in CHECKS["broken_links"](tmp_path / "a.html")] == bad


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_a_column_that_a_phone_loses_is_found(tmp_path):
    page = tmp_path / "a.html"
    page.write_text('<main><div style="overflow: auto"><table width="600"><tr><td>Wide</td></tr></table></div></main>')
    assert list(CHECKS["layout_faults"]([page], BROWSER)) == [f"{page}: at 390 pixels, table cut off: Wide"]
