"""Make LanceDB's commits outlast a power cut.

LanceDB writes a version's files and then its manifest, and leaves it to the system when any of them reaches the disk.
Each commit is therefore flushed before the next begins. Only the last can be torn, and a note names it, so that it can
be taken back.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from roadsift.files import flush, unwritable
from roadsift.store.json_files import parse_record, write_record

_NOTE = ".committing.json"
_SYSTEM_ERROR = re.compile(r"\(os error (\d+)\)")


@dataclass(frozen=True)
class _Commit:
    table: str
    after: list[str]
    """The manifest of the version before, if there is one."""


@contextmanager
def committing(table: Path) -> Iterator[None]:
    """For the library's writer, around each change to the table in that folder."""
    before = _entries(table)
    write_record(table.parent / _NOTE, _Commit(table.name, manifests(table)[:1]))
    with failures_told(table):
        yield
    _flush(table, _entries(table) - before)
    (table.parent / _NOTE).unlink(missing_ok=True)


@contextmanager
def failures_told(table: Path) -> Iterator[None]:
    """LanceDB gives the system's errors only as text."""
    try:
        yield
    except (RuntimeError, ValueError, OSError) as error:
        if not (found := _SYSTEM_ERROR.search(str(error))):
            raise
        number = int(found[1])
        cause = OSError(0, "", None, number) if os.name == "nt" else OSError(number, "")
        raise unwritable(table, OSError(cause.errno, os.strerror(cause.errno or 0))) from error


def is_open(folder: Path) -> bool:
    """Whether a commit to the library is under way, or was when its writer stopped."""
    return (folder / _NOTE).exists()


def conclude(folder: Path, read: Callable[[str], object]) -> None:
    """With the writer's lock: keep the commit that was interrupted if its table can be read, or else take it back."""
    if not is_open(folder):
        return
    commit = parse_record((folder / _NOTE).read_bytes(), _Commit, folder / _NOTE)
    table = folder / Path(commit.table).name
    if newer := [name for name in manifests(table) if all(name < earlier for earlier in commit.after)]:
        try:
            read(table.stem)
        except (RuntimeError, ValueError, OSError):
            for name in ("latest_version_hint.json", *newer):
                (table / "_versions" / name).unlink(missing_ok=True)
            flush(table / "_versions")
        _flush(table, _entries(table))
    if table.suffix == ".lance" and table.exists() and not commit.after and not manifests(table):
        shutil.rmtree(table)
    (folder / _NOTE).unlink()


def manifests(table: Path) -> list[str]:
    """The newest first: their names count down."""
    names = os.listdir(table / "_versions") if (table / "_versions").is_dir() else []  # noqa: PTH208
    return sorted(name for name in names if name.endswith(".manifest"))


def _entries(table: Path) -> set[str]:
    """Files and folders. Readers need no transaction's file."""
    found = set()
    for folder, folders, files in os.walk(table):
        folders[:] = set(folders) - {"_transactions"}
        found |= {folder, *(folder + os.sep + name for name in files)}
    return found


def _flush(table: Path, entries: set[str]) -> None:
    paths = set(map(Path, entries))
    try:
        for path in sorted(paths | {path.parent for path in paths}, reverse=True):
            flush(path)
    except OSError as error:
        raise unwritable(table, error) from error
