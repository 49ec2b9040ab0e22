"""Finds what a link checker cannot in a built site: raw LaTeX, tracebacks, progress bars and remote files."""

import re
import sys
from pathlib import Path

from bs4 import BeautifulSoup

IN_PROSE = {"raw LaTeX": r"\\[a-zA-Z]{2,}|\$[^$\s][^$]*\$|\$\$", "raw Markdown": r"\]\([^)\s]+\)|\|\s*:?--|:::"}
IN_OUTPUT = {
    "a traceback": r"Traceback \(most recent call last\)",
    "a warning": r"\w+Warning: ",
    "a progress bar": r"\d+%\||\d(it/s|s/it)\]",
}
REMOTE = r"""^(https?:)?//|(url\(|@import)\s*["']?(https?:)?//"""


def faults(html: str) -> list[str]:
    """What is wrong with one page."""
    page = BeautifulSoup(html, "html.parser")
    loaded = [str(tag["src"]) for tag in page.select("[src]")] + [str(tag["href"]) for tag in page.select("link[href]")]
    loaded += [tag.get_text() for tag in page.select("style")]
    found = [f"a remote file: {text[:80]}" for text in loaded if re.search(REMOTE, text)]
    links = [str(tag["href"]) for tag in page.select("a[href]")]
    found += [f"a link to a notebook that is no page: {link}" for link in links if re.search(r"\.ipynb(#|$)", link)]
    found += ["a traceback" for _ in page.select(".cell-output-error")]
    output = "\n".join(tag.get_text() for tag in page.select(".cell-output, pre:not(.sourceCode)"))
    for tag in page.select("pre, code, math, script, style"):
        tag.extract()
    for text, patterns in ((page.get_text(), IN_PROSE), (output, IN_OUTPUT)):
        found += [f"{what}: {hit[0][:80]}" for what, pattern in patterns.items() if (hit := re.search(pattern, text))]
    return found


def main(site: Path) -> str | None:
    pages = sorted(site.rglob("*.html"))
    found = [f"{page}: {fault}" for page in pages for fault in faults(page.read_text(encoding="utf-8"))]
    found += [f"{css}: a remote file" for css in site.rglob("*.css") if re.search(REMOTE, css.read_text("utf-8"))]
    return "\n".join(found) or None if pages else f"{site} has no pages."


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
