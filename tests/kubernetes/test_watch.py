"""Watches of the real API server, through a relay that can hold back or turn away what passes."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from clusters.backends.kubernetes.client import api
from clusters.backends.kubernetes.client.api import Client
from clusters.backends.kubernetes.client.resources import MIRRORED, QUEUES, Resource
from clusters.backends.kubernetes.sync import watch
from scheduler_core.model.objects import Node
from tests.installation import wait_for
from tests.kubernetes.world import account, node
from tests.sandboxes import queue


class Relay(BaseHTTPRequestHandler):
    """Each of the server's `faults` meets one watch."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        server = self.server
        server.asked.append((time.monotonic(), self.path))
        fault = server.faults.pop(0) if server.faults and "watch=true" in self.path else None
        self.close_connection = True
        self.send_response(429 if fault == "busy" else 200)
        self.send_header("Retry-After", "1")
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        if fault == "silence":
            self.rfile.read(1)
            return
        path = self.path.rpartition("=")[0] + "=1" if fault == "expired" else self.path
        if fault != "busy":
            for chunk in server.kube.request("GET", path, preload_content=False).stream(None):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        pass


@pytest.fixture
def relay(kube):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.kube, server.faults, server.asked = kube, [], []
        server.kubeconfig = kube.write_kubeconfig("relay", {}, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def follow(monkeypatch):
    """Gives a function that says what the watch has seen so far, and its latest news."""
    monkeypatch.setattr(watch, "WATCH_LASTS", 1)
    monkeypatch.setattr(watch, "LONGEST_SILENCE", 1.5)
    stop = threading.Event()

    def follow(kubeconfig, resource=QUEUES):
        watcher, seen = watch.Watch(Client(str(kubeconfig), "test"), resource, threading.Event(), stop), {}
        threading.Thread(target=watcher.run, daemon=True).start()

        def look():
            look.news = watcher.take()
            seen.update(look.news.readings)
            return seen

        return look

    yield follow
    stop.set()


def lists(relay):
    return [path for _, path in relay.asked if "watch=true" not in path]


def test_a_list_is_paged_and_an_expired_version_brings_another(kube, relay, follow, monkeypatch):
    monkeypatch.setattr(api, "PAGE", 2)
    kube.create(queue("a"), queue("b"), queue("c"))
    relay.faults.append("expired")
    look = follow(relay.kubeconfig)
    wait_for(lambda: len(lists(relay)) == 4)
    kube.create(queue("d"))
    wait_for(lambda: look().keys() == set("abcd"))
    assert ["continue" in path for path in lists(relay)] == [False, True] * 2


def test_a_silent_watch_is_replaced_and_a_busy_server_is_given_its_time(kube, relay, follow):
    relay.faults += ["silence", "busy"]
    look = follow(relay.kubeconfig)
    wait_for(lambda: len(relay.asked) > 1)
    kube.create(queue("meanwhile"))
    wait_for(lambda: "meanwhile" in look())
    _, _, turned_away, next_try, *_ = (at for at, _ in relay.asked)
    assert next_try - turned_away >= 1
    assert len(lists(relay)) == 1


def test_a_rotated_token_is_picked_up(kube, follow):
    kubeconfig = account(kube, "rotated", {"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch"]})
    kube.create(node("n1", 1))
    token = kube.folder / "rotated.token"
    token.write_text("expired")
    look = follow(kubeconfig, MIRRORED[Node])
    wait_for(lambda: not look() and look.news.fault == (401, "The API server does not accept the credentials."))
    token.write_text(kube.token_of("rotated"))
    wait_for(lambda: "n1" in look())


def test_a_missing_definition_is_a_fault_but_stops_nothing(kube, follow):
    look = follow(kube.kubeconfig, Resource("Queue", "absent.volcano.sh/v1", "queues"))
    wait_for(lambda: not look() and look.news.fault)
    assert (look.news.fault.status, look.news.current) == (404, True)
