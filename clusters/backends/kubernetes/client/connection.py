"""Kept-alive connections to an API server, on one reading of the kubeconfig."""

import http.client
import re
import select
import socket
import ssl
from contextlib import suppress
from http import HTTPStatus
from typing import Any, cast
from urllib.parse import unquote, urlsplit

from clusters.backends.kubernetes.client.credentials import Credentials, basic_authorization
from clusters.backends.kubernetes.client.kubeconfig import Server

PROTOBUF = "application/vnd.kubernetes.protobuf"  # As the content type of a GET, it is that of the answer.
_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) +([1-9][0-9][0-9])\s")
_LONGEST_LINE, _MOST_HEADERS = 2**16, 100


class Response(http.client.HTTPResponse):
    """Reads its own head. The standard one uses a parser of e-mail, which takes a third of all that a call costs."""

    def begin(self) -> None:
        while True:
            if not (line := self._line()):
                raise http.client.RemoteDisconnected("Remote end closed connection without response")
            if not (start := _STATUS_LINE.match(line)):
                raise http.client.BadStatusLine(line.decode("latin-1"))
            self.status, self.fields = int(start[2]), self._fields()
            if self.status >= HTTPStatus.OK:  # Any other only says that the answer is coming.
                break
        length = self.fields.get(b"content-length", b"")
        if self.status in (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED):
            length = b"0"
        self.chunked, self.chunk_left = self.fields.get(b"transfer-encoding") == b"chunked", None
        self.length = int(length) if length.isdigit() and len(length) < 20 and not self.chunked else None
        ends_by_closing = self.length is None and not self.chunked
        self.will_close = ends_by_closing or start[1] == b"0" or b"close" in self.fields.get(b"connection", b"")

    def _fields(self) -> dict[bytes, bytes]:
        """In lower case."""
        fields: dict[bytes, bytes] = {}
        for _ in range(_MOST_HEADERS):
            if not (line := self._line().strip()):
                return fields
            name, _, value = line.lower().partition(b":")
            fields[name] = value.lstrip()
        raise http.client.HTTPException(f"got more than {_MOST_HEADERS} headers")

    def _line(self) -> bytes:
        if len(line := self.fp.readline(_LONGEST_LINE + 1)) > _LONGEST_LINE:
            raise http.client.LineTooLong("header line")
        return line


class Connection(http.client.HTTPConnection):
    response_class = Response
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

    def getresponse(self) -> Response:
        return cast(Response, super().getresponse())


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
