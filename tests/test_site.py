"""The check of the built pages sees each fault that it is there for."""

import runpy
from pathlib import Path

import pytest

faults = runpy.run_path(str(Path(__file__).parent.parent / "scripts/check_pages.py"))["faults"]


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
    ],
)
def test_a_fault_is_found(html, fault):
    (found,) = faults(html)
    assert found.startswith(fault)


def test_code_and_rendered_maths_are_no_fault():
    assert not faults(r"<p><code>$A and $B</code> <math><annotation>\frac12</annotation></math></p>")
