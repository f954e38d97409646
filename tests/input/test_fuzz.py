"""Whatever they are given, the readers give a value or a message. For a longer run: FUZZ=20000."""

import copy
import json
import os
import random
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler_core.manifests import ManifestError, format_quantity, parse_duration, parse_quantity, parse_time, read
from scheduler_core.model.snapshot import Snapshot
from scheduler_core.scheduler import schedule
from tests.sandboxes import NOON

RUNS = int(os.environ.get("FUZZ", "200"))
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=RUNS)

EVERY_KIND = Path(__file__).with_name("every_kind.yaml").read_text()
PIECES = [*"0123456789.,+-eE :TZ_\n²٤µ", "Gi", "GiB", "m", "k", "ms", "h", "d", "9" * 30, "2026-01-31", "0001-01-01"]
texts = st.lists(st.sampled_from(PIECES), max_size=7).map("".join)
ODD_VALUES = [
    *(None, True, 0, -1, 1.5, 2**31 - 1, 2**63, 1e308, "", " ", "x", "-1", "0", "1e99", "7Ei", "100%", "²", "a/b/"),
    *("\x00", "\x1b[2J", "x" * 300, "9" * 5000, "root", "never", "Exists", "Gt", [], {}, [None], [[]], {"a": None}),
]
ODD_BYTES = [*(bytes([byte]) for byte in b"\0\t\n\r \"'#&*!|>%{}[],:-?\\\xff"), b"<<: ", b"---\n", b"\\ud800", b"!!x "]


@seeded
@given(st.sampled_from(["cpu", "memory"]), texts)
def test_a_quantity_is_refused_or_reads_back(resource, text):
    try:
        amount = parse_quantity(resource, text)
    except ValueError as error:
        message = str(error)
    else:
        assert 0 <= amount == parse_quantity(resource, format_quantity(resource, amount)) < 2**63
        return
    assert message.startswith(("'", '"'))


@seeded
@given(st.sampled_from([parse_duration, parse_time]), texts)
def test_a_duration_or_a_time_is_refused_or_in_range(parse, text):
    try:
        seconds = parse(text)
    except ValueError as error:
        message = str(error)
    else:
        assert 0 <= seconds < 2**36
        return
    assert message.startswith(("'", '"'))


def places(content):
    for key in list(content) if isinstance(content, dict) else range(len(content)):
        yield content, key
        if isinstance(content[key], dict | list):
            yield from places(content[key])


def with_odd_values(chance, objects):
    objects = copy.deepcopy(objects)
    found = list(places(objects))
    for container, key in chance.sample(found, chance.randint(1, 2)):
        container[key] = copy.deepcopy(
            chance.choice([*ODD_VALUES, *(held[at] for held, at in chance.sample(found, 9))])
        )
    return json.dumps({"kind": "List", "items": objects}).encode()


def with_odd_bytes(chance, _):
    data = EVERY_KIND.encode()
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data))
        data = data[:at] + chance.choice(ODD_BYTES) + data[at + chance.choice([0, 1, 20]) :]
    return data


@pytest.mark.parametrize("damage", [with_odd_values, with_odd_bytes])
def test_a_damaged_manifest_is_refused_in_one_line_or_can_be_scheduled(damage):
    objects, accepted = list(yaml.safe_load_all(EVERY_KIND)), 0
    assert read(EVERY_KIND, "in").warnings == []
    for seed in range(RUNS):
        try:
            loaded = read(damage(random.Random(seed), objects), "in")
        except ManifestError as error:
            message = str(error)
        else:
            schedule(Snapshot(loaded.objects), NOON)
            accepted += 1
            continue
        assert (message[:4], message.isprintable(), len(message) < 1000) == ("in: ", True, True), (seed, message)
    assert RUNS / 20 < accepted < RUNS
