"""The augmented crops that re-identification trains on."""

import numpy as np

from roadsift.datasets.images import UNKNOWN
from roadsift.training.augment import augmented, chance, shown
from roadsift.training.batches import Batch, as_batch
from roadsift.training.pictures import Pictures
from roadsift.training.reid.margins import trimmed
from roadsift.training.reid.recipes import Either, TransReidRecipe
from roadsift.training.reid.sampler import IdentitySampler


class Crops:
    """Its batches hold `pixels`, where each `stays` unerased, `labels` and `sides`."""

    def __init__(
        self,
        pictures: Pictures,
        labels: np.ndarray,
        sides: np.ndarray,
        boxes: np.ndarray | None,
        recipe: Either,
        size: int,
    ) -> None:
        self._pictures, self.labels, self._sides, self._boxes = pictures, labels, sides, boxes
        self.recipe, self._size = recipe, size
        self.sampler = IdentitySampler(labels, recipe.identities_per_batch, recipe.images_per_identity, recipe.seed)

    def view(self, number: int) -> np.ndarray:
        return augmented(self._trimmed(number), self._size, self.recipe.augmentation)

    def sides(self, numbers: np.ndarray) -> np.ndarray:
        dropout = self.recipe.side_dropout if isinstance(self.recipe, TransReidRecipe) else 0
        return np.where([[chance(dropout)] for _ in numbers], UNKNOWN, self._sides[numbers])

    def batch(self, number: int) -> Batch:
        chosen = self.sampler[number]
        columns = shown(map(self._trimmed, chosen.tolist()), self._size, self.recipe.augmentation)
        return as_batch(**columns, labels=self.labels[chosen], sides=self.sides(chosen))

    def _trimmed(self, number: int) -> np.ndarray:
        picture = self._pictures[number]
        return picture if self._boxes is None else trimmed(picture, self._boxes[number], at_random=True)
