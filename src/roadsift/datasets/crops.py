"""Cut views out of pictures and videos."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

import numpy as np

from roadsift.datasets.described import View
from roadsift.errors import UsageError
from roadsift.footage.pictures import read_picture


def crops(views: Iterable[View]) -> Iterator[np.ndarray]:
    """The RGB crop of each view. They must be sorted by file and frame, and then each file is decoded once."""
    for (file, is_video), own in groupby(views, lambda view: (view.file, view.frame > 0)):
        if is_video:
            yield from _from_video(Path(file), own)
        else:
            picture = read_picture(Path(file)).pixels
            yield from (_cut(picture, view) for view in own)


def _from_video(file: Path, views: Iterable[View]) -> Iterator[np.ndarray]:
    from roadsift.footage.video import Video  # loads av, which pictures do without

    with Video(file) as video:
        frames = enumerate(video.frames(), 1)
        for wanted, own in groupby(views, lambda view: view.frame):
            frame = next((frame for number, frame in frames if number == wanted), None)
            if frame is None:
                raise UsageError(f"{file} ends before frame {wanted}, which a track needs.")
            picture = frame.rgb()
            yield from (_cut(picture, view) for view in own)


def _cut(picture: np.ndarray, view: View) -> np.ndarray:
    if view.box is None:
        return picture
    left, top, width, height = view.box
    rows, columns = (
        slice(max(math.floor(start), 0), max(math.ceil(start + max(size, 1)), 0))
        for start, size in ((top, height), (left, width))
    )
    if not (crop := picture[rows, columns]).size:
        raise UsageError(
            f"The box {list(view.box)} lies outside {view.file}, which is {picture.shape[1]}x{picture.shape[0]}. "
            "The frames must have their original size."
        )
    return crop.copy()  # or it would keep the whole frame in memory
