"""Kept-alive connections to an API server, on one reading of the kubeconfig."""

import http.client
import select
import socket
import ssl
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from clusters.backends.kubernetes.client.credentials import Credentials, basic_authorization
from clusters.backends.kubernetes.client.kubeconfig import Server

PROTOBUF = "application/vnd.kubernetes.protobuf"  # As the content type of a GET, it is that of the answer.


class Connection(http.client.HTTPConnection):
    _body = b""

    def __init__(self, server: Server, tls: ssl.SSLContext) -> None:
        address, proxy = urlsplit(server.server), urlsplit(server.proxy_url)
        self.tls, self._is_secure = tls, address.scheme == "https"
        host, port = address.hostname or "", address.port or (443 if self._is_secure else 80)
        self._name = server.tls_server_name or host
        super().__init__(*((proxy.hostname, proxy.port or 80) if proxy.hostname else (host, port)))
        if proxy.hostname:
            login = basic_authorization(unquote(proxy.username or ""), unquote(proxy.password or ""))
            self.set_tunnel(host, port, {"Proxy-Authorization": login} if proxy.username else {})

    def connect(self) -> None:
        super().connect()
        if self._is_secure:
            self.sock = self.tls.wrap_socket(self.sock, server_hostname=self._name)

    def finish_request(self, body: bytes) -> None:
        """Sends the head and the body in one write, which spares both ends a packet."""
        self._body = body
        self.endheaders()

    def send(self, data: Any) -> None:
        body, self._body = self._body, b""  # First, since connecting through a proxy also sends.
        super().send(data + body)


class Pool:
    def __init__(self, kubeconfig: str, context: str) -> None:
        self._credentials = Credentials(kubeconfig, context)
        self.server = self._credentials.server.server.rstrip("/")
        self._prefix = urlsplit(self.server).path
        self._idle: list[Connection] = []

    def ask(self, method: str, path: str, body: bytes | None, content_type: str, timeout: float) -> Connection:
        """Sends a request. The caller reads the answer, and then gives the connection back or closes it."""
        identity = self._credentials.current()
        accepted = PROTOBUF if content_type == PROTOBUF and body is None else "application/json"
        headers = [("Accept", accepted), ("Content-Type", content_type), ("User-Agent", "apportion")]
        headers += [] if body is None else [("Content-Length", str(len(body)))]
        connection = self._take(identity.tls)
        connection.timeout = timeout
        try:
            if connection.sock:
                connection.sock.settimeout(timeout)
            connection.putrequest(method, self._prefix + path)
            for name, text in headers:
                connection.putheader(name, text)
            for name, value in identity.headers:  # No dict, since Impersonate-Group may be repeated.
                connection.putheader(name, value)
            connection.finish_request(body or b"")
        except BaseException:
            connection.close()
            raise
        return connection

    def give_back(self, connection: Connection) -> None:
        self._idle.append(connection)

    def _take(self, tls: ssl.SSLContext) -> Connection:
        with suppress(IndexError):
            while True:
                connection = self._idle.pop()
                # An idle connection has something to read only when the server has closed it.
                if connection.tls is tls and connection.sock and not has_input(connection.sock):
                    return connection
                connection.close()
        return Connection(self._credentials.server, tls)


def has_input(sock: socket.socket) -> bool:
    poller = select.poll()
    poller.register(sock, select.POLLIN)
    return bool(poller.poll(0))
