"""Checks a built site: links and their anchors, alternative text, stray output, and the layout at two widths.

python scripts/check_pages.py _docs                                      # Every page
python scripts/check_pages.py _docs/results _docs/index.html --shots DIR  # Some, with pictures of them to look at
"""

import argparse
import os
import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup

IN_PROSE = {"raw LaTeX": r"\\[a-zA-Z]{2,}|\$[^$\s][^$]*\$|\$\$", "raw Markdown": r"\]\([^)\s]+\)|\|\s*:?--|:::"}
IN_OUTPUT = {
    "a traceback": r"Traceback \(most recent call last\)",
    "a warning": r"\w+Warning: ",
    "a progress bar": r"\d+%\||\d(it/s|s/it)\]",
}
REMOTE = r"""^(https?:)?//|(url\(|@import)\s*["']?(https?:)?//"""
WIDTHS = (390, 1280)
BROWSERS = ("chromium", "chromium-browser", "google-chrome")
# Code and equations may scroll. The page, its tables and its pictures may not.
TOO_WIDE = """() => {
  const width = document.documentElement.clientWidth, found = [];
  if (document.documentElement.scrollWidth > width) found.push("the page scrolls sideways");
  for (const one of document.querySelectorAll("main table, main img")) {
    const edge = Math.min(width, one.closest("div, main").getBoundingClientRect().right);
    const name = (one.alt ?? one.textContent).trim().replace(/\\s+/g, " ").slice(0, 50);
    if (one.getBoundingClientRect().right > edge + 1) found.push(`${one.localName} cut off: ${name}`);
  }
  const cells = [...document.querySelectorAll("main table:has(th) td")];
  const isBare = (cell) => getComputedStyle(cell).display == "block" && !cell.querySelector("[data-label]");
  if (cells.some(isBare)) found.push("a stacked table has lost its columns' names");
  return found;
}"""


def faults(html: str) -> list[str]:
    """What is wrong with one page."""
    page = BeautifulSoup(html, "html.parser")
    loaded = [str(tag["src"]) for tag in page.select("[src]")] + [str(tag["href"]) for tag in page.select("link[href]")]
    loaded += [tag.get_text() for tag in page.select("style")]
    found = [f"a remote file: {text[:80]}" for text in loaded if re.search(REMOTE, text)]
    links = [str(tag["href"]) for tag in page.select("a[href]")]
    found += [f"a link to a notebook that is no page: {link}" for link in links if re.search(r"\.ipynb(#|$)", link)]
    found += ["a traceback" for _ in page.select(".cell-output-error")]
    if page.select("#quarto-sidebar") and not page.select("#quarto-sidebar a.active"):
        found.append("a page that the sidebar in _quarto.yml leaves out")
    # A figure without a description is stored as `<Figure size ...>`.
    bare = [tag for tag in page.select("img") if not re.match(r"[^<\s]", str(tag.get("alt", "")))]
    found += [f"a picture without alternative text: {str(tag.get('src'))[:80]}" for tag in bare]
    output = "\n".join(tag.get_text() for tag in page.select(".cell-output, pre:not(.sourceCode)"))
    for tag in page.select("pre, code, math, script, style"):
        tag.extract()
    for text, patterns in ((page.get_text(), IN_PROSE), (output, IN_OUTPUT)):
        found += [f"{what}: {hit[0][:80]}" for what, pattern in patterns.items() if (hit := re.search(pattern, text))]
    return found


@cache
def anchors(path: Path) -> Counter[str]:
    return Counter(re.findall(r'<[^<>]*\sid="([^"]+)"', path.read_text(encoding="utf-8")))


def broken_links(path: Path) -> Iterator[str]:
    """The page's local links that lead to no file, or not to one place in it."""
    page = BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")
    for link in dict.fromkeys(str(tag.get("href", tag.get("src"))) for tag in page.select("[href], [src]")):
        url = urlsplit(link)
        if url.scheme or url.netloc:
            continue
        target = (path.parent / unquote(url.path)).resolve() if url.path else path
        if target.is_dir():
            target /= "index.html"
        if url.path.startswith("/"):
            yield f"a link that needs the site at the root of its host: {link}"
        elif not target.is_file():
            yield f"a link to no file: {link}"
        elif url.fragment and (count := anchors(target)[unquote(url.fragment)]) != 1:
            yield f"a link to an anchor that is there {count} times: {link}"


def layout_faults(pages: list[Path], executable: str, shots: Path | None = None) -> Iterator[str]:
    """What does not fit, at the width of a phone and at that of a laptop."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as browser:
        tab = browser.new_page(offline=True)
        for page in pages:
            tab.goto(page.resolve().as_uri())
            for width in WIDTHS:
                tab.set_viewport_size({"width": width, "height": 800})
                yield from (f"{page}: at {width} pixels, {fault}" for fault in tab.evaluate(TOO_WIDE))
                if shots:
                    tab.screenshot(path=shots / f"{page.parent.name}-{page.stem}-{width}.png", full_page=True)


def main() -> str | None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, help="built pages, or folders of them")
    parser.add_argument("--shots", type=Path, help="a folder for a picture of each page at each width")
    arguments = parser.parse_args()
    pages = []
    for path in arguments.paths:
        own = [path] if path.is_file() else sorted(path.rglob("*.html"))
        if not own:
            return f"{path} has no pages."
        pages += own

    found = [f"{page}: {one}" for page in pages for one in [*faults(page.read_text("utf-8")), *broken_links(page)]]
    styles = [css for path in arguments.paths for css in path.rglob("*.css")]
    found += [f"{css}: a remote file" for css in styles if re.search(REMOTE, css.read_text("utf-8"))]
    if browser := next(filter(None, map(shutil.which, BROWSERS)), None):
        laid_out = [page for page in pages if "<main" in page.read_text("utf-8")]  # Not the listings of source
        found += layout_faults(laid_out, browser, arguments.shots)
    else:
        lacking = f"The widths were not checked. That needs one of these on the path: {', '.join(BROWSERS)}."
        if os.environ.get("CI") or arguments.shots:
            found.append(lacking)
        else:
            print(lacking, file=sys.stderr)
    return "\n".join(found) or None


if __name__ == "__main__":
    sys.exit(main())
