"""Drives the explorers as a user does: `scsf lab`, a real kernel and a headless browser.

Needs the extra `browser`, and Chromium or Chrome on the path or in $CHROME. Name some explorers to check only those.
"""

import argparse
import json
import math
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import psutil
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

PATIENCE = 180  # Seconds; two of the explorers train first
OPENING = "nbs/explore/00_opening.ipynb"


class Shown:
    """One explorer on the page, moved by mouse and keyboard alone."""

    def __init__(self, page: Page, name: str) -> None:
        cell = page.locator(".jp-CodeCell", has_text=f"scsf_nb.explore_{name}()")
        run_cell(cell)
        self.page, self.output, self.moved = page, cell.locator(".jp-OutputArea"), set[str]()
        self.picture, self.caption = self.output.locator("img"), self.output.locator(".scsf-caption")
        expect(self.picture).to_be_visible()

    def control(self, label: str) -> Locator:
        return self.output.locator(".widget-inline-hbox", has=self.page.get_by_text(label, exact=True))

    def value(self, label: str) -> str:
        return self.control(label).locator("option:checked, .widget-readout").text_content().replace("\xa0", " ")

    def options(self, label: str) -> list[str]:
        return [text.replace("\xa0", " ") for text in self.control(label).locator("option").all_text_contents()]

    def table(self) -> list[list[str]]:
        return [row.locator("th, td").all_inner_texts() for row in self.caption.locator("tr").all()[1:]]

    @contextmanager
    def _redrawn(self, label: str) -> Iterator[None]:
        before = self.picture.get_attribute("src")
        yield
        expect(self.picture).not_to_have_attribute("src", before)
        self.page.wait_for_timeout(700)  # Time for the browser to send a wrong value back
        expect(self.page.locator(".jp-Notebook-ExecutionIndicator")).to_have_attribute("data-status", "idle")
        expect(self.picture).to_be_visible()
        assert self.picture.evaluate("image => image.naturalWidth") > 0
        self.moved.add(label)

    def choose(self, label: str, start: str) -> None:
        index = next(n for n, text in enumerate(self.options(label)) if text.startswith(start))
        with self._redrawn(label):
            self.control(label).locator("select").select_option(index=index)
        assert self.value(label).startswith(start), f"{label} went to {self.value(label)}"

    def type(self, label: str, value: float) -> None:
        with self._redrawn(label):
            self.control(label).locator(".widget-readout").fill(str(value))
            self.page.keyboard.press("Enter")
        assert float(self.value(label)) == value, f"{label} went to {self.value(label)}"

    def drag(self, label: str, pixels: int) -> float:
        handle = self.control(label).locator(".noUi-handle")
        handle.hover()
        box = handle.bounding_box()
        with self._redrawn(label):
            self.page.mouse.down()
            self.page.mouse.move(box["x"] + pixels, box["y"], steps=3)
            self.page.mouse.up()
        return float(self.value(label))


def run_cell(cell: Locator) -> None:
    cell.locator(".cm-content").click()
    expect(cell).to_have_class(re.compile("jp-mod-active"))
    cell.page.keyboard.press("Shift+Enter")
    expect(cell.locator(".jp-InputPrompt")).to_have_text(re.compile(r"\[\d+\]"), timeout=PATIENCE * 1000)


def goodness(shown: Shown) -> None:
    shown.choose("Function", "sum_of_squares")
    shown.choose("Units", "384")
    size = shown.drag("Size", 60)
    assert size > 1
    assert shown.table()[0] == ["sum_of_squares", f"{size**2:.3f}", f"{2 * size / math.sqrt(384):.3f}", "1.000"]
    shown.choose("Function", "hebbian")
    shown.type("Size", 1)
    assert float(shown.table()[0][3]) > 0
    shown.type("Past size", 4)
    assert float(shown.table()[0][3]) < 0  # Quieter than its past, so descent is reversed


def results(shown: Shown) -> None:
    def front() -> list[list[str]]:
        rows = [row for row in shown.table() if row[-1] == "yes"]
        scores, costs = ([float(row[column].split()[0]) for row in rows] for column in (4, 5))
        assert rows and scores == sorted(scores) and costs == sorted(costs), rows
        assert {row[2] for row in rows} == {"trained"}, rows
        return rows

    labels = ("Data set", "Hardware", "Score", "Cost", "Mark", "Show the best %")
    start, first_table = [shown.value(label) for label in labels], shown.table()
    assert any(row[-1] == "a control" for row in first_table)
    shown.choose("Hardware", "NVIDIA")
    expect(shown.caption).to_contain_text("on NVIDIA")
    shown.choose("Score", "Multi-pass")
    expect(shown.caption).to_contain_text("Multi-pass accuracy (%)")
    shown.choose("Cost", "Energy")
    expect(shown.caption).to_contain_text("Energy in Wh")
    whole = front()
    shown.choose("Mark", "2: ")
    expect(shown.caption).to_contain_text("Point 2 is")
    shown.type("Show the best %", 50)
    assert front() == whole
    other = shown.options("Hardware")[0]
    shown.choose("Hardware", other)
    expect(shown.caption).to_contain_text(f"on {other}")
    front()
    shown.choose("Data set", "cifar10, 10,000")
    expect(shown.caption).to_contain_text("cifar10, 10,000")
    shown.choose("Data set", start[0])
    assert ([shown.value(label) for label in labels], shown.table()) == (start, first_table), "A control stuck"


def pairs(shown: Shown) -> None:
    def loss() -> float:
        return float(re.search(r"loss is (\d+\.\d+)", shown.caption.inner_text())[1])

    def thresholds() -> list[str]:
        return [shown.value(f"{kind} threshold") for kind in ("Positive", "Negative")]

    first = loss()
    shown.choose("Layer", "2")
    assert thresholds() == ["2.75", "5.30"], thresholds()
    own = loss()
    shown.type("Negative threshold", 3)
    assert loss() > own
    shown.type("Negative threshold", 5.3)
    assert loss() == own, "The kernel's threshold was not the slider's"
    assert shown.drag("Positive threshold", 50) > 2.75 and loss() > own
    shown.choose("Layer", "1")
    assert (thresholds(), loss()) == (["0.20", "1.50"], first)
    shown.choose("Image A", shown.options("Image A")[7])
    positive, negative = shown.table()
    assert positive[1] != negative[1]
    shown.choose("Image B", shown.value("Image A"))
    assert [row[1] for row in shown.table()] == [positive[1]] * 2  # An image with itself is a positive


def neighbours(shown: Shown) -> None:
    assert shown.value("Compare by") == "Compact features"
    title = shown.options("Image")[3]
    shown.choose("Image", title)
    shown.type("Neighbours", 12)
    chosen, *compact = shown.table()
    assert f"{chosen[1]} ({chosen[2]})" == title and len(compact) == 12
    expect(shown.caption).to_contain_text(f"same label: {sum(row[2] == chosen[2] for row in compact)} of 12")
    shown.choose("Compare by", "Pixels")
    _, *by_pixels = shown.table()
    assert by_pixels != compact
    for rows in (compact, by_pixels):
        cosines = [float(row[3]) for row in rows]
        assert cosines == sorted(cosines, reverse=True)


CHECKS = {check.__name__: check for check in (goodness, results, pairs, neighbours)}


@contextmanager
def lab(scratch: Path) -> Iterator[dict[str, str]]:
    """Run `scsf lab` with none of this user's Jupyter settings, and give what the server says of itself."""
    folders = {f"JUPYTER_{use}_DIR": str(scratch / use) for use in ("CONFIG", "DATA", "RUNTIME")}
    impostor = scratch / "DATA" / "kernels" / "python3"  # As another environment may have left
    impostor.mkdir(parents=True)
    (impostor / "kernel.json").write_text('{"argv": ["false"], "display_name": "Another", "language": "python"}')
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, "-m", "scsf_nb", "lab", "--no-browser", "--allow-root", "--port", str(port)]
    with (scratch / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=scratch, env=os.environ | folders, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + PATIENCE
        while "is running at" not in (scratch / "log").read_text():
            assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
            time.sleep(0.2)
        yield json.loads(next(scratch.glob("RUNTIME/jpserver-*.json")).read_text())
    except Exception:
        print((scratch / "log").read_text()[-3000:], file=sys.stderr)
        raise
    finally:
        server.terminate()
        server.wait()


def check_server(page: Page, server: dict[str, str]) -> None:
    url, token = server["url"], {"token": server["token"]}
    assert page.request.get(f"{url}api/contents").status == 403, "No token is needed"
    page.goto(f"{url}?token={server['token']}")
    settings = json.loads(page.locator("#jupyter-config-data").text_content())
    assert settings["news"]["disabled"] and not settings["extensionManager"]["can_install"]
    assert page.request.get(f"{url}lab/api/update", params=token).json() == {"notification": None}
    assert page.request.get(f"{url}lab/api/news", params=token).json() == {"news": []}
    expect(page.locator(".jp-Notebook-ExecutionIndicator")).to_have_attribute("data-status", "idle")
    expect(page.locator(".jp-CodeCell").first).to_be_visible()
    assert OPENING in page.url
    process = psutil.Process(server["pid"])
    for one in (process, *process.children(recursive=True)):
        assert {connection.laddr.ip for connection in one.net_connections()} <= {"127.0.0.1"}


def check_all(browser: Browser, server: dict[str, str], names: list[str], pictures: Path | None) -> None:
    page, hosts = browser.new_page(viewport={"width": 1250, "height": 1600}), set()
    page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
    check_server(page, server)
    run_cell(page.locator(".jp-CodeCell", has_text="import scsf_nb"))
    for name in names:
        shown = Shown(page, name)
        try:
            CHECKS[name](shown)
        finally:
            if pictures:
                shown.output.screenshot(path=pictures / f"{name}.png")
        labels = set(filter(None, shown.output.locator(".widget-label").all_text_contents()))
        assert shown.moved == labels, f"Not moved: {labels - shown.moved}"
        print(f"{name}: moved {len(labels)} controls", flush=True)
    expect(page.get_by_text("Jupyter news")).to_have_count(0)
    assert hosts <= {"127.0.0.1", None}, f"The page reached for {hosts}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="EXPLORER", help=", ".join(CHECKS))
    parser.add_argument("--pictures", type=Path, metavar="DIR", help="keep a screenshot of each there")
    args = parser.parse_args()
    if unknown := set(args.names) - set(CHECKS):
        parser.error(f"No such explorer: {', '.join(unknown)}")
    programs = [os.environ.get("CHROME", ""), "chromium", "chromium-browser", "google-chrome", "chrome"]
    if not (chrome := next(filter(None, map(shutil.which, programs)), None)):
        parser.error("Put Chromium or Chrome on the path, or name it in $CHROME.")
    expect.set_options(timeout=60_000)
    with TemporaryDirectory() as scratch, lab(Path(scratch)) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chrome, args=["--disable-gpu", "--disable-quic"])
        check_all(browser, server, args.names or list(CHECKS), args.pictures)


if __name__ == "__main__":
    main()
