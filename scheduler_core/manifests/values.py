"""Quantities, durations, times, flags and names. Each parser raises a ValueError whose message is fit to show."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache

from scheduler_core.manifests.problems import not_one_of, quote
from scheduler_core.model.amounts import CPU, DEVICE_CLASS, MEMORY, MILLI, is_bytes, is_device, resource_label

MAX_AMOUNT = 2**63 - 1
MAX_INT32 = 2**31 - 1
MAX_WEIGHT = 65_535
MAX_DURATION = 36_500 * 86_400
_MAX_EXPONENT = 99
_MAX_LENGTH = 64

_BINARY = {f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTPE", 1)}
_DECIMAL = {prefix: 1000**power for power, prefix in enumerate("kMGTPE", 1)}
_SUFFIXES: dict[str, Fraction | int] = {
    **{prefix: Fraction(1, 1000**power) for power, prefix in enumerate("mun", 1)},
    **_BINARY,
    **_DECIMAL,
    "": 1,
}
# The pages write sizes this way, and unlike `GB` it can mean only one thing.
_SPOKEN_BYTES = {"B": 1} | {f"{suffix}B": factor for suffix, factor in _BINARY.items()}
_NUMBER = r"[0-9]+(?:\.[0-9]*)?|\.[0-9]+"
_QUANTITY = re.compile(rf"([+-]?(?:{_NUMBER}))(?:[eE]([+-]?[0-9]+)|\s*([A-Za-z]*))")
_SMALL = re.compile(r"\+?([0-9]{0,6}(?:\.[0-9]*)?)\s*(m|[MG]i?|)")
_SPOKEN = re.compile(rf"([1-9][0-9]{{0,2}}(?:,[0-9]{{3}})+(?:\.[0-9]+)?|{_NUMBER})\s*(\S.*)")

_SECONDS: dict[str, Fraction | int] = {
    "d": 86_400,
    "h": 3600,
    "ms": Fraction(1, 10**3),  # Before "m", which would match its first letter.
    "m": 60,
    "s": 1,
    "us": Fraction(1, 10**6),
    "µs": Fraction(1, 10**6),
    "ns": Fraction(1, 10**9),
}
_DURATION_PART = re.compile(rf"({_NUMBER})\s*({'|'.join(_SECONDS)})\s*")

_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "off", "0"), False
)

_LABEL = r"[a-z0-9][-a-z0-9]*+(?<!-)"
_DNS_LABEL = re.compile(_LABEL)
_DNS_NAME = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_RESOURCE_NAME = re.compile(rf"(?:[a-z0-9][-a-z0-9.]{{0,252}}/)?{_LABEL_VALUE.pattern}")
_DEVICE_CLASS = re.compile(rf"{DEVICE_CLASS}[a-z0-9][-a-z0-9.]{{0,252}}")  # Its name may be longer than a label's.
_MISSPELT_RESOURCES = {
    **dict.fromkeys((CPU, "cpus", "core", "cores", "vcpu", "cup"), CPU),
    **dict.fromkeys((MEMORY, "mem", "ram", "memroy", "memeory", "memmory"), MEMORY),
    **dict.fromkeys(("nvidia.com/gpu", "nvidia.com/gpus", "nvidia/gpu", "gpu", "gpus"), "nvidia.com/gpu"),
}


def parse_quantity(resource: str, value: object) -> int:
    """Bytes, or thousandths of any other unit, rounded up as Kubernetes does."""
    return from_thousandths(resource, parse_thousandths(resource, value))


def as_quantity(resource: str, typed: object) -> object:
    """Turns an amount as the pages write it, such as `1,024 GPUs`, into a quantity. Anything else stays as it is."""
    match = _SPOKEN.fullmatch(typed.strip()) if isinstance(typed, str) and len(typed) <= 400 else None
    if not match:
        return typed
    number, unit = match[1].replace(",", ""), match[2].removesuffix(f" of {resource}")
    if is_bytes(resource):
        return f"{number} {unit}" if unit in _SPOKEN_BYTES else typed
    names = {resource, resource_label(resource), resource.rpartition("/")[2], *(["core"] if resource == CPU else [])}
    names.update(["device"] if is_device(resource) else ())
    return number if unit.lower() in {f"{name.lower()}{end}" for name in names for end in ("", "s")} else typed


def from_thousandths(resource: str, thousandths: int) -> int:
    return -(-thousandths // MILLI) if is_bytes(resource) else thousandths


def parse_thousandths(resource: str, value: object) -> int:
    """The precision at which Kubernetes stores and adds up every resource, bytes included."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"{quote(value)} is not a quantity. {_example(resource)}")
    # A float prints as the shortest text that reads back as it, so 0.1 is exactly a tenth.
    return _thousandths(resource, str(value).strip())


@lru_cache(maxsize=4096)
def _thousandths(resource: str, text: str) -> int:
    match = _QUANTITY.fullmatch(text) if len(text) <= _MAX_LENGTH else None
    if not match:
        advice = "Use a point for decimals, and no separator for thousands." if "," in text else _example(resource)
        raise ValueError(f"{quote(text)} is not a quantity. {advice}")
    number, exponent, suffix = match[1], int(match[2] or 0), match[3] or ""
    factor = _SUFFIXES.get(suffix) or (_SPOKEN_BYTES.get(suffix) if is_bytes(resource) else None)
    if factor is None:
        raise ValueError(f"{quote(text)} has an unknown unit. {_unit_advice(resource, number, suffix)}")
    if abs(exponent) > _MAX_EXPONENT:
        raise ValueError(f"{quote(text)} is out of range.")
    exact = Fraction(number) * factor * Fraction(10) ** exponent
    if exact < 0:
        raise ValueError(f"{quote(text)} is negative.")
    thousandths = math.ceil(exact * MILLI)
    if from_thousandths(resource, thousandths) > MAX_AMOUNT:
        raise ValueError(f"{quote(text)} is too large.")
    return thousandths


def parse_exact(text: str) -> Fraction:
    """A quantity of no particular resource, which may be negative."""
    match = _QUANTITY.fullmatch(text) if len(text) <= _MAX_LENGTH and " " not in text else None
    if not match or (match[3] or "") not in _SUFFIXES or abs(int(match[2] or 0)) > _MAX_EXPONENT:
        raise ValueError(f"{quote(text)} is not a quantity. Write it like 8, 500m or 40Gi.")
    return Fraction(match[1]) * _SUFFIXES[match[3] or ""] * Fraction(10) ** int(match[2] or 0)


def _example(resource: str) -> str:
    return "Write it like 512Mi or 64Gi." if is_bytes(resource) else "Write it like 4, 0.5 or 500m."


def _unit_advice(resource: str, number: str, suffix: str) -> str:
    prefix = suffix[0].upper()
    if not is_bytes(resource) or not re.fullmatch("[KMGTPE]I?B?", suffix.upper()):
        return _example(resource)
    if "i" in suffix.lower():
        return f"Write {number}{prefix}i."
    return f"Write {number}{prefix}i (powers of 1024) or {number}{prefix.replace('K', 'k')} (powers of 1000)."


def unit_slip(resource: str, value: object) -> str | None:
    """Says so if a valid quantity is almost surely not the one that was meant."""
    match = _SMALL.fullmatch(str(value).strip())
    if not match or not float(match[1]):
        return None
    number, unit = match.groups()
    if is_bytes(resource) and unit == "m":
        return f"{quote(value)} is in thousandths of a byte. Did you mean {number}Mi?"
    if is_bytes(resource) and not unit:
        meant = f"{number}Gi" if float(number) < 128 else f"{number}Mi or {number}Gi"
        return f"{quote(value)} has no unit, so it is in bytes. Did you mean {meant}?"
    if resource == CPU and unit not in ("", "m"):
        return f"{quote(value)} is millions of CPUs or more. Did you mean {number}m?"
    return None


def format_for_edit(resource: str, amount: int) -> str:
    """What to type for exactly this amount. A few bytes get their unit, or they would be taken for a slip."""
    text = format_quantity(resource, amount)
    return f"{text}B" if unit_slip(resource, text) else text


def format_quantity(resource: str, amount: int) -> str:
    """A short Kubernetes quantity that reads back as exactly this amount."""
    if not is_bytes(resource):
        return f"{amount}m" if amount % MILLI else str(amount // MILLI)
    exact = [f"{amount // size}{suffix}" for suffix, size in (_BINARY | _DECIMAL).items() if amount % size == 0]
    return min([*exact, str(amount)], key=len)


@lru_cache(maxsize=32_768)
def parse_duration(text: str) -> int:
    """Seconds, rounded up, from Go's durations with days added: `90s`, `1h30m`, `2d`."""
    text = text.strip()
    if text == "0":
        return 0
    if not text or len(text) > _MAX_LENGTH or _DURATION_PART.sub("", text):
        number = re.fullmatch("[0-9]{1,9}", text)
        advice = f"Add a unit, as in {text}s or {text}m." if number else "Write it like 90s, 5m, 1h30m or 2d."
        raise ValueError(f"{quote(text)} is not a duration. {advice}")
    seconds = math.ceil(sum(Fraction(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text)))
    if seconds > MAX_DURATION:
        raise ValueError(f"{quote(text)} is longer than 100 years.")
    return seconds


def format_duration(seconds: int) -> str:
    """A duration that reads back as exactly this many seconds. Up to two days, it counts in hours."""
    days = seconds // 86_400 if seconds > 2 * 86_400 else 0
    parts = ((days, "d"), (seconds // 3600 - 24 * days, "h"), (seconds // 60 % 60, "m"), (seconds % 60, "s"))
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"


def parse_time(text: str) -> int:
    """Seconds since 1970. A time with no zone is in UTC."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise ValueError(f"{quote(text)} is not a time. Write it like 2026-01-31T09:00:00Z.") from None
    seconds = math.floor((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())
    if seconds < 0 or moment.year >= 3000:
        raise ValueError(f"{quote(text)} is not between the years 1970 and 3000.")
    return seconds


def parse_flag(value: object) -> bool:
    flag = _FLAGS.get(str(value).strip().lower())
    if flag is None:
        raise ValueError(f"{quote(value)} is neither true nor false.")
    return flag


def parse_choice(choices: Sequence[str], text: str) -> str:
    if (word := text.strip().lower()) not in choices:
        raise ValueError(not_one_of(text, choices))
    return word


def parse_count(value: object, most: int = MAX_INT32) -> int:
    match = re.fullmatch(r"([+-]?[0-9]{1,20})(?:\.0*)?", str(value).strip())
    if not match or not 0 <= int(match[1]) <= most:
        raise ValueError(f"{quote(value)} is not a whole number from 0 to {most}.")
    return int(match[1])


def parse_name(text: str) -> str:
    """The name of most kinds of object."""
    return _name(text, _DNS_NAME, 253, "lower-case letters, digits, '-' and '.'")


@lru_cache(maxsize=16_384)
def parse_common_name(text: str) -> str:
    """The name of a node, a group or anything else that many objects refer to. They then share one string."""
    return parse_name(text)


@lru_cache(maxsize=4096)
def parse_short_name(text: str) -> str:
    """The name of a namespace or a task."""
    return _name(text, _DNS_LABEL, 63, "lower-case letters, digits and '-'")


def _name(text: str, pattern: re.Pattern[str], longest: int, alphabet: str) -> str:
    if len(text) > longest:
        raise ValueError(f"{quote(text)} is longer than {longest} characters.")
    if pattern.fullmatch(text):
        return text
    repaired = re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")
    example = f", as in {quote(repaired)}" if repaired else ""
    raise ValueError(f"{quote(text)} is not a valid name. Use {alphabet}, with a letter or digit at each end{example}.")


@lru_cache(maxsize=4096)
def parse_resource_name(text: str) -> str:
    if not (_RESOURCE_NAME.fullmatch(text) or _DEVICE_CLASS.fullmatch(text)):
        raise ValueError(f"{quote(text)} is not a resource name, such as cpu, memory or nvidia.com/gpu.")
    return text


def parse_pool_name(text: str) -> str:
    """It is the value of a label."""
    if not _LABEL_VALUE.fullmatch(text):
        raise ValueError(f"{quote(text)} is not the name of a node pool: up to 63 letters, digits, '-', '_' and '.'.")
    return text


def parse_pool_order(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(parse_pool_name, text.replace(",", " ").split())))


def parse_label_key(text: str) -> str:
    if not _RESOURCE_NAME.fullmatch(text):
        raise ValueError(f"{quote(text)} is not the key of a label, such as example.com/pool.")
    return text


def parse_weight(value: object) -> int:
    return parse_count(value, most=MAX_WEIGHT)


def resource_slip(resource: str) -> str | None:
    """Says so if a valid resource name is almost surely not the one that was meant."""
    meant = _MISSPELT_RESOURCES.get(resource.lower(), resource)
    return None if meant == resource else f"{quote(resource)} is a resource of its own. Did you mean {quote(meant)}?"
