"""Run an object detector on whole pictures."""

import math
from collections.abc import Callable

import numpy as np

from roadsift.inference.pixels import resized
from roadsift.inference.runner import Runner

# Small pictures are enlarged, as far vehicles are found better then; large ones are shrunk.
_ENLARGEMENT = 2.2
_LEAST_AREA, _MOST_AREA = 320 * 416, 448 * 800


class Detector:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.labels: list[str] = runner.facts["labels"]

    def start(self, picture: np.ndarray) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
        """Begin on an RGB picture.

        Calling the result waits for boxes in pixels, (n, 4), and each label's score, (n, labels).
        """
        height, width = picture.shape[:2]
        outputs = self._runner.submit(resized(picture, *(self._runner.facts["size"] or input_size(height, width))))

        def result() -> tuple[np.ndarray, np.ndarray]:
            scores, boxes = outputs.result()
            centres, halves = boxes[:, :2], boxes[:, 2:] / 2
            return np.hstack([centres - halves, centres + halves]).clip(0, 1) * [width, height, width, height], scores

        return result


def input_size(height: int, width: int) -> tuple[int, int]:
    """The size at which a picture is shown to a detector that takes any size."""
    area = min(max(_ENLARGEMENT * height * width, _LEAST_AREA), _MOST_AREA)
    aspect = min(max(width / height, 1 / 8), 8)
    return 32 * round(math.sqrt(area / aspect) / 32), 32 * round(math.sqrt(area * aspect) / 32)
