"""Calls to one API server, as plain JSON over kept-alive connections. The official client's models are too slow."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import urlencode, urlsplit

import msgspec
import urllib3

from clusters.backends.kubernetes import credentials

CONNECTIONS = 32
TIMEOUT = 15
PAGE = 2000
PERMIT_LASTS = 5  # Seconds, and less than either lease has left once it is renewed.
MERGE = "application/merge-patch+json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"
_TRIES = 3
_LONGEST_WAIT = 30

Json = dict[str, Any]


class Call(NamedTuple):
    method: str
    path: str
    body: object = None
    content_type: str = "application/json"


class Reply(NamedTuple):
    status: int  # 0 where no answer came, so the call may or may not have been carried out.
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def json(self) -> Json:
        content: Json = msgspec.json.decode(self.body)
        return content

    @property
    def throttled(self) -> bool:
        # A disruption budget refuses an eviction with this same status.
        return self.status == HTTPStatus.TOO_MANY_REQUESTS and b"DisruptionBudget" not in self.body

    @property
    def refused(self) -> bool:
        """Whether the call was certainly not carried out, and would not be if it were repeated at once."""
        return 400 <= self.status < 500 and not self.throttled

    @property
    def message(self) -> str:
        if self.status == HTTPStatus.UNAUTHORIZED:
            return "The API server does not accept the credentials."
        with suppress(msgspec.DecodeError, LookupError, TypeError):
            return f"{self.json['message'].rstrip('.')}."
        return self.body.decode() if not self.status else f"The API server answered with status {self.status}."


class ApiError(Exception):
    def __init__(self, reply: Reply) -> None:
        super().__init__(reply.message)
        self.status = reply.status


class _Session:
    """The connections that one reading of the credentials opens."""

    def __init__(self, kubeconfig: str, context: str) -> None:
        settings, tls = credentials.load(kubeconfig, context)
        self._settings, self._refreshing = settings, threading.Lock()
        self.server: str = settings.host
        options = {"maxsize": CONNECTIONS, "ssl_context": tls, "server_hostname": settings.tls_server_name}
        manager = urllib3.ProxyManager(settings.proxy, **options) if settings.proxy else urllib3.PoolManager(**options)
        self._pool, self._prefix = manager.connection_from_url(self.server), urlsplit(self.server).path

    def open(self, call: Call, timeout: float) -> urllib3.BaseHTTPResponse:
        headers = {"Accept": "application/json", "Content-Type": call.content_type, "User-Agent": "apportion"}
        with self._refreshing:
            if token := self._settings.get_api_key_with_prefix("BearerToken"):
                headers["Authorization"] = token.strip()
        body = None if call.body is None else msgspec.json.encode(call.body)
        return self._pool.urlopen(
            call.method, self._prefix + call.path, body, headers, retries=False, timeout=timeout, preload_content=False
        )


class Client:
    """Threads may share it. It reads its credentials again whenever they stop working, so they can be rotated."""

    def __init__(self, kubeconfig: str, context: str) -> None:
        self._source = kubeconfig, context
        self._session: _Session | None = None
        self._connecting = threading.Lock()

    def check(self) -> None:
        """Raises BadCredentials or ApiError unless the server accepts the credentials, whatever their rights."""
        self._connect(rejected=None)
        reply = self.send(Call("GET", "/version"))
        if not reply.ok and reply.status != HTTPStatus.FORBIDDEN:
            raise ApiError(reply)

    def send(self, call: Call, allowed: Callable[[], bool] = lambda: True) -> Reply:
        try:
            with self._answer(call, TIMEOUT, allowed) as response:
                return Reply(response.status, response.read())
        except _Failed as failure:
            return failure.reply

    def call(self, method: str, path: str, body: object = None) -> Json:
        reply = self.send(Call(method, path, body, MERGE if method == "PATCH" else "application/json"))
        if not reply.ok:
            raise ApiError(reply)
        return reply.json

    def send_all(self, calls: Sequence[Call], permit: Callable[[], bool]) -> list[Reply]:
        """Sends side by side, in order. `permit` is asked first and then every second; without it nothing more goes."""
        replies, waiting = [_NOT_SENT] * len(calls), iter(range(len(calls)))
        until = 0.0

        def renew() -> None:
            nonlocal until
            asked = time.monotonic()
            until = asked + PERMIT_LASTS if permit() else 0

        def work() -> None:
            for index in waiting:
                replies[index] = self.send(calls[index], lambda: time.monotonic() < until)

        if calls:
            renew()
            with ThreadPoolExecutor(CONNECTIONS) as pool:
                workers = [pool.submit(work) for _ in calls[:CONNECTIONS]]
                try:
                    while wait(workers, timeout=1).not_done:
                        renew()
                finally:
                    until = 0
            for worker in workers:
                worker.result()
        return replies

    def pages(self, path: str) -> Iterator[Json]:
        query: dict[str, object] = {"limit": PAGE}
        while True:
            page = self.call("GET", f"{path}?{urlencode(query)}")
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    def stream(self, path: str, silence: float) -> Iterator[list[bytes]]:
        """The lines of a watch, as many at a time as have arrived. The first batch is empty, and says it is open."""
        try:
            with self._answer(Call("GET", path), silence, lambda: True) as response:
                if response.status != HTTPStatus.OK:
                    raise ApiError(Reply(response.status, response.read()))
                yield []
                rest = b""
                for chunk in response.stream(None):
                    *lines, rest = (rest + chunk).split(b"\n")
                    yield lines
        except _Failed as failure:
            raise ApiError(failure.reply) from None

    @contextmanager
    def _answer(self, call: Call, timeout: float, allowed: Callable[[], bool]) -> Iterator[urllib3.BaseHTTPResponse]:
        session = None
        try:
            for tries_left in reversed(range(_TRIES)):
                if not allowed():
                    raise _Failed(_NOT_SENT)
                session = self._connect(rejected=session)
                response = session.open(call, timeout)
                wait_for = response.headers.get("Retry-After", "")
                if response.status == HTTPStatus.TOO_MANY_REQUESTS:
                    reply, session = Reply(response.status, response.read()), None
                    if reply.throttled:
                        time.sleep(min(int(wait_for) if wait_for.isdecimal() else 1, _LONGEST_WAIT))
                    if not (reply.throttled and tries_left):
                        raise _Failed(reply)
                elif response.status == HTTPStatus.UNAUTHORIZED and tries_left == _TRIES - 1:
                    response.drain_conn()
                else:
                    break
            try:
                yield response
            finally:
                response.close()
        except credentials.BadCredentials as error:
            raise _Failed(Reply(0, str(error).encode())) from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            if isinstance(error, urllib3.exceptions.SSLError):
                self._session = None  # The certificates may have been replaced.
            where = f" at {session.server}" if session else ""
            raise _Failed(Reply(0, f"The API server{where} cannot be reached: {_cause(error)}.".encode())) from None

    def _connect(self, rejected: _Session | None) -> _Session:
        with self._connecting:
            if self._session is None or self._session is rejected:
                self._session = _Session(*self._source)
            return self._session


class _Failed(Exception):
    def __init__(self, reply: Reply) -> None:
        self.reply = reply


_NOT_SENT = Reply(0, b"It was not sent, because this worker's lease was in doubt.")


def _cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return (getattr(error, "strerror", None) or str(error)).rstrip(".")
