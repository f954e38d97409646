"""Finds the table in a CSV: its separator, its header and its rows."""

import csv
import io
import json
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple, TypeVar

from scheduler_core.manifests.problems import ManifestError, quote
from scheduler_core.manifests.traces.columns import REQUIRED, Meaning, Vocabulary

MAX_TRACE_BYTES = 32 * 2**20
MAX_JOBS = 100_000
_HEADER_WITHIN = 20  # Rows. A spreadsheet may have a title above its table.
_SEPARATORS = ",;\t|"
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers")
_EXAMPLE = "A header is like submitted,queue,gpus,run_time."

Parsed = TypeVar("Parsed")


class Column(NamedTuple):
    title: str
    meaning: Meaning
    cells: list[str]


class Table:
    def __init__(self, data: bytes, source: str, vocabulary: Vocabulary) -> None:
        self.source = source
        text = self._text(data)
        self.separator, self._header_row, titles = _header(text, vocabulary)
        self.rows: list[int] = []  # The number of each job's row, as a spreadsheet shows it.
        self.columns: dict[str, Column] = {}
        self.ignored = [title for title in titles if title and not vocabulary.meaning(title)]
        places = self._find_columns(titles, vocabulary)
        number = self._header_row
        try:
            for number, cells in islice(_rows(text, self.separator), self._header_row, None):
                if not any(cells):
                    continue
                if any(cells[len(titles) :]):
                    advice = f"Put quotes around a cell that has {quote(self.separator)} in it."
                    raise self.refusal(number, None, f"it has more cells than the header. {advice}")
                if len(self.rows) == MAX_JOBS:
                    raise self.refusal(number, None, f"a trace may have {MAX_JOBS:,} jobs at most.")
                self.rows.append(number)
                for place, column in places:
                    column.cells.append(cells[place] if place < len(cells) else "")
        except csv.Error as error:
            raise self.refusal(number + 1, None, f"this is not valid CSV ({error}). Is a quote left open?") from None
        if not self.rows:
            raise ManifestError(f"{source}: there is no job below the header.")

    def read(self, field: str, parse: Callable[[str], Parsed]) -> list[Parsed]:
        """A value for each job. A column that is not there has empty cells."""
        if field not in self.columns:
            return [parse("")] * len(self.rows)
        column, known = self.columns[field], {}
        for number, cell in zip(self.rows, column.cells, strict=True):
            if not cell and field in REQUIRED:
                raise self.refusal(number, column.title, "it is empty.")
            if cell not in known:
                try:
                    known[cell] = parse(cell)
                except ValueError as error:
                    raise self.refusal(number, column.title, str(error)) from None
        return [known[cell] for cell in column.cells]

    def refusal(self, row: int, title: str | None, cause: str) -> ManifestError:
        return ManifestError(f"{self.source}: row {row}{f', column {quote(title)}' if title else ''}: {cause}")

    def _text(self, data: bytes) -> str:
        if self.source.lower().endswith(_WORKBOOKS):
            raise ManifestError(f"{self.source}: this is a workbook. Save its sheet as CSV.")
        if len(data) > MAX_TRACE_BYTES:
            raise ManifestError(f"{self.source}: a trace may be {MAX_TRACE_BYTES // 2**20} MiB at most.")
        try:
            return data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise self.refusal(line, None, "this is not UTF-8 text. Save the file as CSV UTF-8.") from None

    def _find_columns(self, titles: list[str], vocabulary: Vocabulary) -> list[tuple[int, Column]]:
        places = []
        for place, title in enumerate(titles):
            if meaning := vocabulary.meaning(title):
                if other := self.columns.get(meaning.field):
                    cause = f"it gives {meaning.field}, as {quote(other.title)} does. Remove or rename one of them."
                    raise self.refusal(self._header_row, title, cause)
                self.columns[meaning.field] = Column(title, meaning, [])
                places.append((place, self.columns[meaning.field]))
        missing = [field for field in REQUIRED if field not in self.columns]
        if not any(column.meaning.is_amount for column in self.columns.values()):
            missing.append("an amount (gpus, cpus, memory or another resource)")
        if not self.columns:
            raise ManifestError(f"{self.source}: there is no header in the first {_HEADER_WITHIN} rows. {_EXAMPLE}")
        if missing:
            unknown = f" These titles are not known: {', '.join(map(quote, self.ignored[:10]))}." * bool(self.ignored)
            cause = f"there is no column for {' or for '.join(missing)}.{unknown} {_EXAMPLE}"
            raise self.refusal(self._header_row, None, cause)
        return places


def is_trace(data: bytes, source: str) -> bool:
    """By the file's name or, for a pipe, by a first line that has a trace's titles and is no part of a manifest."""
    if source.lower().endswith((".csv", ".tsv", *_WORKBOOKS)):
        return True
    start = data[:1000].decode(json.detect_encoding(data), "replace").lstrip().partition("\n")[0]
    if start.startswith(("#", "{", "[", "-")) or ": " in start:
        return False
    vocabulary = Vocabulary()
    return _known(_header(start, vocabulary)[2], vocabulary) > 1


def _header(text: str, vocabulary: Vocabulary) -> tuple[str, int, list[str]]:
    """The separator and the row that give the most known titles, and that row's cells."""
    candidates: list[tuple[str, int, list[str]]] = [(",", 1, [])]
    for separator in _SEPARATORS:
        try:
            for number, cells in islice(_rows(text[: 2**16], separator), _HEADER_WITHIN):
                candidates.append((separator, number, cells))
        except csv.Error:
            continue  # With the right separator, the error comes up again among the rows.
    return max(candidates, key=lambda candidate: _known(candidate[2], vocabulary))


def _known(titles: list[str], vocabulary: Vocabulary) -> int:
    return len({meaning.field for meaning in map(vocabulary.meaning, titles) if meaning})


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    # Strict, or a quote that is left open would swallow the rows after it.
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    return enumerate(([cell.strip() for cell in row] for row in reader), 1)
