"""Write tables as CSV or XLSX, in which users' text stays text."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from roadsift.errors import UsageError
from roadsift.files import as_text, replacing

_MOST_ROWS = 1_048_575
_SUFFIXES = (".csv", ".xlsx")


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    rows: list[list[Any]]


def write_tables(tables: Sequence[Table], out: Path) -> None:
    """Write a workbook with a sheet for each table, or a CSV file of the first."""
    if out.suffix.lower() not in _SUFFIXES or out.is_dir():
        raise UsageError(f"Cannot write a table to {out}. Give a file name that ends in {' or '.join(_SUFFIXES)}.")
    if out.suffix.lower() == ".csv":
        return write_rows([tables[0].header, *tables[0].rows], out)
    with replacing(out) as path:
        _write_workbook(tables, path)


def write_rows(rows: Iterable[Iterable[Any]], out: Path) -> None:
    """As CSV. The byte order mark makes Excel read it as UTF-8."""
    with replacing(out) as path, path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        csv.writer(file).writerows(map(_plain, row) for row in rows)


def _write_workbook(tables: Sequence[Table], path: Path) -> None:
    from xlsxwriter import Workbook

    if any(len(table.rows) > _MOST_ROWS for table in tables):
        raise UsageError(f"A sheet holds {_MOST_ROWS:,} rows, and this table has more. Write it as CSV.")
    options = {"constant_memory": True, "remove_timezone": True, "default_date_format": "yyyy-mm-dd hh:mm:ss"}
    with path.open("wb") as file, Workbook(file, options) as book:
        bold = book.add_format({"bold": True, "bottom": 1})
        for table in tables:
            sheet = book.add_worksheet(table.name)
            sheet.add_write_handler(str, _write_text)
            sheet.freeze_panes(1, 0)
            for column, values in enumerate(zip(table.header, *table.rows[:100], strict=True)):
                sheet.set_column(column, column, min(40, 2 + max(len(str(_plain(value))) for value in values)))
            sheet.write_row(0, 0, table.header, bold)
            for number, row in enumerate(table.rows, 1):
                sheet.write_row(number, 0, row)


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any = None) -> int:
    """Never as a formula or a link."""
    text = text.encode(errors="replace").decode()
    if text.startswith("<r>") and text.endswith("</r>"):
        text += " "  # XlsxWriter would copy it into the file as markup
    return sheet.write_string(row, column, text, style)


def _plain(value: Any) -> Any:
    return f"{value:%Y-%m-%d %H:%M:%S}" if isinstance(value, datetime) else as_text(value)
