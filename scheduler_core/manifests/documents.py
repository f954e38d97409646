"""Turns YAML or JSON into plain dicts and lists.

YAML scalars stay text, and the field that reads one decides what it is. So the label `version: 1.10` keeps its zero,
a node called `no` keeps its name, and no quantity passes through a float.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from scheduler_core.manifests.problems import ManifestError, quote

MAX_BYTES = 1024 * 2**20
MAX_YAML_BYTES = 128 * 2**20
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 2_000_000
ALIASED_FOR_EACH_WRITTEN = 10  # On top of that, so that every pod of a large file may share its spec.
_CHARACTERS_IN_A_VALUE = 64  # A long text counts as several, since each copy of it is stored.

TOO_LARGE = f"the input is larger than the size limit of {MAX_BYTES // 2**20} MiB."
TOO_DEEP = f"the nesting is deeper than the limit of {MAX_DEPTH} levels."
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_SPACE = re.compile(r"\s*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_FLOW_YAML_WITHIN = 2**20
_SLIPS = {
    r"^[ -]*\t": "it is indented with a tab. Use spaces",
    r"(^ *|:)\xa0": "there is a no-break space, as in text copied from a web page. Use plain spaces",
    r"^```": "``` is Markdown. Remove the fence around the manifest",
    r"^\s*(//|/\*)": "only # starts a comment",
}

# The line that it starts on, and its content.
Document = tuple[int, Any]


def documents(data: bytes | str) -> list[Document]:
    """Errors give a line number but never the line, which may hold a secret."""
    if len(data) > MAX_BYTES:
        raise ManifestError(TOO_LARGE)
    try:
        raw = data.encode() if isinstance(data, str) else data
        text = raw.decode(json.detect_encoding(raw))
        return _json_or_flow_yaml(text) if _JSON_START.match(text) else _yaml(text)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ManifestError(f"line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except UnicodeEncodeError:
        raise ManifestError("the input holds half of a Unicode surrogate pair.") from None


def _json_or_flow_yaml(text: str) -> list[Document]:
    try:
        return list(_json(text))
    except RecursionError:
        raise ManifestError(TOO_DEEP) from None
    except json.JSONDecodeError as error:
        refusal = ManifestError(f"line {error.lineno}, column {error.colno}: invalid JSON: {error.msg}.")
        if error.pos > _FLOW_YAML_WITHIN:
            raise refusal from None
    # JSON with comments, trailing commas or `---` between its objects is still YAML.
    try:
        return _yaml(text)
    except ManifestError:
        raise refusal from None


def _json(text: str) -> Iterator[Document]:
    """One value or, as `jq` prints them, several."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_float=str, parse_int=str, parse_constant=str)
    line, end = 1, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line += text.count("\n", end, start)
        content, end = decoder.raw_decode(text, start)
        if _SURROGATE.search(text, start, end):
            json.dumps(content, ensure_ascii=False).encode()  # Half a pair could be neither stored nor shown.
        yield line, content
        line += text.count("\n", start, end)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        unseen = dict.fromkeys(mapping, True)
        repeated = next(key for key, _ in pairs if not unseen.pop(key, False))
        raise ManifestError(f"the key {quote(repeated)} appears twice in one object.")
    return mapping


def _yaml(text: str) -> list[Document]:
    if len(text) > MAX_YAML_BYTES:
        raise ManifestError(f"the input is larger than YAML's size limit of {MAX_YAML_BYTES // 2**20} MiB. Use JSON.")
    builder = _Builder()
    try:
        for event in yaml.parse(text, Loader=yaml.CSafeLoader):
            builder.take(event)
    except yaml.MarkedYAMLError as error:
        raise ManifestError(_syntax_message(text, error)) from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise ManifestError(f"line {line}: invalid YAML: {error.reason}.") from None
    return builder.documents


def _syntax_message(text: str, error: yaml.MarkedYAMLError) -> str:
    line, column = (error.problem_mark.line, error.problem_mark.column) if error.problem_mark else (0, 0)
    # The parser often trips a line or two after the mistake.
    nearby = "\n".join(text.split("\n", line + 1)[max(line - 2, 0) : line + 1])
    if slips := [cause for pattern, cause in _SLIPS.items() if re.search(pattern, nearby, re.MULTILINE)]:
        cause = slips[0]
    elif error.context_mark and error.context_mark.line != line:
        cause = f"{error.problem}, {error.context} that starts on line {error.context_mark.line + 1}"
    else:
        cause = str(error.problem)
    return f"line {line + 1}, column {column + 1}: invalid YAML: {cause}."


@dataclass(slots=True)
class _Collection:
    content: Any
    anchor: str | None
    values_before: int
    key: str | None = None
    merged: list[dict[str, Any]] = field(default_factory=list)


class _Builder:
    """Builds documents from the parser's events.

    PyYAML's own composer recurses without limit, lets a repeated key win silently, and counts no aliases.
    """

    def __init__(self) -> None:
        self.documents: list[Document] = []
        self._open: list[_Collection] = []
        self._anchors: dict[str | None, tuple[Any, int]] = {}
        self._values = self._aliased_values = self._first_line = 0

    def take(self, event: Any) -> None:
        kind = type(event)
        if not self._open:
            self._first_line = event.start_mark.line + 1
        if kind is yaml.ScalarEvent:
            size = 1 + len(event.value) // _CHARACTERS_IN_A_VALUE
            self._values += size
            value = None if event.implicit[0] and event.value in _NULLS else event.value
            self._add(event, value, event.anchor, size)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(self._open) == MAX_DEPTH:
                raise _error(event, TOO_DEEP)
            self._open.append(_Collection({} if kind is yaml.MappingStartEvent else [], event.anchor, self._values))
            self._values += 1
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            done = self._open.pop()
            if done.merged:
                done.content = dict(item for part in (*reversed(done.merged), done.content) for item in part.items())
            self._add(event, done.content, done.anchor, self._values - done.values_before)
        elif kind is yaml.AliasEvent:
            self._alias(event)

    def _alias(self, event: yaml.AliasEvent) -> None:
        if event.anchor not in self._anchors:
            raise _error(event, "this alias has no finished anchor before it. If the * is text, put it in quotes.")
        value, size = self._anchors[event.anchor]
        self._values += size
        self._aliased_values += size
        limit = MAX_ALIASED_VALUES + ALIASED_FOR_EACH_WRITTEN * (self._values - self._aliased_values)
        if self._aliased_values > limit:
            raise _error(event, f"aliases expand to more than this file's limit of {limit:,} values.")
        self._add(event, value, None, size)

    def _add(self, event: yaml.Event, value: Any, anchor: str | None, size: int) -> None:
        if anchor:
            self._anchors[anchor] = value, size
        if not self._open:
            self.documents.append((self._first_line, value))
            return
        parent = self._open[-1]
        if type(parent.content) is list:
            parent.content.append(value)
        elif parent.key is None:
            parent.key = _key(event, value, parent.content)
        elif parent.key == "<<":
            mappings = value if isinstance(value, list) else [value]
            if not all(isinstance(mapping, dict) for mapping in mappings):
                raise _error(event, "only mappings can be merged with <<.")
            parent.merged += mappings
            parent.key = None
        else:
            parent.content[parent.key] = value
            parent.key = None


def _key(event: yaml.Event, value: object, mapping: dict[str, Any]) -> str:
    if isinstance(value, dict | list):
        raise _error(event, "a key must be text. If this is a {{ template }}, render it first.")
    key = "null" if value is None else str(value)
    if key in mapping:
        advice = " Is a --- missing between two objects?" if key in ("apiVersion", "kind") else ""
        raise _error(event, f"the key {quote(key)} appears twice in one mapping.{advice}")
    return key


def _error(event: Any, cause: str) -> ManifestError:
    return ManifestError(f"line {event.start_mark.line + 1}: {cause}")
