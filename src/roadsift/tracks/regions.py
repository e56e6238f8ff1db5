"""Which paths pass through a part of the picture."""

import numpy as np


def passing(owners: np.ndarray, points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The owners whose path touches a polygon. `points` is (2, n), and those of one owner follow each other."""
    # A path that crosses no edge lies wholly inside or wholly outside, so its first point decides.
    is_first = np.append(True, owners[1:] != owners[:-1])
    found = [owners[is_first][_inside(points[:, is_first], corners)]]
    below, above = points < corners.min(0)[:, None], points > corners.max(0)[:, None]
    aside = ((below[:, 1:] & below[:, :-1]) | (above[:, 1:] & above[:, :-1])).any(0)
    steps = np.flatnonzero(~(aside | is_first[1:]))
    start, end = points[:, steps], points[:, steps + 1]
    for one, other in zip(corners, np.roll(corners, -1, 0), strict=True):
        at = np.flatnonzero((_side(one, other, start) > 0) != (_side(one, other, end) > 0))
        meets = _side(start[:, at], end[:, at], one) * _side(start[:, at], end[:, at], other) <= 0
        found.append(owners[steps[at[meets]]])
    return np.concatenate(found)


def _inside(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    inside = np.zeros(points.shape[1], bool)
    for one, other in zip(corners, np.roll(corners, -1, 0), strict=True):
        level = (one[1] > points[1]) != (other[1] > points[1])
        inside ^= level & ((_side(one, other, points) > 0) == (other[1] > one[1]))
    return inside


def _side(start: np.ndarray, end: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Positive on one side of a line and negative on the other. The first axis of each is x and y."""
    return (end[0] - start[0]) * (point[1] - start[1]) - (end[1] - start[1]) * (point[0] - start[0])
