"""Kept-alive connections to an API server, on one reading of the credentials."""

import http.client
import select
import socket
import ssl
import threading
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from clusters.backends.kubernetes import credentials


class Connection(http.client.HTTPConnection):
    def __init__(self, server: SplitResult, proxy: SplitResult | None, tls: ssl.SSLContext, name: str | None) -> None:
        host, port = server.hostname or "", server.port or (443 if server.scheme == "https" else 80)
        self._tls, self._name = tls if server.scheme == "https" else None, name or host
        super().__init__(*((proxy.hostname or "", proxy.port) if proxy else (host, port)))
        if proxy:
            self.set_tunnel(host, port)

    def connect(self) -> None:
        super().connect()
        if self._tls:
            self.sock = self._tls.wrap_socket(self.sock, server_hostname=self._name)


class Pool:
    def __init__(self, kubeconfig: str, context: str) -> None:
        self._settings, self._tls = credentials.load(kubeconfig, context)
        self.server: str = self._settings.host
        self._address = urlsplit(self.server)
        self._proxy = urlsplit(self._settings.proxy) if self._settings.proxy else None
        self._idle: list[Connection] = []
        self._refreshing = threading.Lock()

    def ask(self, method: str, path: str, body: bytes | None, content_type: str, timeout: float) -> Connection:
        """Sends a request. The caller reads the answer, and then gives the connection back or closes it."""
        headers = {"Accept": "application/json", "Content-Type": content_type, "User-Agent": "apportion"}
        with self._refreshing:
            if token := self._settings.get_api_key_with_prefix("BearerToken"):
                headers["Authorization"] = token.strip()
        connection = self._take()
        connection.timeout = timeout
        try:
            if connection.sock:
                connection.sock.settimeout(timeout)
            connection.request(method, self._address.path + path, body, headers)
        except BaseException:
            connection.close()
            raise
        return connection

    def give_back(self, connection: Connection) -> None:
        self._idle.append(connection)

    def _take(self) -> Connection:
        with suppress(IndexError):
            while True:
                connection = self._idle.pop()
                # An idle connection has something to read only when the server has closed it.
                if connection.sock and not has_input(connection.sock):
                    return connection
                connection.close()
        return Connection(self._address, self._proxy, self._tls, self._settings.tls_server_name)


def has_input(sock: socket.socket) -> bool:
    poller = select.poll()
    poller.register(sock, select.POLLIN)
    return bool(poller.poll(0))
