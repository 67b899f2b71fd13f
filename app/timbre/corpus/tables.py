"""Parses delimited text and JSON Lines as spreadsheets and editors save them. Errors name the file and the line."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from bs4 import UnicodeDammit

from timbre.errors import InvalidCorpus

type ColumnAliases = Mapping[str, Sequence[str]]  # column name to its other normalized headings, by priority
type Row = tuple[int, Sequence[str]]  # a line number, and one cell per requested column

_DELIMITERS = "\t,;| "
_MAX_HEADER_LINE_NUMBER = 50
# Punctuation and parenthesized remarks, except a unit that changes the meaning of the values.
_IGNORED_HEADING_TEXT = re.compile(r"\((?!ms|milli|sample|frame).*\)|[\W_]")
_UNCLOSED_QUOTE_MESSAGE = "a quotation mark is not closed on this line. Close it, or remove the line break."


@dataclass(frozen=True)
class _Header:
    line_number: int
    delimiter: str
    headings: list[str]


def read_text(path: Path) -> str:
    """Decode UTF-8, UTF-16 with a byte order mark, or Windows-1252, and convert line endings to newlines."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InvalidCorpus(f"{path}: {error.strerror}.") from None
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup if data else ""
    if text is None or "\0" in text:
        raise InvalidCorpus(f"{path} is not a text file. Save it as CSV or tab-separated text in UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@dataclass(frozen=True, eq=False)
class TextFile:
    path: Path
    lines: list[str]

    @classmethod
    def from_path(cls, path: Path) -> TextFile:
        # Concatenated files have a byte order mark at the start of each part.
        return cls(path, read_text(path).replace("\n\ufeff", "\n").split("\n"))

    def build_error(self, line_number: int, message: str) -> InvalidCorpus:
        return InvalidCorpus(f"{self.path}, line {line_number}: {message}")

    def iterate_data_lines(self) -> Iterator[tuple[int, str]]:
        """Yield the number and stripped text of each line that is neither empty nor a comment."""
        for line_number, line in enumerate(self.lines, 1):
            if (text := line.strip()) and text[0] != "#":
                yield line_number, text

    def get_first_data_line(self) -> str:
        return next(self.iterate_data_lines(), (0, ""))[1]

    def parse_table(self, columns: ColumnAliases, required_columns: Sequence[str]) -> Iterator[Row] | None:
        """Return the rows of JSON Lines or of delimited text, or None if no header contains `required_columns[0]`."""
        first_line = self.get_first_data_line()
        if first_line.startswith(("{", "[{")) or first_line == "[":
            return self._parse_json_rows(columns, required_columns)
        header = self._find_header(columns, required_columns[0])
        if header is None:
            return None
        return self._parse_delimited_rows(
            header, self._resolve_columns(header.line_number, header.headings, columns, required_columns)
        )

    def _find_header(self, columns: ColumnAliases, key_column: str) -> _Header | None:
        """Select the line and delimiter that match the most columns: a title may match too, but fewer."""
        candidates = []
        for line_number, line in enumerate(self.lines[:_MAX_HEADER_LINE_NUMBER], 1):
            for delimiter in _DELIMITERS:
                headings = split_cells(line.lstrip("# "), delimiter)
                matches = _match_headings(headings, columns)
                match_count = sum(map(bool, matches.values()))
                if matches[key_column] and (delimiter != " " or match_count == len(headings)):
                    priority = match_count, -line_number, delimiter == "\t", delimiter
                    candidates.append((priority, _Header(line_number, delimiter, headings)))
        return max(candidates)[1] if candidates else None

    def _resolve_columns(
        self, line_number: int, headings: Sequence[str], columns: ColumnAliases, required_columns: Sequence[str]
    ) -> list[int | None]:
        """Return the index in `headings` of each of `columns`, or None for an absent optional column."""
        matches = _match_headings(headings, columns)
        for name, indices in matches.items():
            if not indices and name in required_columns:
                raise self.build_error(line_number, f"there is no '{name}' column among {', '.join(headings)[:200]}.")
            if len(indices) > 1:
                message = f"two columns are named '{headings[indices[0]]}'. Remove or rename one."
                raise self.build_error(line_number, message)
        return [indices[0] if indices else None for indices in matches.values()]

    def _parse_delimited_rows(self, header: _Header, column_indices: list[int | None]) -> Iterator[Row]:
        column_count = len(header.headings)
        cell_indices = [column_count if index is None else index for index in column_indices]  # a padding cell
        header_row = ["" if index is None else header.headings[index].strip() for index in column_indices]
        split_records = self._split_unquoted_records if self._is_unquoted(header) else self._split_quoted_records
        for line_number, cells in split_records(header, cell_indices):
            if not cells or cells[0].startswith("# ") or (cells[0].startswith("#") and len(cells) < column_count):
                continue
            if len(cells) > column_count and "".join(cells[column_count:]).strip():
                message = (
                    f"{len(cells)} cells for {column_count} columns. Quote cells that contain {header.delimiter!r}."
                )
                raise self.build_error(line_number, message)
            cells += [""] * (column_count + 1 - len(cells))
            row = [cells[index].strip() for index in cell_indices]
            if any(row) and row != header_row:  # concatenated files repeat their header
                yield line_number, row

    def _is_unquoted(self, header: _Header) -> bool:
        """Whether each line is one complete record, so that a quotation mark in a transcript is literal text."""
        delimiter_count = len(header.headings) - 1
        return header.delimiter in "\t|" and all(
            line.count(header.delimiter) == delimiter_count
            for line in islice(self.lines, header.line_number, None)
            if line.strip() and line[0] != "#"
        )

    def _split_unquoted_records(self, header: _Header, cell_indices: list[int]) -> Iterator[tuple[int, list[str]]]:
        for line_number, line in islice(enumerate(self.lines, 1), header.line_number, None):
            cells = line.lstrip(" ").split(header.delimiter)
            if '"' in line:
                for index, cell in enumerate(map(str.strip, cells)):
                    if match := re.fullmatch(r'"((?:[^"]|"")*)"', cell):
                        cells[index] = match[1].replace('""', '"')
                    elif index in cell_indices and cell.startswith('"') and cell.count('"') % 2:
                        raise self.build_error(line_number, _UNCLOSED_QUOTE_MESSAGE)
            yield line_number, cells

    def _split_quoted_records(self, header: _Header, cell_indices: list[int]) -> Iterator[tuple[int, list[str]]]:
        lines = (line + "\n" for line in islice(self.lines, header.line_number, None))
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
        line_number = header.line_number + 1
        try:
            for cells in reader:
                next_line_number = header.line_number + reader.line_num + 1
                # Only an ignored column may span lines, and not if it contains a whole record.
                if (next_line_number > line_number + 1 or next_line_number > len(self.lines)) and any(
                    "\n" in cell and (index in cell_indices or cell.count(header.delimiter) >= len(header.headings) - 1)
                    for index, cell in enumerate(cells)
                ):
                    raise self.build_error(line_number, _UNCLOSED_QUOTE_MESSAGE)
                yield line_number, cells
                line_number = next_line_number
        except csv.Error as error:
            raise self.build_error(line_number, f"{error}. Check for an unclosed quotation mark.") from None

    def _parse_json_rows(self, columns: ColumnAliases, required_columns: Sequence[str]) -> Iterator[Row]:
        indices_by_keys: dict[tuple[str, ...], list[int | None]] = {}
        for line_number, line in self.iterate_data_lines():
            try:
                record = json.loads(line)
            except ValueError, RecursionError:
                record = None
            if not isinstance(record, dict):
                raise self.build_error(line_number, "each line must be one complete JSON object (JSON Lines).")
            keys, values = tuple(record), list(record.values())
            if keys not in indices_by_keys:
                indices_by_keys[keys] = self._resolve_columns(line_number, keys, columns, required_columns)
            row = []
            for name, index in zip(columns, indices_by_keys[keys], strict=True):
                value = None if index is None else values[index]
                if isinstance(value, list | dict) or (isinstance(value, str) and "\0" in value):
                    raise self.build_error(line_number, f"'{name}' must be a number or a string without NUL.")
                row.append("" if value is None else str(value).strip())
            yield line_number, row


def split_cells(line: str, delimiter: str) -> list[str]:
    """Split one line with CSV quoting. Only its first 10,000 characters are read."""
    return next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])


def _match_headings(headings: Sequence[str], columns: ColumnAliases) -> dict[str, list[int]]:
    """Map each column to the indices of the headings that equal its name, or else its first matching alias."""
    normalized_headings = [_IGNORED_HEADING_TEXT.sub("", heading.casefold()) for heading in headings]
    matches = {}
    for name, aliases in columns.items():
        match = next((alias for alias in (name, *aliases) if alias in normalized_headings), None)
        matches[name] = [index for index, heading in enumerate(normalized_headings) if heading == match]
    return matches
