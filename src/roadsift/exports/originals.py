"""Reach the footage that a source was indexed from, and no other."""

import io
import os
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from roadsift.errors import MissingFootageError, UsageError
from roadsift.files import replacing
from roadsift.footage.excerpts import Excerpts
from roadsift.footage.files import fingerprint
from roadsift.footage.pictures import read_picture
from roadsift.store.records import FileState, Source

_LONGEST_SIDE = 1920


@dataclass(frozen=True)
class Picture:
    jpeg: bytes = field(repr=False)
    """It may be smaller than the footage."""
    width: int
    """Of the upright footage, in whose pixels lines, masks, regions and boxes are given."""
    height: int
    box: tuple[float, ...] | None = None

    def summary(self) -> dict[str, Any]:
        return {"width": self.width, "height": self.height, "box": self.box and list(self.box)}

    def save(self, out: str | os.PathLike[str]) -> None:
        """As a new JPEG file of the footage's own size, so that pixels can be read from it."""
        path = Path(out).expanduser()
        if path.suffix.lower() not in (".jpg", ".jpeg") or path.exists():
            raise UsageError(f"Cannot write the picture to {path}. Give a new name that ends in .jpg.")
        with replacing(path) as unfinished:
            unfinished.write_bytes(as_jpeg(Image.open(io.BytesIO(self.jpeg)).resize((self.width, self.height))))


def original(source: Source, trusting: bool = True) -> FileState:
    """A file that still has the indexed content. If `trusting`, an unchanged size and time are proof enough."""
    for file in source.likely_files():
        if trusting and (file in source.files or _remembered(file) == source.fingerprint):
            return file
        if not trusting and fingerprint(file.path) == source.fingerprint:
            return file
    if any(file.path.exists() for file in source.files):
        message = f"{source.path} has changed since it was indexed. Index it again or, if the original is elsewhere,"
    else:
        message = f"{source.path} has been moved or deleted. Search still works. If it is elsewhere,"
    raise MissingFootageError(f"{message} point at it with `roadsift locate FOLDER`.", source.path)


def opened(source: Source, path: Path) -> Excerpts:
    return Excerpts(path, source.assumed_fps, source.covered[-1][1] if source.covered else 0)


def pixels_at(source: Source, path: Path, offset: float) -> np.ndarray:
    return opened(source, path).frame_at(offset).rgb() if source.kind == "video" else read_picture(path).pixels


def picture_at(source: Source, offset: float, box: tuple[float, ...] | None = None) -> Picture:
    picture = Image.fromarray(pixels_at(source, original(source).path, offset))
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return Picture(as_jpeg(picture), source.width, source.height, box)


def as_jpeg(picture: Image.Image, quality: int = 88) -> bytes:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()


@lru_cache(256)
def _remembered(file: FileState) -> str:
    """Of a file that was only touched, so that it is not read through for each clip."""
    return fingerprint(file.path)
