"""Decodes a JSON List one item at a time, several times as fast as `documents` and in a fraction of the memory.

It explains nothing. Whatever it cannot vouch for is left to `documents`, which finds the words.
"""

import re
from typing import Any, Literal

import msgspec

from scheduler_core.manifests import wire
from scheduler_core.manifests.documents import MAX_BYTES, Document

# Looking for a repeated key takes longer than reading a pod, and nobody edits the pods of so large a dump by hand.
TRUSTED_FROM = 16 * 2**20


class _Item(wire.Pod, frozen=True, kw_only=True):
    api_version: Literal["v1"]
    kind: Literal["Pod"]


class _List(msgspec.Struct):
    items: list[msgspec.Raw]


_item = msgspec.json.Decoder(_Item, strict=False, float_hook=str).decode
_list = msgspec.json.Decoder(_List).decode
_decode = msgspec.json.Decoder(float_hook=str).decode
_encode = msgspec.json.Encoder().encode
_ESCAPED_COLON = re.compile(rb"\\u003[aA]")
_BETWEEN_ITEMS = re.compile(rb"\s*,?\s*")
_UNFIT = (msgspec.DecodeError, KeyError, RecursionError, UnicodeError)


class NeedsCare(Exception):
    pass


def json_list(data: bytes | str) -> tuple[Document, list[msgspec.Raw]]:
    """The List without its items, and the JSON of each. `decoded` may still raise `NeedsCare` for those."""
    try:
        raw = data.encode() if isinstance(data, str) else data
        if len(raw) > MAX_BYTES:
            raise NeedsCare
        items = _list(raw).items
        content = decoded(_without(items, raw))
        if content["items"] or not (isinstance(kind := content["kind"], str) and kind.endswith("List")):
            raise NeedsCare
    except _UNFIT:
        raise NeedsCare from None
    return (raw.count(b"\n", 0, raw.index(b"{")) + 1, content), items


def _without(items: list[msgspec.Raw], raw: bytes) -> bytes:
    """Steps from item to item, since parsing all again only to find their end would take ten times as long."""
    start = end = raw.index(items[0]) if items else 0
    for item in items:
        if not (raw.startswith(item, end) and (gap := _BETWEEN_ITEMS.match(raw, end + len(item)))):
            raise NeedsCare
        end = gap.end()
    return raw[:start] + raw[end:]


def dumped_pod(raw: msgspec.Raw) -> wire.Pod | None:
    """If an API server printed this item and it is a pod. The fields that are not read are skipped, and never built."""
    try:
        item = _item(raw)
    except _UNFIT:
        return None
    return item if item.metadata.uid else None


def decoded(raw: bytes) -> Any:
    """msgspec lets a repeated key win silently. The loser takes a colon with it, so counting those finds it."""
    try:
        content = _decode(raw)
        if _encode(content).count(b":") != raw.count(b":") or _ESCAPED_COLON.search(raw):
            raise NeedsCare
    except _UNFIT:
        raise NeedsCare from None
    return content
