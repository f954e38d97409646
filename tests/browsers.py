"""The machine's own browsers."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.tools import require_program


@contextmanager
def chromium():
    program = require_program("chromium", "chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])
