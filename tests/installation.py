"""A real `apportion up` on a free loopback port."""

import json
import re
import subprocess
import sys
import time
from contextlib import suppress
from functools import cached_property
from http.cookiejar import CookieJar
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import HTTPCookieProcessor, ProxyHandler, Request, build_opener

APPORTION = Path(sys.executable).with_name("apportion")
PATIENCE = 90


def children(pid):
    found = []
    with suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            found += map(int, listing.read_text().split())
    return found


def family(pid):
    return [pid, *(member for child in children(pid) for member in family(child))]


def wait_for(condition, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.05)
    return result


def apportion(*arguments):
    return subprocess.run([APPORTION, *map(str, arguments)], capture_output=True, text=True, timeout=PATIENCE)


def follow_link(page, link):
    """Signs a Playwright page in."""
    page.goto(link)
    page.get_by_role("button", name="Sign in as").click()
    page.wait_for_url(lambda url: "/sign-in/" not in url)


class Installation:
    """Has `url`, `link` (which signs in once), `token`, `data_dir` and `log`."""

    def __init__(self, data_dir, *arguments, launcher=()):
        self.data_dir = data_dir
        self._output, self._errors = (data_dir.with_suffix(f".{time.time_ns()}.{end}") for end in ("out", "err"))
        command = [*launcher, APPORTION, "up", "--port", "0", "--data-dir", data_dir, *arguments]
        with self._output.open("w") as output, self._errors.open("w") as errors:
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=errors)

    def wait_until_up(self, patience=PATIENCE):
        wait_for(lambda: self._output.read_text().endswith("\n") or self.process.poll() is not None, patience)
        assert self.process.poll() is None, self.log
        self.link = self._output.read_text().strip()
        self.url = f"http://{urlsplit(self.link).netloc}"

    @property
    def log(self):
        return self._errors.read_text()

    @cached_property
    def token(self):
        return apportion("token", "--data-dir", self.data_dir).stdout.strip()

    def sign_in(self):
        """Spends `link` with no browser. Gives the page that it leads to, and the session as a Cookie header."""
        cookies = CookieJar()
        opener = build_opener(ProxyHandler({}), HTTPCookieProcessor(cookies))
        with opener.open(self.link, timeout=PATIENCE) as form:
            fields = re.findall(r'name="(csrfmiddlewaretoken)" value="(\w+)"', form.read().decode())
        with opener.open(self.link, urlencode(fields).encode(), PATIENCE) as page:
            return page.read().decode(), "; ".join(f"{cookie.name}={cookie.value}" for cookie in cookies)

    def request(self, method, path, body=None):
        """The status and the text of the answer. A body that is not text is sent as JSON."""
        data = body if body is None or isinstance(body, str) else json.dumps(body)
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        request = Request(self.url + path, data and data.encode(), headers, method=method)
        try:
            response = build_opener(ProxyHandler({})).open(request, timeout=PATIENCE)
        except HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    def get(self, path):
        """The JSON at a path under /api/v1/clusters/."""
        status, text = self.request("GET", f"/api/v1/clusters/{path}")
        assert status == 200, text
        return json.loads(text)

    def stop(self):
        self.process.terminate()
        status = self.process.wait(PATIENCE)
        assert "StaleCache" not in self.log
        return status
