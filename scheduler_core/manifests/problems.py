"""What can be wrong with a manifest, and the words for it."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import NamedTuple

_LONGEST_QUOTE = 70


class ManifestError(ValueError):
    """Input that cannot be used. The message names the source, the object, the field and the cause."""


class FieldError(Exception):
    """Stops the reading of one object. The reader adds which one, and from where."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}" if field else cause)
        self.field = field
        self.cause = cause


class Note(NamedTuple):
    field: str
    cause: str
    refusal: bool


class Notes(list[Note]):
    def warn(self, field: str, cause: str) -> None:
        self.append(Note(field, cause, refusal=False))

    def refuse(self, field: str, cause: str) -> None:
        """An error in a new object, but a warning in one that a cluster already has: the caller must carry on."""
        self.append(Note(field, cause, refusal=True))


def quote(value: object) -> str:
    """A value for a message: short, printable, and never the inside of a section, which may hold a secret."""
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list"
    text = str(value)
    return repr(text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}...")


def closest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = get_close_matches(word[:300].lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to add to a message, or nothing."""
    match = closest(word, known)
    return f" Did you mean {quote(match)}?" if match else ""


def not_one_of(value: object, choices: Iterable[str]) -> str:
    return f"{quote(value)} is not one of {', '.join(choices)}.{did_you_mean(str(value), choices)}"
