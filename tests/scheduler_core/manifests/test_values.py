import math
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scheduler_core.manifests import format_quantity, parse_duration, parse_quantity, parse_time

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
resources = st.sampled_from(["cpu", "memory", "nvidia.com/gpu", "hugepages-2Mi"])


@pytest.mark.parametrize(
    ("resource", "value", "amount"),
    [
        ("cpu", "4", 4000),
        ("cpu", 4, 4000),
        ("cpu", 0.1, 100),
        ("cpu", 2.007, 2007),  # 2.007 * 1000 is just above 2007 in floats.
        ("cpu", 1e-07, 1),
        ("cpu", ".5", 500),
        ("cpu", "+5.", 5000),
        ("cpu", "500m", 500),
        ("cpu", "1500u", 2),
        ("cpu", "1n", 1),
        ("cpu", "1k", 1_000_000),
        ("cpu", "-0", 0),
        ("memory", "64Gi", 2**36),
        ("memory", " 64 GiB\xa0", 2**36),
        ("memory", "1.5Ti", 3 * 2**39),
        ("memory", "0.1Gi", 107_374_183),
        ("memory", "107374182400m", 107_374_183),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E3", 1000),
        ("memory", "1E", 10**18),
        ("memory", "9007199254740993", 2**53 + 1),
        ("nvidia.com/gpu", 2, 2000),
    ],
)
def test_quantities_are_exact_and_round_up(resource, value, amount):
    assert parse_quantity(resource, value) == amount


@pytest.mark.parametrize(
    ("resource", "value", "words"),
    [
        ("memory", "8GB", "'8GB' has an unknown unit. Write 8Gi .* or 8G "),
        ("memory", "8gi", "Write 8Gi"),
        ("memory", "8K", "8Ki .* or 8k "),
        ("cpu", "4 GiB", "unknown unit"),
        ("cpu", "1,5", "'1,5' is not a quantity. Use a point"),
        ("cpu", "1 000", "not a quantity"),
        ("cpu", "\u0664", "not a quantity"),
        ("cpu", "", "not a quantity"),
        ("cpu", -1, "'-1' is negative"),
        ("cpu", "-1n", "negative"),
        ("cpu", math.nan, "not a quantity"),
        ("cpu", math.inf, "not a quantity"),
        ("cpu", True, "not a quantity"),
        ("cpu", None, "not a quantity"),
        ("cpu", {"secret": 1}, "a mapping is not a quantity"),
        ("cpu", "1e999999999", "out of range"),
        ("cpu", "1e-999999999", "out of range"),
        ("memory", "8Ei", "too large"),
        pytest.param("cpu", "9" * 10_000, r"^'9{70}\.\.\.' is not", id="long"),
    ],
)
def test_bad_quantities_say_why(resource, value, words):
    with pytest.raises(ValueError, match=words):
        parse_quantity(resource, value)


@seeded
@given(st.integers(0, 10**6), st.integers(0, 6), st.sampled_from(["n", "u", "m", "", "k", "M", "Ki", "Gi", "e-2"]))
def test_quantities_agree_with_decimal_arithmetic(digits, places, suffix):
    factors = {"n": "1e-9", "u": "1e-6", "m": "1e-3", "": 1, "k": 1000, "M": 10**6, "Ki": 2**10, "Gi": 2**30}
    number = Decimal(digits).scaleb(-places)
    exact = number * Decimal(factors.get(suffix, "0.01"))
    assert parse_quantity("memory", f"{number:f}{suffix}") == math.ceil(exact)
    assert parse_quantity("cpu", f"{number:f}{suffix}") == math.ceil(exact * 1000)


@seeded
@given(st.integers(0, 10**12))
def test_a_float_means_the_digits_that_were_written(thousandths):
    assert parse_quantity("cpu", thousandths / 1000) == thousandths


@seeded
@given(resources, st.integers(0, 2**23 - 1), st.sampled_from([1, 1000, 2**10, 10**9, 2**30, 2**40]))
def test_a_formatted_quantity_reads_back_exactly(resource, count, size):
    assert parse_quantity(resource, format_quantity(resource, count * size)) == count * size


def test_formatted_quantities_are_the_ones_people_write():
    assert [format_quantity("memory", n) for n in (0, 1023, 2**36, 3 * 2**29, 8 * 10**9)] == [
        "0",
        "1023",
        "64Gi",
        "1536Mi",
        "8G",
    ]
    assert [format_quantity("cpu", n) for n in (0, 250, 64_000)] == ["0", "250m", "64"]


@pytest.mark.parametrize(
    ("text", "seconds"),
    {"0": 0, "90s": 90, "5m": 300, "1h30m": 5400, " 1h 30m ": 5400, "2d": 172_800, "1.5h": 5400, "1ms": 1}.items(),
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "words"),
    {"90": "Add a unit", "": "not a", "-5m": "not a", "5M": "not a", "5min": "not a", "99999d": "100 years"}.items(),
)
def test_bad_durations_say_why(text, words):
    with pytest.raises(ValueError, match=words):
        parse_duration(text)


@pytest.mark.parametrize("text", ["1970-01-02T00:00:00Z", "1970-01-02 01:00:00.9+01:00", "1970-01-02"])
def test_times(text):
    assert parse_time(text) == 86_400
