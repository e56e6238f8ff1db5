"""Undo a camera's perspective. On a flat road, a box grows in step with its distance below the horizon."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from roadsift.tracks.boxes import centres, edges_touched
from roadsift.tracks.trails import sides

_USUAL_GROWTH = 0.35
"""A car's size over a camera's height: about 2.5 m over 7 m. It decides where the tracks do not."""
_GROWTHS = np.geomspace(0.004, 3, 64)


@dataclass(frozen=True)
class Ground:
    """The road as one camera sees it. Boxes are (tracks, points, 4), and lengths are in sizes of a usual vehicle."""

    width: int
    height: int
    growth: float
    """Pixels by which a usual vehicle's box grows for each row that its centre comes down the picture."""
    horizon: float
    """The row at which it would have no size. It lies far above the picture of a camera that looks straight down."""

    @classmethod
    def fit(cls, boxes: np.ndarray, width: int, height: int) -> Self:
        rows, side = centres(boxes)[..., 1], sides(boxes)
        weights = _whole(boxes, width, height) / rows.shape[1]
        usual_row, usual_side = np.median(rows), np.median(side)

        def cost(growth: float) -> float:
            expected = (usual_side + growth * (rows - usual_row)).clip(0.05 * usual_side)
            # The steeper the view of a vehicle, the more its roof adds to its box.
            steepness = np.sin(np.arctan(expected / growth / max(width, height)))
            errors = np.log(side / expected / np.sqrt(1 + 2 * steepness))
            own = np.average(errors, 1, weights, keepdims=True)
            # One vehicle's size at two places tells more than the sizes of two vehicles do.
            within = (weights * np.log1p(((errors - own) / 0.1) ** 2)).sum()
            between = np.log1p(((own - np.median(own)) / 0.3) ** 2).sum()
            return 3 * within + between + 0.5 * np.log1p(np.log(growth / _USUAL_GROWTH) ** 2)

        horizon = usual_row - usual_side / min(_GROWTHS, key=cost)
        return cls(width, height, float(np.median(side / (rows - horizon).clip(1))), float(horizon))

    def whole_shares(self, boxes: np.ndarray, count: int) -> np.ndarray:
        """(tracks, count) even places from 0 to 1 along each trail, without the ends that the picture's edge cuts.

        The centre of a cut box slides along the edge, which would look like a turn.
        """
        whole, last = _whole(boxes, self.width, self.height), boxes.shape[1] - 1
        return np.linspace(whole.argmax(1) / last, 1 - whole[:, ::-1].argmax(1) / last, count, axis=1)

    def places(self, boxes: np.ndarray) -> np.ndarray:
        """(tracks, points, 2): to the right of the camera and away from it. Best for the shape of one path."""
        x, y = np.moveaxis(centres(boxes), -1, 0)
        return self._unproject(x, self.growth * (y - self.horizon), boxes)

    def footprints(self, boxes: np.ndarray) -> np.ndarray:
        """As `places`, from the bottom of each box alone, so that a bus and a car in one lane get the same places."""
        # The bottom lies about half a side below the centre.
        usual = (boxes[..., 3] - self.horizon) / (1 / self.growth + 0.5)
        return self._unproject(centres(boxes)[..., 0], usual, boxes)

    def _unproject(self, x: np.ndarray, usual: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """`usual` is the side of a usual vehicle at each box's row. Near the horizon, the box's own side bounds it."""
        # Boxes do not tell the focal length. That of a usual lens is about the picture's longer side.
        to_horizon = np.hypot(max(self.width, self.height), self.height / 2 - self.horizon)
        rays = np.stack([x - self.width / 2, np.full_like(x, to_horizon)], -1)
        return rays / np.maximum(usual, 0.15 * sides(boxes))[..., None]


def _whole(boxes: np.ndarray, width: int, height: int) -> np.ndarray:
    """Where the edge of the picture does not cut the box. One that is cut nearly all the way has to do."""
    whole = edges_touched(boxes, width, height) == 0
    return whole | (whole.mean(1, keepdims=True) < 0.15)
