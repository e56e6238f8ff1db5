"""Read a CSV file as people and spreadsheets save it."""

import csv
import io
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from roadsift.datasets.labels import read_text
from roadsift.errors import UsageError

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 100


@dataclass(frozen=True)
class Table:
    columns: list[str]
    """In lower case, without those that have no name."""
    rows: list[tuple[int, dict[str, str]]]
    """The line of each row that is not empty, and its cell in every column."""

    def first_of(self, names: Iterable[str]) -> str:
        """The column that has the earliest of some names, or else an empty name."""
        return next((name for name in names if name in self.columns), "")


def read_table(file: Path, telltales: Collection[str], needed: Collection[str] = ()) -> Table:
    """The header is the line with a column named in `telltales`. It shows where the table starts and what divides it.

    If no line has one, the first is taken.
    """
    lines = io.StringIO(read_text(file)).readlines()
    above, separator = _find_header(lines[:_MOST_TITLE_LINES], telltales)
    # An unclosed quote swallows all that follows it, this last empty row included.
    reader = csv.reader([*lines[above:], "\n"], delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        names = [column_name(cell) for cell in next(reader)]
        columns = [name for name in names if name]
        if missing := [name for name in needed if name not in columns]:
            raise UsageError(f"{file}, line {above + 1}: the header lacks these columns: {', '.join(missing)}.")
        if twice := [name for place, name in enumerate(columns) if name in columns[:place]]:
            raise UsageError(f"{file}, line {above + 1}: two columns are named '{twice[0]}'.")
        line = above + reader.line_num + 1
        for cells in ([cell.strip() for cell in row] for row in reader):
            if cells and above + reader.line_num > len(lines):
                raise UsageError(f"{file}, line {line}: a cell never ends. Look for an unclosed quote.")
            if any(cells[len(names) :]) and set(columns) & set(telltales):
                raise UsageError(f"{file}, line {line}: more cells than columns. Quote a cell that has '{separator}'.")
            # Files that were joined repeat the header.
            if any(cells) and not all(column_name(cell) == name for cell, name in zip(cells, names, strict=False)):
                named = dict(zip(names, cells, strict=False))
                rows.append((line, {name: named.get(name, "") for name in columns}))
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"{file}, line {above + reader.line_num}: {error}. Look for an unclosed quote.") from error
    return Table(columns, rows)


def column_name(cell: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", cell).lower().split())


def _find_header(lines: list[str], telltales: Collection[str]) -> tuple[int, str]:
    """A title may have a telltale too, but seldom as many cells."""
    found, most = (0, _SEPARATORS[0]), 0
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            names = [name for cell in line.split(separator) if (name := column_name(cell).strip('" '))]
            if len(names) > most and any(name in telltales for name in names):
                found, most = (number, separator), len(names)
    return found
