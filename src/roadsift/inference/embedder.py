"""Embed pictures of one vehicle."""

from collections.abc import Callable, Sequence

import numpy as np

from roadsift.inference.pixels import resized
from roadsift.inference.runner import Runner


class Embedder:
    def __init__(self, image: Runner, identity: Runner) -> None:
        self._image, self._identity = image, identity

    def start(self, views: Sequence[np.ndarray]) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
        """Begin on RGB crops, best first. Calling the result gives the vehicle's look and its texture.

        The look, which sentences are compared with, is of the best view alone, as it costs six times more.
        """
        look = self._image.submit(resized(views[0], *self._image.facts["size"]))
        textures = [self._identity.submit(resized(view, *self._identity.facts["size"])) for view in views]

        def result() -> tuple[np.ndarray, np.ndarray]:
            joined = [np.hstack([unit(stage) for stage in texture.result()]) for texture in textures]
            return unit(look.result()[0]), unit(np.mean(joined, axis=0))

        return result


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
