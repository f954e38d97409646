"""All that a cycle rests on, as one JSON file from which the same plan can be made again. Users keep these files."""

import json
import re
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from scheduler_core.model.objects import AnyObject
from scheduler_core.model.settings import SchedulerSettings

_START = re.compile(r'\s*\{\s*"kind"\s*:\s*"ApportionSnapshot"')


class Recording(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind", tag="ApportionSnapshot"):
    version: Literal[1]
    now: int
    policy: SchedulerSettings
    objects: list[AnyObject]


def encode_recording(objects: Iterable[AnyObject | msgspec.Raw], now: int, policy: SchedulerSettings) -> bytes:
    listed: list[Any] = list(objects)
    return msgspec.json.encode(Recording(version=1, now=now, policy=policy, objects=listed))


def is_recording(data: bytes) -> bool:
    return bool(_START.match(data[:400].decode(json.detect_encoding(data), "ignore")))


def read_recording(data: bytes) -> Recording:
    """Raises ValueError."""
    try:
        return msgspec.json.decode(data.decode(json.detect_encoding(data)), type=Recording)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
