"""Which vehicle drives just ahead of which: through the same places, the same way, moments before."""

import numpy as np

from roadsift.tracks.motion import Neighbour

_CANDIDATES = 16
"""How many of the next tracks to start, and of the next to end, each track is compared with."""
_LANE = 0.75
"""Half a lane's width, in vehicle sizes."""
_CLOSE = 4.0
"""The gap in seconds at which the strength has halved."""
_LEAST_GAP = 0.25
"""Anything closer is a second track of the same vehicle."""
_LEAST_STRENGTH = 0.1
_BLOCK = 2048


def neighbours(
    places: np.ndarray, times: np.ndarray, moving: np.ndarray
) -> tuple[list[Neighbour | None], list[Neighbour | None]]:
    """The vehicle ahead of each track, and the one behind, from (n, points, 2) places at (n, points) times."""
    pairs = _pairs(times, np.flatnonzero(moving))
    xs, ys = np.ascontiguousarray(np.moveaxis(places, -1, 0), np.float32)
    lags, shares = np.zeros((2, len(pairs)))
    for start in range(0, len(pairs), _BLOCK):
        block = slice(start, start + _BLOCK)
        lags[block], shares[block] = _follow(xs, ys, times, *pairs[block].T)
    gaps = np.abs(lags)
    strengths = shares / (1 + (gaps / _CLOSE) ** 4)
    found = np.flatnonzero((strengths >= _LEAST_STRENGTH) & (gaps >= _LEAST_GAP))
    ahead: list[Neighbour | None] = [None] * len(places)
    behind = ahead.copy()
    # The nearest of those that share the lane is written last.
    for pair in found[np.argsort(shares[found] ** 2 / gaps[found])]:
        leader, follower = pairs[pair].tolist()[:: 1 if lags[pair] > 0 else -1]
        gap, strength = float(gaps[pair]), float(strengths[pair])
        ahead[follower], behind[leader] = Neighbour(leader, gap, strength), Neighbour(follower, gap, strength)
    return ahead, behind


def _pairs(times: np.ndarray, tracks: np.ndarray) -> np.ndarray:
    """Tracks that start or end about together. In a queue, only the ends are close."""
    codes = []
    for moment in (0, -1):
        order = tracks[np.argsort(times[tracks, moment], kind="stable")]
        for step in range(1, _CANDIDATES + 1):
            a, b = order[:-step], order[step:]
            near = np.maximum(times[a, 0] - times[b, -1], times[b, 0] - times[a, -1]) < 2 * _CLOSE
            codes.append((np.minimum(a, b) * len(times) + np.maximum(a, b))[near])
    return np.column_stack(np.divmod(np.unique(np.concatenate(codes)), len(times)))


def _follow(
    xs: np.ndarray, ys: np.ndarray, times: np.ndarray, a: np.ndarray, b: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By how many seconds each `b` comes after its `a`, and how much of a lane they share."""
    # Each point of a is dropped on each stretch of b: (pairs, points, stretches).
    along_x, along_y = np.diff(xs[b])[:, None], np.diff(ys[b])[:, None]
    x, y = xs[a][:, :, None] - xs[b][:, None, :-1], ys[a][:, :, None] - ys[b][:, None, :-1]
    parts = ((x * along_x + y * along_y) / (along_x**2 + along_y**2 + 1e-9)).clip(0, 1)
    misses = (x - parts * along_x) ** 2 + (y - parts * along_y) ** 2
    stretch = misses.argmin(2)
    miss, part = (np.take_along_axis(each, stretch[..., None], 2)[..., 0] for each in (misses, parts))

    b = b[:, None]
    own = np.gradient(xs[a] + 1j * ys[a], axis=1)
    other = xs[b, stretch + 1] - xs[b, stretch] + 1j * (ys[b, stretch + 1] - ys[b, stretch])
    same_way = np.abs(np.angle(own * other.conj())) < np.pi / 4
    # Beyond the ends of b, nothing says when it passed.
    within = (stretch + part > 0) & (stretch + part < xs.shape[1] - 1)
    matches = same_way * within / (1 + (miss / _LANE**2) ** 3)

    lags = times[b, stretch] + part * (times[b, stretch + 1] - times[b, stretch]) - times[a]
    order = (matches * np.sign(lags)).sum(1)
    gaps = np.where(matches > 0.5 * matches.max(1, keepdims=True), np.abs(lags), np.inf).min(1)
    # One that overtakes is behind for part of the way and ahead for the rest, which cancels out.
    return np.copysign(gaps, order), (np.abs(order) / (0.4 * xs.shape[1])).clip(max=1)
