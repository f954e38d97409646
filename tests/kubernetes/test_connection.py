"""Answers as a server, or a proxy in front of it, may word them."""

import http.client
import io
from types import SimpleNamespace

import pytest

from clusters.backends.kubernetes.client.connection import Response

ANSWERS = {
    "a length": b"HTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\n{}next",
    "no reason and no spaces": b"HTTP/1.1 200\r\ncontent-length:2\r\n\r\n{}next",
    "bare newlines": b"HTTP/1.1 200 OK\nContent-Length: 2\n\n{}next",
    "chunks": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\nContent-Length: 9\r\n\r\n2\r\n{}\r\n0\r\n\r\nnext",
    "no length": b"HTTP/1.1 200 OK\r\n\r\n{}",
    "a bad length": b"HTTP/1.1 200 OK\r\nContent-Length: -1\r\n\r\n{}",
    "the last on its connection": b"HTTP/1.1 429 Busy\r\nConnection: Close\r\nContent-Length: 0\r\n\r\n",
    "an old server": b"HTTP/1.0 502 Bad Gateway\r\nContent-Length: 2\r\n\r\nno",
    "no content": b"HTTP/1.1 204 No Content\r\n\r\nnext",
    "a word first": b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}",
    "nothing": b"",
    "no HTTP": b"SSH-2.0-OpenSSH\r\n",
    "half a body": b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{}",
    "a long header": b"HTTP/1.1 200 OK\r\nWarning: " + b"x" * 70_000 + b"\r\n\r\n",
    "many headers": b"HTTP/1.1 200 OK\r\n" + b"Warning: x\r\n" * 99 + b"\r\n{}",
    "too many headers": b"HTTP/1.1 200 OK\r\n" + b"Warning: x\r\n" * 100 + b"\r\n{}",
}


def outcome(kind, answer):
    response = kind(SimpleNamespace(makefile=lambda _: io.BytesIO(answer)))
    try:
        response.begin()
        return response.status, response.will_close, response.read()
    except http.client.HTTPException as error:
        return type(error), str(error)


@pytest.mark.parametrize("answer", ANSWERS.values(), ids=list(ANSWERS))
def test_an_answer_is_read_as_by_the_standard_library(answer):
    assert outcome(Response, answer) == outcome(http.client.HTTPResponse, answer)
