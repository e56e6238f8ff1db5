"""Which paths pass through a part of the picture."""

import numpy as np
from numpy.typing import ArrayLike

from roadsift.errors import UsageError

MOST_CORNERS = 100


def polygon(shape: ArrayLike, what: str) -> np.ndarray:
    """(corners, 2), from a polygon or the two corners of a box. `what` names it for the user."""
    wrong = UsageError(f"{what} is LEFT,TOP,RIGHT,BOTTOM, or X,Y for each of 3 to {MOST_CORNERS} corners, in pixels.")
    try:
        corners = np.asarray(shape, float).reshape(-1, 2)
    except (TypeError, ValueError):
        raise wrong from None
    if not 2 <= len(corners) <= MOST_CORNERS or not (np.abs(corners) < 1e6).all():
        raise wrong
    if not np.ptp(corners, axis=0).all():
        raise UsageError(f"{what} needs both a width and a height.")
    return corners.ravel()[[[0, 1], [2, 1], [2, 3], [0, 3]]] if len(corners) == 2 else corners


def passing(owners: np.ndarray, points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The owners whose path touches a polygon. `points` is (2, n), and those of one owner follow each other."""
    # A path that crosses no edge lies wholly inside or wholly outside, so its first point decides.
    is_first = np.append(True, owners[1:] != owners[:-1])
    found = [owners[is_first][inside(points[:, is_first], corners)]]
    below, above = points < corners.min(0)[:, None], points > corners.max(0)[:, None]
    aside = ((below[:, 1:] & below[:, :-1]) | (above[:, 1:] & above[:, :-1])).any(0)
    steps = np.flatnonzero(~(aside | is_first[1:]))
    start, end = points[:, steps], points[:, steps + 1]
    for one, other in zip(corners, np.roll(corners, -1, 0), strict=True):
        at = np.flatnonzero((_side(one, other, start) > 0) != (_side(one, other, end) > 0))
        meets = _side(start[:, at], end[:, at], one) * _side(start[:, at], end[:, at], other) <= 0
        found.append(owners[steps[at[meets]]])
    return np.concatenate(found)


def inside(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """By the even-odd rule. `points` is (2, n)."""
    odd = np.zeros(points.shape[1], bool)
    for one, other in zip(corners, np.roll(corners, -1, 0), strict=True):
        level = (one[1] > points[1]) != (other[1] > points[1])
        odd ^= level & ((_side(one, other, points) > 0) == (other[1] > one[1]))
    return odd


def _side(start: np.ndarray, end: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Positive on one side of a line and negative on the other. The first axis of each is x and y."""
    return (end[0] - start[0]) * (point[1] - start[1]) - (end[1] - start[1]) * (point[0] - start[0])
