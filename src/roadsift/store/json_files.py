"""Dataclasses as the small JSON files in a library's folder."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter

from roadsift.errors import RoadsiftError
from roadsift.files import replacing

_Record = TypeVar("_Record")


def parse_record(content: bytes, kind: type[_Record], path: Path) -> _Record:
    try:
        return TypeAdapter(kind).validate_json(content)
    except ValueError as error:
        raise RoadsiftError(f"{path} is damaged. Restore it from a backup.") from error


def write_record(path: Path, record: Any) -> None:
    with replacing(path) as unfinished:
        unfinished.write_text(json.dumps(asdict(record)))
