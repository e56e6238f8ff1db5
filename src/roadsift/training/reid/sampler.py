"""Batches of a few identities with a few images each, as the triplet loss needs."""

from functools import lru_cache

import numpy as np


class IdentitySampler:
    """An epoch deals out each identity's images in hands of `images`, and batches hands of different identities."""

    def __init__(self, labels: np.ndarray, identities: int, images: int, seed: int) -> None:
        self._labels, self._seed = labels, seed
        self._identities, self._images = identities, images
        self._counts = np.bincount(labels)
        hands = np.maximum(self._counts // images, 1)
        # No identity may have more hands than there are batches, or it would come twice in one.
        self.batches = int(hands.sum() // identities)
        while (fewer := int(np.minimum(hands, self.batches).sum() // identities)) < self.batches:
            self.batches = fewer
        self._hands = np.minimum(hands, self.batches)
        self._epoch = lru_cache(maxsize=2)(self._deal)

    def __getitem__(self, number: int) -> np.ndarray:
        epoch, place = divmod(number, self.batches)
        return self._epoch(epoch)[place]

    def _deal(self, epoch: int) -> np.ndarray:
        rng = np.random.default_rng([self._seed, epoch])
        shuffled = np.lexsort((rng.random(len(self._labels)), self._labels))
        order = rng.permutation(len(self._counts))
        owners = np.repeat(order, self._hands[order])
        nth = np.arange(len(owners)) - np.repeat(self._hands[order].cumsum() - self._hands[order], self._hands[order])
        # An identity with too few images repeats them.
        places = (nth[:, None] * self._images + np.arange(self._images)) % self._counts[owners, None]
        hands = shuffled[(self._counts.cumsum() - self._counts)[owners, None] + places]
        # One identity's hands are neighbours, so dealing them round the batches keeps them apart.
        dealt = hands[: self._identities * self.batches].reshape(self._identities, self.batches, -1)
        return dealt.swapaxes(0, 1).reshape(self.batches, -1)[rng.permutation(self.batches)]
