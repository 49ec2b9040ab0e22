"""Writes README.md and its picture from what nbs/index.ipynb has stored. With --check, fails if they would change."""

import base64
import json
import posixpath
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
NOTICE = "<!-- Written by scripts/make_readme.py. Edit nbs/index.ipynb. -->"
PICTURE = "images/results.png"
CELLS = json.loads((ROOT / "nbs/index.ipynb").read_text(encoding="utf-8"))["cells"]


def shown(cell: dict[str, Any]) -> Iterator[str]:
    """A cell's Markdown. Of a code cell, that is only its output."""
    if cell["cell_type"] == "markdown":
        yield "".join(cell["source"])
    for output in cell.get("outputs", []):
        data = output.get("data", {})
        if "image/png" in data:
            yield f"![{''.join(data['text/plain'])}]({PICTURE})"
        elif "text/markdown" in data:
            yield "".join(data["text/markdown"])
        else:
            sys.exit("The code cells of nbs/index.ipynb may show only Markdown, and one plot.")


def picture() -> bytes:
    """The page's one plot."""
    (data,) = (one["data"] for cell in CELLS for one in cell.get("outputs", []) if "image/png" in one["data"])
    return base64.b64decode("".join(data["image/png"]))


def from_root(link: re.Match[str]) -> str:
    """A link written for nbs/, as seen from the top folder. A git host shows a notebook without its anchors."""
    return f"]({posixpath.normpath('nbs/' + link[1].partition('#')[0])})"


def readme() -> str:
    text = "\n\n".join(part.strip() for cell in CELLS for part in shown(cell))
    text = re.sub(r"<!--.*?-->\n", "", text)
    return NOTICE + "\n\n" + re.sub(r"\]\((?!\w+:|#)([^)\s]+)\)", from_root, text) + "\n"


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        (ROOT / "README.md").write_text(readme(), encoding="utf-8")
        (ROOT / "nbs" / PICTURE).write_bytes(picture())
    elif (ROOT / "README.md").read_text("utf-8") != readme() or (ROOT / "nbs" / PICTURE).read_bytes() != picture():
        sys.exit("README.md is not nbs/index.ipynb. Edit the notebook, then run python scripts/make_readme.py.")
