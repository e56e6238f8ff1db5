"""Write files safely: whole or not at all, and with users' text kept as text."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from roadsift.errors import RoadsiftError

Cell = TypeVar("Cell")

# The apostrophe too, so that no two names become one.
_FORMULA = ("'", "=", "+", "-", "@", "\t", "\r")
# /dev/stdout and its like lead to whatever the shell has opened, which may be a regular file.
_STREAM_FOLDERS = (Path("/dev"), Path("/dev/fd"))


class UnwritableError(RoadsiftError, OSError):
    """A file cannot be written."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden path to write to, with the same suffix, that becomes `path` if the block ends well.

    A link is written through. A pipe or a device cannot be replaced, and is written to directly.
    """
    try:
        if path.exists() and (not path.is_file() or path.absolute().parent in _STREAM_FOLDERS):
            yield path
            return
        target = Path(os.path.realpath(path))
        if not target.parent.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
        unfinished = target.with_name(f".{uuid.uuid4().hex}{path.suffix}")
        try:
            yield unfinished
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)
    except UnwritableError:
        raise
    except OSError as error:
        raise UnwritableError(f"Cannot write {path}: {error.strerror or error}") from error


def as_text(cell: Cell) -> Cell | str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA) else cell
