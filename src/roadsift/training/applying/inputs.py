"""The pictures that a command is given, and where those that it draws from them go."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from PIL import Image

from roadsift.errors import UnreadableError, UsageError
from roadsift.footage.files import find_media
from roadsift.footage.pictures import read_picture
from roadsift.footage.saving import save_picture
from roadsift.inference.pixels import resized
from roadsift.progress import Progress

Drawing = Literal["mask", "translated", "explained"]
_DRAWN = tuple(f".{kind}.png" for kind in get_args(Drawing))


@dataclass
class Results:
    rows: list[dict[str, Any]] = field(default_factory=list)
    """One for each picture that was done, with its `path`."""
    failures: list[str] = field(default_factory=list)


class Input(NamedTuple):
    path: Path
    pixels: np.ndarray
    """At the network's size."""
    height: int
    width: int


class Inputs:
    """What cannot be read or written is added to the results' failures, and the rest goes on."""

    def __init__(self, paths: Iterable[Path], out: Path | None, progress: Progress) -> None:
        given, self._progress = [Path(os.path.normpath(Path(one).expanduser().absolute())) for one in paths], progress
        if out and Path(out).exists() and not Path(out).is_dir():
            raise UsageError(f"--out must be a folder, unlike {out}.")
        (found, problems), named = find_media(given), set(given)
        problems += [
            (one.path, "is a video, not a picture") for one in found if one.kind == "video" and one.path in named
        ]
        self.paths = [
            one.path
            for one in found
            if one.kind == "picture" and (one.path in named or not one.path.name.endswith(_DRAWN))
        ]
        self.results = Results(failures=[f"{path} {reason}." for path, reason in problems])
        if not self.paths and not problems:
            raise UsageError(f"There are no pictures in {', '.join(map(str, given[:5]))}.")
        self._root = os.path.commonpath([one.parent for one in self.paths]) if self.paths else ""

    def batches(self, side: int, count: int) -> Iterator[list[Input]]:
        def read(path: Path) -> Input | str:
            try:
                picture = read_picture(path)
            except UnreadableError as error:
                return str(error)
            if picture.damage:
                self._progress.note(f"{path} {picture.damage}.")
            return Input(path, resized(picture.pixels, side, side), *picture.pixels.shape[:2])

        with (
            self._progress.task("Running the model", len(self.paths), "pictures") as advance,
            ThreadPoolExecutor() as readers,
        ):
            for first in range(0, len(self.paths), count):
                tried = [*readers.map(read, self.paths[first : first + count])]
                self.results.failures += [one for one in tried if isinstance(one, str)]
                if readable := [one for one in tried if isinstance(one, Input)]:
                    yield readable
                advance(len(tried))

    def save(self, picture: Image.Image, source: Path, kind: Drawing, out: Path) -> str | None:
        """Under `out` as the sources lie under their common folder, so that no two get one name."""
        target = Path(out, f"{source.relative_to(self._root)}.{kind}.png")
        try:
            save_picture(picture, target)
        except (UsageError, OSError) as error:
            self.results.failures.append(str(error))
            return None
        return str(target)
