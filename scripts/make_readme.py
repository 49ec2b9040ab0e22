"""Writes README.md from nbs/index.ipynb and its stored outputs. With --check, fails if that would change it."""

import json
import posixpath
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
NOTICE = "<!-- Written by scripts/make_readme.py. Edit nbs/index.ipynb. -->"


def shown(cell: dict[str, Any]) -> Iterator[str]:
    """A cell's Markdown. Of a code cell, that is only its output."""
    if cell["cell_type"] == "markdown":
        yield "".join(cell["source"])
    for output in cell.get("outputs", []):
        if "text/markdown" not in output.get("data", {}):
            sys.exit("The code cells of nbs/index.ipynb may show only Markdown. Put a picture in nbs/images/.")
        yield "".join(output["data"]["text/markdown"])


def from_root(link: re.Match[str]) -> str:
    """A link written for nbs/, as seen from the top folder. A git host shows a notebook without its anchors."""
    return f"]({posixpath.normpath('nbs/' + link[1].partition('#')[0])})"


def readme() -> str:
    cells = json.loads((ROOT / "nbs/index.ipynb").read_text(encoding="utf-8"))["cells"]
    text = "\n\n".join(part.strip() for cell in cells for part in shown(cell))
    text = re.sub(r"<!--.*?-->\n", "", text)
    return NOTICE + "\n\n" + re.sub(r"\]\((?!\w+:|#)([^)\s]+)\)", from_root, text) + "\n"


if __name__ == "__main__":
    if sys.argv[1:] != ["--check"]:
        (ROOT / "README.md").write_text(readme(), encoding="utf-8")
    elif (ROOT / "README.md").read_text(encoding="utf-8") != readme():
        sys.exit("README.md is not nbs/index.ipynb. Edit the notebook, then run python scripts/make_readme.py.")
