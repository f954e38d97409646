"""The machine's own browsers. `ChromiumTab` and `FirefoxTab` let one test run in both, by CSS selectors."""

import gc
from contextlib import contextmanager

from marionette_driver import By, errors
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette
from playwright.sync_api import Error, sync_playwright

from tests.installation import PATIENCE, wait_for
from tests.tools import free_ports, require_program


@contextmanager
def chromium():
    program = require_program("chromium", "chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])


@contextmanager
def chromium_tab(_folder):
    with chromium() as browser:
        yield ChromiumTab(browser.new_page())


@contextmanager
def firefox_tab(folder):
    """Through Mozilla's Marionette, since Playwright needs a Firefox of its own making."""
    program = require_program("firefox-esr", "firefox-esr", "firefox")
    options = {"app": "fxdesktop", "headless": True, "workspace": str(folder), "gecko_log": str(folder / "gecko.log")}
    # With no names to look up, it reaches nothing but the test's own address.
    driver = Marionette(bin=program, port=free_ports(1)[0], prefs={"network.dns.disabled": True}, **options)
    try:
        driver.start_session()
        yield FirefoxTab(driver)
    finally:
        driver.cleanup()
        driver.instance = None
        gc.collect()  # Its profile removes itself, which fails loudly once the interpreter is ending.


class Tab:
    def read(self, selector, attribute="innerText"):
        """None where there is no such element, as while a page loads."""
        return self.call("([selector, name]) => document.querySelector(selector)?.[name] ?? null", selector, attribute)

    def wait_for(self, selector, words=""):
        wait_for(lambda: (text := self.read(selector)) is not None and words in text)

    def wait_until_loaded(self, path):
        script = "([path]) => location.pathname.endsWith(path) && document.readyState === 'complete'"
        wait_for(lambda: self.call(script, path))


class ChromiumTab(Tab):
    def __init__(self, page):
        page.set_default_timeout(PATIENCE * 1000)
        self._page = page
        self.open, self.back, self.reload = page.goto, page.go_back, page.reload
        self.click, self.fill, self.press = page.click, page.fill, page.press

    def choose(self, selector, value):
        self._page.select_option(selector, value)

    def call(self, function, *arguments):
        try:
            return self._page.evaluate(function, list(arguments))
        except Error as error:
            if "context was destroyed" not in error.message:
                raise
            return None


class FirefoxTab(Tab):
    def __init__(self, driver):
        driver.timeout.implicit = PATIENCE
        self._driver = driver
        self.open, self.back, self.reload = driver.navigate, driver.go_back, driver.refresh

    def click(self, selector):
        self._find(selector).click()

    def fill(self, selector, text):
        field = self._find(selector)
        # WebDriver's own clear sends no input event, as a person's keys do, so a refresh could put the value back.
        empty = "arguments[0].value = ''; arguments[0].dispatchEvent(new Event('input', { bubbles: true }))"
        self._driver.execute_script(empty, [field])
        field.send_keys(text)

    def press(self, selector, key):
        self._find(selector).send_keys(getattr(Keys, key.upper()))

    def choose(self, selector, value):
        self.click(f'{selector} [value="{value}"]')

    def call(self, function, *arguments):
        try:
            return self._driver.execute_script(f"return ({function})(arguments[0])", [list(arguments)])
        except errors.JavascriptException as error:
            if "unloaded" not in error.message:
                raise
            return None

    def _find(self, selector):
        return self._driver.find_element(By.CSS_SELECTOR, selector)
