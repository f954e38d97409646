"""A proxy on loopback, between Apportion and the test's API server, that can spoil some of the calls."""

import json
import random
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

DROP = 0  # The call is carried out, and its reply is lost.
SPOILT = 0.25


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, kube, seed):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream = urllib3.connection_from_url(
            kube.url, maxsize=64, ca_certs=str(kube.authority), retries=False, timeout=60
        )
        self.deciding = threading.Event()  # A bind or an eviction is on its way.
        self.spoilt = Counter()
        self._random, self._faults = random.Random(seed), []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    @contextmanager
    def spoiling(self, status):
        self._faults.append(status)
        yield
        self._faults.remove(status)

    def await_a_decision(self):
        """So that a fault comes at the worst moment, if there is one soon."""
        self.deciding.clear()
        self.deciding.wait(1.5)

    def fault_for(self, method):
        for status in list(self._faults):
            if self._random.random() < SPOILT and (status, method) != (409, "GET"):
                self.spoilt[status] += 1
                return status
        return None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # Either side may be killed at any moment, and then the other just sees the connection close.
        with suppress(OSError, urllib3.exceptions.HTTPError):
            super().handle()

    def log_message(self, *_):
        pass

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.endswith(("/binding", "/eviction")):
            self.server.deciding.set()
        if fault := self.server.fault_for(self.command):
            self._reply(fault, json.dumps({"kind": "Status", "code": fault, "message": "Injected"}).encode())
            return
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type") if name in self.headers}
        reply = self.server.upstream.urlopen(self.command, self.path, body or None, headers, preload_content=False)
        if "watch=true" in self.path and reply.status == 200:
            with reply:
                self._relay(reply)
        elif (content := reply.read()) and fault == DROP:
            self.close_connection = True
        else:
            self._reply(reply.status, content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward  # noqa: N815

    def _reply(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Retry-After", "1")
        self.end_headers()
        self.wfile.write(content)

    def _relay(self, watch):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in watch.stream(None):
            if self.server.fault_for("GET") == DROP:
                self.close_connection = True
                return
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")
