"""Calls to one API server, as plain JSON over kept-alive connections. The official client's models are too slow."""

import http.client
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import urlencode

import msgspec

from clusters.backends.kubernetes.client.connection import Connection, Pool, has_input
from clusters.backends.kubernetes.client.kubeconfig import BadCredentials

IN_FLIGHT = 32
TIMEOUT = 15
PAGE = 2000
PERMIT_LASTS = 1  # Seconds between checks of the leases during a batch: far less than their terms.
GATHER_FOR = 0.1
MERGE = "application/merge-patch+json"
STRATEGIC_MERGE = "application/strategic-merge-patch+json"
_TRIES = 3
_LONGEST_WAIT = 30
_FAILURES = (OSError, http.client.HTTPException, BadCredentials)

Json = dict[str, Any]


class Call(NamedTuple):
    method: str
    path: str
    body: object = None
    content_type: str = "application/json"


class Reply(NamedTuple):
    status: int  # 0 where no answer came, so the call may or may not have been carried out.
    body: bytes
    retry_after: int = 1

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
            failing = f"The API server answered with status {self.status}: " if self.status >= 500 else ""
            return f"{failing}{self.json['message'].rstrip('.')}."
        return self.body.decode() if not self.status else f"The API server answered with status {self.status}."


class ApiError(Exception):
    def __init__(self, reply: Reply) -> None:
        super().__init__(reply.message)
        self.status, self.retry_after = reply.status, reply.retry_after if reply.throttled else 0


_NOT_SENT = Reply(0, b"It was not sent, because this worker's lease was in doubt.")


class Client:
    """Threads may share it. It reads its credentials again whenever they stop working, so they can be rotated."""

    def __init__(self, kubeconfig: str, context: str) -> None:
        self._source = kubeconfig, context
        self._pool: Pool | None = None
        self._connecting = threading.Lock()

    def check(self) -> None:
        """Raises BadCredentials or ApiError unless the server accepts the credentials, whatever their rights."""
        self._connect()
        (reply,) = self.send_all([Call("GET", "/version")])
        if reply.status == HTTPStatus.FORBIDDEN and b"cannot impersonate" in reply.body:
            raise BadCredentials(f"Cannot use `as` of {self._source[0]}: {reply.message}")
        if not reply.ok and reply.status != HTTPStatus.FORBIDDEN:
            raise ApiError(reply)

    def call(self, method: str, path: str, body: object = None) -> Json:
        (reply,) = self.send_all([Call(method, path, body, MERGE if method == "PATCH" else "application/json")])
        if not reply.ok:
            raise ApiError(reply)
        return reply.json

    def send_all(self, calls: Sequence[Call], permit: Callable[[], bool] = lambda: True) -> list[Reply]:
        """Sends in order, with many in flight. `permit` is asked every second, and without it nothing more goes.

        One thread takes the connections in turn, since a thread for each costs several times the processor time.
        """
        replies, waiting = [_NOT_SENT] * len(calls), deque((index, 1) for index in range(len(calls)))
        flying: deque[tuple[int, int, Pool, Connection]] = deque()
        permitted_until = not_before = 0.0
        try:
            while waiting or flying:
                if flying and (len(flying) == IN_FLIGHT or not waiting or time.monotonic() < not_before):
                    index, tries, pool, connection = flying[0]
                    replies[index] = reply = self._receive(pool, connection)
                    flying.popleft()
                    if tries < _TRIES and (reply.throttled or (reply.status == HTTPStatus.UNAUTHORIZED and tries == 1)):
                        waiting.appendleft((index, tries + 1))
                        not_before = time.monotonic() + reply.retry_after * reply.throttled
                elif (now := time.monotonic()) < not_before:
                    time.sleep(not_before - now)
                elif now >= permitted_until and not permit():
                    waiting.clear()
                else:
                    permitted_until = permitted_until if now < permitted_until else time.monotonic() + PERMIT_LASTS
                    (index, tries), pool = waiting[0], self._connect()
                    method, path, body, content_type = calls[index]
                    encoded = None if body is None else msgspec.json.encode(body)
                    flying.append((index, tries, pool, pool.ask(method, path, encoded, content_type, TIMEOUT)))
                    waiting.popleft()
        except _FAILURES as error:
            # Fail the remaining calls at once, or each would wait out a timeout of its own.
            failure = self._explain(error)
            for index in (*(entry[0] for entry in flying), *(entry[0] for entry in waiting)):
                replies[index] = failure
        finally:
            for *_, connection in flying:
                connection.close()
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
        """The lines of a watch, a few at a time. The first batch is empty, and says that the watch is open."""
        try:
            pool = self._connect()
            with closing(pool.ask("GET", path, None, "application/json", silence)) as connection:
                sock, response = connection.sock, connection.getresponse()
                if response.status != HTTPStatus.OK:
                    raise ApiError(self._read(pool, response))
                yield []
                rest, asked = b"", time.monotonic()
                while chunk := response.read1(2**20):
                    caught_up = time.monotonic() - asked > 0.001 and not has_input(sock)
                    *lines, rest = (rest + chunk).split(b"\n")
                    yield lines
                    if caught_up and not rest:
                        time.sleep(GATHER_FOR)  # In a burst, waking for each line costs more than reading it.
                    asked = time.monotonic()
        except _FAILURES as error:
            raise ApiError(self._explain(error)) from None

    def _connect(self) -> Pool:
        with self._connecting:
            self._pool = self._pool or Pool(*self._source)
            return self._pool

    def _receive(self, pool: Pool, connection: Connection) -> Reply:
        reply = self._read(pool, connection.getresponse())
        pool.give_back(connection)
        return reply

    def _read(self, pool: Pool, response: http.client.HTTPResponse) -> Reply:
        if response.status == HTTPStatus.UNAUTHORIZED and self._pool is pool:
            self._pool = None
        wait = response.getheader("Retry-After", "")
        return Reply(response.status, response.read(), min(int(wait), _LONGEST_WAIT) if wait.isdecimal() else 1)

    def _explain(self, error: Exception) -> Reply:
        if isinstance(error, BadCredentials):
            return Reply(0, str(error).encode())
        where = f" at {pool.server}" if (pool := self._pool) else ""
        if isinstance(error, ssl.SSLError):
            self._pool = None  # The certificates may have been replaced.
        cause = (getattr(error, "strerror", None) or str(error)).rstrip(".")
        return Reply(0, f"The API server{where} cannot be reached: {cause}.".encode())
