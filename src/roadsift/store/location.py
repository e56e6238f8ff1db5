"""Where the library is."""

import os
from pathlib import Path

from platformdirs import user_data_path


def library_folder(path: str | os.PathLike[str] | None) -> Path:
    """The given folder, or else ROADSIFT_LIBRARY, or else one in the user's data folder."""
    where = path or os.environ.get("ROADSIFT_LIBRARY") or user_data_path("roadsift") / "library"
    return Path(where).expanduser().absolute()
