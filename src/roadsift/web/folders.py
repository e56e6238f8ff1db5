"""List the server's folders, so that one can be chosen without typing its path."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from roadsift.errors import UsageError
from roadsift.footage.files import kind_of

_MOST_SHOWN = 2000


def typed_path(text: str) -> Path:
    """As pasted from a file manager, which may put it in quotes."""
    with suppress(UnicodeError, RuntimeError):  # no file can have such a name; `~user` is no user
        if b"\0" not in os.fsencode(text) and (path := Path(text.strip().strip('"')).expanduser()).is_absolute():
            return Path(os.path.normpath(path))
    raise UsageError(f"Give the whole path of a folder, as in {Path.home() / 'recordings'}.")


def listing(folder: Path) -> dict[str, Any]:
    try:
        with os.scandir(folder) as found:
            entries = [entry for entry in found if not entry.name.startswith(".")]
    except OSError as error:
        raise UsageError(f"{folder} cannot be opened: {error.strerror}.") from error
    # Unlike an entry's own test, this one is False where it may not look.
    names = sorted((entry.name for entry in entries if os.path.isdir(entry)), key=str.casefold)  # noqa: PTH112
    kinds = [kind_of(entry.name) for entry in entries]
    return {
        "path": str(folder),
        "parent": str(folder.parent) if folder.parents else None,
        "folders": [{"name": name, "path": str(folder / name)} for name in names[:_MOST_SHOWN]],
        "more_folders": max(len(names) - _MOST_SHOWN, 0),
        "videos": kinds.count("video"),
        "pictures": kinds.count("picture"),
    }
