"""Read label files as text, lines, JSON or XML."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.parsers import expat

from roadsift.errors import UsageError


def read_text(file: Path) -> str:
    # VeRi's XML is GB2312, but what is read from it is ASCII.
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}.") from error
    if "\0" in text:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.")
    if not text.strip():
        raise UsageError(f"{file} is empty.")
    return text


def read_lines(file: Path, separator: str = r"\s") -> Iterator[tuple[int, list[str]]]:
    """The number and the fields of each line that has any. `separator` is a regular expression."""
    for number, line in enumerate(read_text(file).split("\n"), 1):
        if fields := [field for piece in re.split(separator, line) if (field := piece.strip(' "'))]:
            yield number, fields


def read_json(file: Path) -> Any:
    text = read_text(file)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not JSON: {error}") from error


def xml_items(file: Path) -> list[tuple[int, dict[str, str]]]:
    """The line and the attributes, named in lower case, of each Item. ElementTree would forget the lines."""
    items = []
    parser = expat.ParserCreate()

    def keep(tag: str, attributes: dict[str, str]) -> None:
        if tag.lower() == "item":
            items.append((parser.CurrentLineNumber, {key.lower(): text.strip() for key, text in attributes.items()}))

    parser.StartElementHandler = keep
    try:
        parser.Parse(read_text(file), True)
    except expat.ExpatError as error:
        raise UsageError(f"{file}, line {error.lineno}: broken XML, {expat.ErrorString(error.code)}.") from error
    return items


def is_label(text: str) -> bool:
    """Whether it is a whole number that fits the arrays."""
    return text.isdecimal() and len(text) < 19
