"""The tree in a real Chromium. Each time runs from the user's deed to the frame that shows its result."""

import shutil
import statistics
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from playwright.sync_api import Page, sync_playwright

from benchmarks.measuring import Figure
from tests.installation import Installation, follow_link

RUNS = 5
_UNTIL_SHOWN = """() => new Promise((done) => {
  const began = performance.now();
  const afterPaint = () => requestAnimationFrame(() => setTimeout(() => done(performance.now() - began)));
  document.addEventListener("morphed", afterPaint, { once: true });
  %s;
})"""
_FOLD = "document.querySelector('a.fold:not(#queue-root *)').click()"
_REFRESH = "dispatchEvent(new Event('popstate'))"
_RESOURCE = "document.querySelector('a[href*=resource]:not([aria-current])').click()"
_SEARCH = """const box = document.querySelector('input[type=search]');
  box.value = box.value === 'leaf' ? 'leaf-1' : 'leaf';
  box.dispatchEvent(new Event('input', { bubbles: true }))"""


def tree(installation: Installation, cluster: str) -> Iterator[Figure]:
    if (program := shutil.which("chromium")) is None:
        return
    address = f"{installation.url}/clusters/{cluster}/"
    everything = urlencode([("unfold", name) for name in _inner(installation.get(f"{cluster}/queue-tree/"))])
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"]).new_page()
        follow_link(page, installation.link)
        yield Figure("The tree in Chromium: to load it", _load(page, address, "table.tree"), "ms")
        yield Figure("  with its chart", _load(page, address, ".chart .slice"), "ms")
        yield Figure("  a live refresh", _deed(page, _REFRESH), "ms")
        yield Figure("  another resource, which changes every figure", _deed(page, _RESOURCE), "ms")
        yield Figure("  to fold or unfold a branch", _deed(page, _FOLD), "ms")
        yield Figure("  a search, with the pause that waits for more typing", _deed(page, _SEARCH), "ms")
        page.goto(f"{address}?{everything}")
        page.wait_for_selector(".chart .slice")
        yield Figure("  a live refresh with every branch unfolded", _deed(page, _REFRESH), "ms")


def _inner(queue: dict[str, Any]) -> Iterator[str]:
    if queue["children"]:
        yield queue["name"]
    for child in queue["children"]:
        yield from _inner(child)


def _load(page: Page, address: str, selector: str) -> float:
    seconds = []
    for _ in range(RUNS):
        page.wait_for_selector(".chart .slice")  # Or the page before would still be at work.
        began = time.perf_counter()
        page.goto(address, wait_until="commit")
        page.wait_for_selector(selector)
        seconds.append(time.perf_counter() - began)
    return 1000 * statistics.median(seconds)


def _deed(page: Page, script: str) -> float:
    return statistics.median(float(page.evaluate(_UNTIL_SHOWN % script)) for _ in range(RUNS))
