"""library.json: the format version, and the models that fill the library."""

import json
from dataclasses import asdict
from pathlib import Path

from roadsift.errors import RoadsiftError, UsageError
from roadsift.files import replacing
from roadsift.models.choice import ModelRef, Models

FORMAT = 1
_NAME = "library.json"


def read_models(folder: Path) -> Models | None:
    """The library's models, or None if there is no library in the folder yet."""
    path = folder / _NAME
    if not path.is_file():
        if folder.exists() and (folder.is_file() or any(not p.name.startswith(".") for p in folder.iterdir())):
            raise UsageError(f"{folder} holds other things and is not a library. Name a new or empty folder.")
        return None
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] > FORMAT:
            raise RoadsiftError(f"The library {folder} was written by a newer roadsift. Upgrade to open it.")
        return Models(**{role: ModelRef(**model) for role, model in manifest["models"].items()})
    except (ValueError, KeyError, TypeError) as error:
        raise RoadsiftError(f"{path} is damaged. Restore it from a backup.") from error


def write_models(folder: Path, models: Models) -> None:
    with replacing(folder / _NAME) as path:
        path.write_text(json.dumps({"format": FORMAT, "models": asdict(models)}, indent=2))
