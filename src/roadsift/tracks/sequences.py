"""Motion frame by frame, with the perspective undone, for a network to learn from."""

from collections.abc import Sequence

import numpy as np

from roadsift.tracks.boxes import centres
from roadsift.tracks.path import KeyFrames
from roadsift.tracks.scene import Scene, batches
from roadsift.tracks.trails import POINTS, Trails, at_shares, sides

CHANNELS = ("forward", "leftward", "heading_cos", "heading_sin", "speed", "x", "y", "size", "time")
"""Place and heading on the ground, relative to the first; speed for the camera; the box in the picture; time passed."""
MIRROR = np.array([-1 if name in ("leftward", "heading_sin", "x") else 1 for name in CHANNELS], np.float32)
"""Multiply by this for the sequence of a flipped picture."""
STEPS = 32
_SPAN = 0.1
"""A heading is taken over this share of the trail on either side."""


def motion_sequences(paths: Sequence[KeyFrames], scene: Scene, length: int = STEPS) -> np.ndarray:
    """(paths, length, CHANNELS), at even steps from each first frame to the last. Values are of the order of 1."""
    empty = np.empty((0, length, len(CHANNELS)), np.float32)
    return np.concatenate([empty, *(_sequences(trails, scene, length) for trails in batches(paths))])


def _sequences(trails: Trails, scene: Scene, length: int) -> np.ndarray:
    ground = scene.ground
    times = np.linspace(0, trails.times[:, -1], length, axis=1)
    even = np.linspace(0, 1, POINTS)
    shares = np.array([np.interp(at, own, even) for at, own in zip(times, trails.times, strict=True)])
    places = ground.places(trails.boxes) @ np.array([[1], [1j]])

    def place(at: np.ndarray) -> np.ndarray:
        return at_shares(places, at)[..., 0]

    first, last = ground.whole_shares(trails.boxes, 2).T[..., None]
    seen = shares.clip(first, last)
    headings = np.angle(place((seen + _SPAN).clip(max=last)) - place((seen - _SPAN).clip(min=first)))
    turned = headings - headings[:, :1]
    offsets = (place(shares) - places[:, 0]) * np.exp(-1j * headings[:, :1])
    steps = np.abs(np.diff(offsets)) / np.diff(times).clip(1e-3)
    speeds = np.concatenate([steps, steps[:, -1:]], 1) if length > 1 else np.zeros_like(times)
    boxes = at_shares(trails.boxes, shares)
    x, y = np.moveaxis(2 * centres(boxes) / [ground.width, ground.height] - 1, -1, 0)
    channels = [
        np.arcsinh(offsets.real / 5),
        np.arcsinh(offsets.imag / 5),
        np.cos(turned),
        np.sin(turned),
        np.log1p(speeds / scene.usual_speed),
        x,
        y,
        np.log(10 * sides(boxes) / ground.width),
        np.log1p(times / 10),
    ]
    return np.stack(channels, -1).astype(np.float32)
