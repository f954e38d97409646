"""Decodes a JSON List one item at a time, several times as fast as `documents` and in a fraction of the memory.

It explains nothing. Whatever it cannot vouch for is left to `documents`, which finds the words.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from scheduler_core.manifests.documents import MAX_BYTES, Document

_sections = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode = msgspec.json.Decoder(float_hook=str).decode
_encode = msgspec.json.Encoder().encode
_ESCAPED_COLON = re.compile(rb"\\u003[aA]")
_TELLING = 200  # Bytes of the items, by which their place in the file is found.
_UNFIT = (msgspec.DecodeError, KeyError, RecursionError, UnicodeError)


class NeedsCare(Exception):
    pass


def json_list(data: bytes | str) -> tuple[Document, Iterator[bytes]]:
    """The List without its items, and the JSON of each. `decoded` may still raise `NeedsCare` for those."""
    try:
        raw = data.encode() if isinstance(data, str) else data
        if len(raw) > MAX_BYTES:
            raise NeedsCare
        listed = _sections(raw)["items"]
        items = _items(listed)
        start = raw.index(bytes(memoryview(listed)[:_TELLING]))
        if not raw.startswith(listed, start):
            raise NeedsCare
        content = decoded(raw[:start] + b"null" + raw[start + len(listed) :])
        if content["items"] is not None or not (isinstance(kind := content["kind"], str) and kind.endswith("List")):
            raise NeedsCare
    except _UNFIT:
        raise NeedsCare from None
    return (raw.count(b"\n", 0, raw.index(b"{")) + 1, content), map(bytes, items)


def decoded(raw: bytes) -> Any:
    """msgspec lets a repeated key win silently. The loser takes a colon with it, so counting those finds it."""
    try:
        content = _decode(raw)
        if _encode(content).count(b":") != raw.count(b":") or _ESCAPED_COLON.search(raw):
            raise NeedsCare
    except _UNFIT:
        raise NeedsCare from None
    return content
