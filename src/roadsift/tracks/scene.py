"""Describe the motion of one camera's tracks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from roadsift.errors import UsageError
from roadsift.tracks.boxes import areas, centres
from roadsift.tracks.courses import Courses
from roadsift.tracks.ground import Ground
from roadsift.tracks.motion import COLUMNS, Motion
from roadsift.tracks.neighbours import neighbours
from roadsift.tracks.path import KeyFrames
from roadsift.tracks.trails import Trails, at_shares, sides
from roadsift.tracks.turns import TurnRule, judged, logistic

_SAMPLE = 1000
_BATCH = 4096
_MOVED = 0.5
"""The reach from which a vehicle counts as having moved."""
_STOP = 2.5
"""Seconds in one place that are as likely a stop as not."""
_LANE_POINTS = 12


@dataclass(frozen=True)
class Scene:
    """What a camera's tracks tell of it. Fit it once, and describe later tracks with it."""

    ground: Ground
    usual_speed: float
    speed_spread: float
    """The deviation of the logarithms of the speeds."""

    @classmethod
    def fit(cls, paths: Sequence[KeyFrames], size: tuple[int, int] | None = None) -> Self:
        """Fit to an even sample of one or more paths. The picture's `size` is otherwise taken from the boxes."""
        if not len(paths):
            raise UsageError("A camera's perspective cannot be fitted without tracks.")
        sample = [paths[index] for index in range(0, len(paths), -(-len(paths) // _SAMPLE))]
        width, height = size or np.max([path.boxes[:, 2:].max(0) for path in sample], 0).clip(1)
        trails = Trails.of(sample)
        moving = trails.reach >= _MOVED
        ground = Ground.fit(trails.boxes[moving] if moving.any() else trails.boxes, int(width), int(height))
        if not moving.any():
            return cls(ground, 1.0, 1.0)
        speeds = np.log(Courses.of(trails, ground).speeds[moving].clip(1e-3))
        low, usual, high = np.percentile(speeds, [25, 50, 75])
        # The floor keeps traffic that all flows alike from being split into fast and slow.
        return cls(ground, float(np.exp(usual)), max(float(high - low) / 1.35, 0.25))

    def vector(self) -> np.ndarray:
        return np.array([*astuple(self.ground), self.usual_speed, self.speed_spread])

    @classmethod
    def from_vector(cls, vector: ArrayLike) -> Self:
        width, height, growth, horizon, usual_speed, speed_spread = np.asarray(vector, float).tolist()
        return cls(Ground(int(width), int(height), growth, horizon), usual_speed, speed_spread)

    def describe(self, paths: Sequence[KeyFrames], starts: ArrayLike | None = None) -> list[Motion]:
        """Neighbours are found if `starts` gives the time of each path's first row, in seconds on one clock."""
        starts = None if starts is None else _start_times(starts, len(paths))
        if not len(paths):
            return []
        vectors, lanes, moving = [], [], []
        for trails in batches(paths):
            vectors.append(self._vectors(trails))
            moving.append(trails.reach >= _MOVED)
            lane = np.dstack([self.ground.footprints(trails.boxes), trails.times])
            lanes.append(at_shares(lane, self.ground.whole_shares(trails.boxes, _LANE_POINTS)))
        if starts is None:
            return [Motion.from_vector(vector) for vector in np.concatenate(vectors)]
        lane = np.concatenate(lanes)
        ahead, behind = neighbours(lane[..., :2], lane[..., 2] + starts[:, None], np.concatenate(moving))
        return list(map(Motion.from_vector, np.concatenate(vectors), ahead, behind))

    def _vectors(self, trails: Trails) -> np.ndarray:
        courses = Courses.of(trails, self.ground)
        moved = courses.reaches >= _MOVED
        left, right, straight = TurnRule().probabilities(courses).T
        stop = logistic(4 * np.log(trails.stays.clip(1e-3) / _STOP))
        ends = trails.boxes[:, [0, -1]]
        shift = np.diff(centres(ends), axis=1)[:, 0]
        across, down = shift.T / np.linalg.norm(shift, axis=1).clip(1e-9) * moved
        seen = sides(at_shares(trails.boxes, self.ground.whole_shares(trails.boxes, 2)))
        speed = courses.speeds * moved
        columns = {
            "left": left,
            "right": right,
            "straight": straight,
            "angle": courses.angles * judged(courses),
            "wait": trails.stays * (stop > 0.1),
            "stop": stop,
            "stop_first": logistic(2 * (courses.bend_times - trails.stayed_from)),
            "across": across,
            "down": down,
            "approach": np.tanh(2 * np.log(seen[:, 1] / seen[:, 0])) * moved,
            "speed": speed,
            # 1.7 makes the logistic curve follow the normal distribution.
            "pace": logistic(1.7 * np.log(speed.clip(1e-3) / self.usual_speed) / self.speed_spread) * moved,
        }
        return np.column_stack([columns[name] for name in COLUMNS]).astype(np.float32)


def batches(paths: Sequence[KeyFrames]) -> Iterator[Trails]:
    return (Trails.of(paths[start : start + _BATCH]) for start in range(0, len(paths), _BATCH))


def describe_motion(
    paths: Iterable[ArrayLike], fps: float, starts: ArrayLike | None = None, size: tuple[int, int] | None = None
) -> list[Motion]:
    """Describe one camera's tracks, each a [left, top, width, height] box for every frame.

    The tracks tell of the camera's perspective and usual speed, so pass them together. With `starts`, the seconds at
    which they begin, each also gets the vehicles ahead and behind. `size` is the picture's width and height.
    A box without an area stands for a frame in which the vehicle was not seen.
    """
    keyed = [_seen(key_frames(boxes, fps)) for boxes in paths]
    if 0 < max((path.boxes.max() for path in keyed), default=0) < 2:
        raise UsageError("The boxes must be in pixels, not in shares of the picture.")
    if size is not None:
        wrong = "The size must be the picture's width and height in pixels."
        if (_numbers(size, (2,), wrong) < 1).any():
            raise UsageError(wrong)
        size = int(size[0]), int(size[1])
    if starts is not None:
        starts = _start_times(starts, len(keyed)) + [path.times[0] for path in keyed]
    return Scene.fit(keyed, size).describe(keyed, starts) if keyed else []


def key_frames(boxes: ArrayLike, fps: float) -> KeyFrames:
    """A path from a [left, top, width, height] box for every frame."""
    if not (isinstance(fps, Real) and 0 < fps < np.inf):
        raise UsageError(f"The frame rate must be a number above 0, not {fps!r}.")
    wrong = "Each path must be one or more boxes of four numbers, without NaN: left, top, width and height."
    values = _numbers(boxes, (None, 4), wrong)
    if not len(values):
        raise UsageError(wrong)
    if (values[:, 2:] < 0).any():
        raise UsageError("A box has a negative width or height.")
    frames = np.arange(len(values))
    return KeyFrames(np.column_stack([frames, frames / float(fps), values[:, :2], values[:, :2] + values[:, 2:]]))


def _seen(path: KeyFrames) -> KeyFrames:
    seen = areas(path.boxes) > 0
    return KeyFrames(path.rows[seen]) if seen.any() else path


def _start_times(starts: ArrayLike, count: int) -> np.ndarray:
    return _numbers(starts, (count,), f"Give one start time in seconds for each of the {count} paths.")


def _numbers(given: ArrayLike, shape: tuple[int | None, ...], wrong: str) -> np.ndarray:
    """Finite values in that shape, in which None is any length."""
    try:
        values = np.asarray(given, float)
        fits = all(wanted in (None, length) for wanted, length in zip(shape, values.shape, strict=True))
    except (TypeError, ValueError):
        fits = False
    if not fits or not np.isfinite(values).all():
        raise UsageError(wrong)
    return values
