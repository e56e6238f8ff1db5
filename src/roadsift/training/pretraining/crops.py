"""The random crops that pre-training sees, and their contour maps."""

from dataclasses import dataclass

import cv2
import numpy as np

from roadsift.inference.pixels import resized
from roadsift.training.batches import Batch, as_batch, shuffled_batch
from roadsift.training.pictures import Pictures
from roadsift.training.pretraining.recipes import PretrainRecipe


@dataclass(frozen=True)
class Crop:
    corners: np.ndarray
    """Top, left, bottom and right as shares of the picture, so that it fits a map of another size too."""
    flipped: bool

    def of(self, picture: np.ndarray, side: int) -> np.ndarray:
        size = np.array(picture.shape[:2])
        top, left = np.minimum(np.rint(self.corners[:2] * size).astype(int), size - 1)
        bottom, right = np.rint(self.corners[2:] * size).astype(int)
        square = resized(picture[top : max(bottom, top + 1), left : max(right, left + 1)], side, side)
        return cv2.flip(square, 1) if self.flipped else square


def random_crop(picture: np.ndarray, least_area: float, *seed: int) -> Crop:
    """A share of the area with an aspect from 3:4 to 4:3, if one of ten tries fits. Else the last, cut to fit."""
    random = np.random.default_rng(seed)
    areas = random.uniform(least_area, 1, (10, 1))
    aspects = (4 / 3) ** random.uniform(-1, 1, (10, 1)) * picture.shape[0] / picture.shape[1]
    sizes = np.sqrt(areas * aspects ** np.array([-1, 1]))
    size = next((one for one in sizes if one.max() <= 1), sizes[-1].clip(max=1))
    corner = random.random(2) * (1 - size)
    return Crop(np.concatenate([corner, corner + size]), random.random() < 0.5)


@dataclass
class Crops:
    pictures: Pictures
    recipe: PretrainRecipe
    side: int
    at_once: int
    maps: Pictures | None = None
    taught: list[np.ndarray] | None = None
    """The teacher's stored outputs, in shards of equal length: (pictures, crops, width)."""
    teacher_side: int | None = None
    """If the teacher runs live."""

    def fixed(self, picture: np.ndarray, row: int, which: int) -> Crop:
        """The same for any seed of the run, so that runs can share what is stored."""
        return random_crop(picture, self.recipe.least_area, row, which)

    def batch(self, number: int) -> Batch:
        recipe, epoch = self.recipe, number // (len(self.pictures) // self.at_once)
        examples = []
        for row in shuffled_batch(len(self.pictures), self.at_once, number, recipe.seed).tolist():
            picture, which = self.pictures[row], (epoch + row) % max(recipe.crops, 1)
            if recipe.crops:
                crop = self.fixed(picture, row, which)
            else:
                crop = random_crop(picture, recipe.least_area, row, epoch, recipe.seed + 1)
            examples.append(example := {"pixels": crop.of(picture, self.side)})
            if self.maps:
                example["contours"] = crop.of(self.maps[row], self.side)[..., 0]
            if self.taught:
                shard, place = divmod(row, len(self.taught[0]))
                example["taught"] = self.taught[shard][place, which]
            elif self.teacher_side:
                example["teacher_pixels"] = crop.of(picture, self.teacher_side)
        return as_batch(**{name: [one[name] for one in examples] for name in examples[0]})
