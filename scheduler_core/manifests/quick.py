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
_UNFIT = (msgspec.DecodeError, KeyError, RecursionError, UnicodeError)


class NeedsCare(Exception):
    pass


def json_list(data: bytes | str) -> Document:
    """Its `items` are an iterator. That raises `NeedsCare` too, as late as after the last item."""
    try:
        raw = data.encode() if isinstance(data, str) else data
        if len(raw) > MAX_BYTES or _ESCAPED_COLON.search(raw):
            raise NeedsCare
        sections = _sections(raw)
        items = _items(sections["items"])
        content = {key: None if key == "items" else _decode(section) for key, section in sections.items()}
        if not (isinstance(kind := content["kind"], str) and kind.endswith("List")):
            raise NeedsCare
        colons = raw.count(b":") - _encode(content).count(b":")
    except _UNFIT:
        raise NeedsCare from None
    return raw.count(b"\n", 0, raw.index(b"{")) + 1, content | {"items": _decoded(items, colons)}


def _decoded(items: list[msgspec.Raw], colons: int) -> Iterator[Any]:
    """msgspec lets a repeated key win silently. The loser takes a colon with it, so counting those finds it."""
    try:
        for content in map(_decode, items):
            colons -= _encode(content).count(b":")
            yield content
    except _UNFIT:
        raise NeedsCare from None
    if colons:
        raise NeedsCare
