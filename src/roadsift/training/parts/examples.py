"""Pictures together with their masks."""

import cv2
import numpy as np

from roadsift.datasets.masks import IGNORED, Masked
from roadsift.errors import UnreadableError
from roadsift.inference.pixels import resized
from roadsift.training.augment import chance, jittered, uniform
from roadsift.training.parts.recipes import PartRecipe
from roadsift.training.pictures import Pictures

_GREY = (128, 128, 128)
_MOST_STRETCH = 1.05


class LabelledPictures(Pictures):
    """A picture may have been scaled since it was labelled. One that was turned or cropped is of no use."""

    def __init__(self, masked: Masked) -> None:
        super().__init__(masked.paths)
        self._masked = masked

    def __getitem__(self, number: int) -> np.ndarray:
        pixels, (height, width) = super().__getitem__(number), self._masked.sizes[number]
        if not 1 / _MOST_STRETCH < pixels.shape[0] / pixels.shape[1] * width / height < _MOST_STRETCH:
            sizes = f"{pixels.shape[1]} x {pixels.shape[0]} when upright, and its labels {width} x {height}"
            raise UnreadableError(f"{self._masked.path(number)} is {sizes}.")
        return pixels


def example(
    picture: np.ndarray, mask: np.ndarray, mirror: np.ndarray | None, recipe: PartRecipe, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Both zoomed and shifted alike. `mirror` gives each class's twin, and without it nothing is flipped."""
    sides = np.ceil(size * recipe.zoom ** uniform(-1, 1, 1) * recipe.stretch ** uniform(-1, 1, 2))
    width, height = sides.astype(int).tolist()
    picture = jittered(resized(picture, height, width), recipe.jitter)
    mask = cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    if mirror is not None and chance(recipe.flip):
        picture, mask = cv2.flip(picture, 1), cv2.LUT(cv2.flip(mask, 1), mirror)
    shift = np.c_[np.eye(2), np.rint((size - sides) * uniform(0, 1, 2))]
    return (
        cv2.warpAffine(picture, shift, (size, size), flags=cv2.INTER_NEAREST, borderValue=_GREY),
        cv2.warpAffine(mask, shift, (size, size), flags=cv2.INTER_NEAREST, borderValue=(IGNORED,)),
    )
