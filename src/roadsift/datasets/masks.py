"""Pictures with a class for each pixel, kept run-length encoded until they are needed."""

import json
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as runs

from roadsift.datasets.images import Files

BACKGROUND, IGNORED = "background", 255
Region = dict[str, Any]
"""COCO's compressed run lengths: `size` and `counts`."""

_OPPOSITES = {"left": "right", "l": "r", "lh": "rh", "fl": "fr", "bl": "br", "rl": "rr", "lf": "rf", "lb": "rb"}
_OPPOSITES |= {"nearside": "offside", "driver": "passenger"}
_OPPOSITES |= {other: one for one, other in _OPPOSITES.items()}


@dataclass(frozen=True, eq=False)
class Masked(Files):
    sizes: np.ndarray
    """(pictures, 2): the height and width of the labels."""
    regions: np.ndarray
    """For each picture, what `packed` gives."""

    def mask(self, row: int, labels: Sequence[str]) -> np.ndarray:
        """Each pixel's place in `labels`, as uint8. A part that is not among them is IGNORED."""
        size = self.sizes[row].tolist()
        mask = np.zeros(size, np.uint8, order="F")
        for name, counts in json.loads(self.regions[row]):
            mask[_decoded({"size": size, "counts": counts})] = labels.index(name) if name in labels else IGNORED
        return np.ascontiguousarray(mask)


def packed(regions: Sequence[tuple[str, Region]]) -> bytes:
    """Named regions, the largest first, so that a mirror is painted over its door."""
    ordered = sorted(regions, key=lambda one: -int(runs.area(one[1])))
    return json.dumps([(name, region["counts"].decode()) for name, region in ordered]).encode()


def region_of(segmentation: Any, height: int, width: int) -> Region | None:
    """From COCO's polygons or run lengths, or None if it outlines nothing. ValueError if it is malformed."""
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        counts = segmentation["counts"]
        if [*segmentation["size"]] != [height, width]:
            raise ValueError(f"its mask is sized {segmentation['size']}, and its image [{height}, {width}]")
        if isinstance(counts, str):
            region = {"size": [height, width], "counts": counts.encode("ascii")}
            _decoded(region)
            return region
        if min(counts) < 0 or sum(counts) != height * width:
            raise ValueError("its run lengths do not add up to its image's size")
        return runs.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    outlines = segmentation if isinstance(segmentation[0], list) else [segmentation]
    # Two points enclose nothing, and pycocotools would take them for a box.
    polygons = [np.array(one, float).reshape(-1, 2) for one in outlines if len(one) >= 6]
    if not all((np.abs(one) <= 10 * max(height, width)).all() for one in polygons):
        raise ValueError("its polygon lies far outside its image")
    return runs.merge(runs.frPyObjects([one.ravel().tolist() for one in polygons], height, width)) if polygons else None


def mirrored(labels: Sequence[str]) -> np.ndarray | None:
    """What each value of a mask becomes in a mirror. None if some part has a side, and no twin on the other."""
    words = [[word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]", name)] for name in labels]
    values = np.arange(256, dtype=np.uint8)
    for place, own in enumerate(words):
        if (twin := [_OPPOSITES.get(word, word) for word in own]) not in words:
            return None
        values[place] = place if twin == own else words.index(twin)
    return values


def _decoded(region: Region) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # its own use of numpy
        return runs.decode(region).view(bool)
