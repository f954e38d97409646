"""Browsers poll the demo on SQLite while a client writes. It fails on any 5xx or lost connection."""

import random
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from statistics import quantiles
from urllib.parse import urlsplit

import click

from benchmarks.measuring import scratch
from tests.installation import PATIENCE, Installation

PAGES = ["", "queues/research/", "jobs/", "nodes/", "usage/", "events/", "evictions/", "audit/"]
API = "/api/v1/clusters/demo/"
JOB = """
kind: Job
metadata: {name: NAME, namespace: team}
spec: {queue: ci, tasks: [{replicas: 2, template: {spec: {containers: [{resources: {requests: {cpu: 1}}}]}}}]}
"""
LOST = 0

Answer = tuple[int, float]  # The status, and the seconds that it took.


def _get(url: str, headers: dict[str, str]) -> tuple[int, str]:
    address = urlsplit(url)
    connection = HTTPConnection(address.netloc, timeout=PATIENCE)
    try:
        connection.request("GET", address.path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    except (OSError, HTTPException):
        return LOST, ""
    finally:
        connection.close()


def _poll(url: str, cookie: str, over: threading.Event) -> list[Answer]:
    """As a live page does: a second after each answer, with the version that it shows."""
    answers, version, pause = [], "", random.random()
    while not over.wait(pause):
        began, pause = time.perf_counter(), 1
        status, text = _get(url, {"Cookie": cookie, "HX-Request": "true", "X-Page-Version": version})
        answers.append((status, time.perf_counter() - began))
        version = found[1] if (found := re.search(r'data-version="([^"]*)"', text)) else version
    return answers


def _write(served: Installation, over: threading.Event) -> list[Answer]:
    answers: list[Answer] = []
    while not over.wait(0.1):
        name = f"crowd-{len(answers)}"
        for method, path, body in (
            ("PATCH", "queues/research/", {"weight": 1 + len(answers) % 7}),
            ("POST", "manifests/", JOB.replace("NAME", name)),
            ("DELETE", f"jobs/team/{name}/", None),
        ):
            began = time.perf_counter()
            answers.append((served.request(method, API + path, body)[0], time.perf_counter() - began))
    return answers


def _report(name: str, answers: list[Answer]) -> bool:
    statuses, cuts = Counter(status for status, _ in answers), quantiles((seconds for _, seconds in answers), n=100)
    counts = ", ".join(f"{count:,} answered {status or 'nothing'}" for status, count in sorted(statuses.items()))
    click.echo(f"{name}: {counts}. Median {cuts[49]:.2f} s, 99th percentile {cuts[98]:.2f} s.")
    return all(200 <= status < 300 for status in statuses)


@click.command(help=__doc__)
@click.option("--browsers", type=click.IntRange(2, 500), default=50, show_default=True)
@click.option("--seconds", type=click.IntRange(5, 3600), default=120, show_default=True)
def main(browsers: int, seconds: int) -> None:
    served, over = Installation(Path(scratch().name, "data")), threading.Event()
    try:
        served.wait_until_up()
        _, cookie = served.sign_in()
        served.get("demo/")  # Makes the token before the clock starts.
        with ThreadPoolExecutor(browsers + 1) as pool:
            pages = (f"{served.url}/clusters/demo/{PAGES[number % len(PAGES)]}" for number in range(browsers))
            polls = [pool.submit(_poll, page, cookie, over) for page in pages]
            writes = pool.submit(_write, served, over)
            try:
                time.sleep(seconds)
            finally:
                over.set()
        good = _report("Polls", [answer for poll in polls for answer in poll.result()])
        good &= _report("Writes", writes.result())
    finally:
        served.stop()
    if not good or "Traceback" in served.log:
        raise click.ClickException(f"Not every request succeeded. The server's log:\n{served.log}")


if __name__ == "__main__":
    main()
