"""Real processes, a real SQLite file and the real broker."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from tests.installation import PATIENCE, apportion, wait_for
from tests.sandboxes import TEAMS
from tests.tools import require_program


def processes():
    """(pid, parent, group, command) of every process that still runs."""
    listing = subprocess.check_output(["ps", "-Aww", "-o", "pid=,ppid=,pgid=,stat=,command="], text=True)
    rows = (line.split(maxsplit=4) for line in listing.splitlines())
    return [
        (int(pid), int(parent), int(group), command) for pid, parent, group, state, command in rows if state[0] != "Z"
    ]


def children(installation):
    own = (row for row in processes() if row[1] == installation.process.pid)
    return {command.rpartition("apportion ")[2].strip("] "): pid for pid, _, _, command in own}


def survivors(pids):
    return [pid for pid, _, group, _ in processes() if group in pids]


def test_an_installation_outlives_its_children_and_goes_on_after_a_kill(start_up, tmp_path):
    require_program("procps", "ps")
    (tmp_path / "teams.yaml").write_text(TEAMS)
    first = start_up("-f", tmp_path / "teams.yaml")
    assert first.link.endswith("/?next=/clusters/default/")
    assert (first.data_dir / "secret-key").stat().st_mode & 0o777 == 0o600
    assert (first.data_dir / ".gitignore").read_text() == "*\n"
    assert first.request("GET", "/readyz")[0] == first.request("GET", "/static/plotly/plotly.min.js")[0] == 200

    assert apportion("user", "link", "--data-dir", first.data_dir).stdout.startswith(f"{first.url}/sign-in/")

    again = apportion("up", "--data-dir", first.data_dir, "--port", 0)
    assert (again.returncode, again.stderr.count("\n")) == (1, 1)
    assert "already running" in again.stderr

    before = children(first)
    assert before.keys() == {"web", "worker", "previews", "sync"}
    os.kill(before["sync"], signal.SIGKILL)
    assert first.request("PATCH", "/api/v1/clusters/default/queues/sci/", {"weight": 3})[0] == 200
    wait_for(lambda: first.get("default/queues/sci/")["allocated"] == {"cpu": 9})
    wait_for(lambda: children(first).get("sync") not in (None, before["sync"]))

    pids = children(first).values()
    first.process.kill()
    wait_for(lambda: not survivors(pids))

    second = start_up("-f", tmp_path / "teams.yaml", "--evictions", "off", data_dir=first.data_dir)
    second.token = first.token
    assert "goes on where it was" in second.log
    assert second.get("default/queues/sci/").items() >= {"weight": 3, "allocated": {"cpu": 9}}.items()
    assert not second.get("default/")["evictions"]
    pids = children(second).values()
    assert second.stop() == 0
    assert not survivors(pids)
    assert "Traceback" not in first.log + second.log


@pytest.mark.slow
def test_a_dump_is_shown_and_its_secrets_are_kept_nowhere(start_up, cluster_dump):
    served = start_up("-f", cluster_dump)
    assert served.get("default/")["pool"].items() >= {"cpu": 79.25, "nvidia.com/gpu": 8}.items()
    jobs = {
        row["job"].split("/")[1]: served.get(f"default/jobs/{row['job']}/")
        for row in served.get("default/jobs/")["results"]
    }
    assert jobs["train"]["phase"] == "Running"
    assert jobs["train"]["timeline"][0]["at"] == jobs["train"]["submitted"] <= served.get("default/")["now"]
    status, applied = served.request("POST", "/api/v1/clusters/default/manifests/", cluster_dump.read_text())
    assert status == 200, applied

    texts = [applied, str(jobs), str(served.get("default/audit/")), str(served.get("default/events/")), served.log]
    for path in filter(os.path.isfile, served.data_dir.rglob("*")):
        with suppress(FileNotFoundError):
            texts.append(path.read_text("latin-1"))
    assert any("nightly" in text for text in texts[5:])
    for secret in ("do-not-keep-me", served.token, urlsplit(served.link).path.split("/")[2]):
        assert not any(secret in text for text in texts)
    served.stop()


@pytest.mark.parametrize(
    ("option", "status", "words"),
    [("-f", 2, "bad.yaml"), ("--port", 1, "Address already in use"), ("--data-dir", 1, "as the data folder")],
)
def test_up_refuses_in_one_line_and_stores_nothing(tmp_path, option, status, words):
    (tmp_path / "bad.yaml").write_text("metadata: {name: a}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        values = {"-f": tmp_path / "bad.yaml", "--port": taken.getsockname()[1], "--data-dir": tmp_path / "bad.yaml/x"}
        result = apportion("up", "--port", 0, "--data-dir", tmp_path / "data", option, values[option])
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert words in result.stderr
    assert not list(tmp_path.rglob("*.sqlite3"))


def test_a_signal_that_arrives_while_it_forks_still_stops_it(tmp_path):
    (tmp_path / "teams.yaml").write_text(TEAMS)
    hook = "os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGTERM))"
    program = f"import os, signal; from apportion.cli import main; {hook}; main()"
    options = ["-f", tmp_path / "teams.yaml", "--port", "0", "--data-dir", tmp_path / "data"]
    done = subprocess.run([sys.executable, "-c", program, "up", *options], capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout) == (0, b"")
