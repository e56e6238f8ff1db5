"""Vehicles on a flat road, as a pinhole camera boxes them. Metres; x is to the camera's right, and y away from it."""

from dataclasses import dataclass
from itertools import product

import numpy as np

FPS = 10
SIZE = (1280, 720)
CAR, BUS = (4.4, 1.8, 1.5), (11, 2.5, 3.2)


def drive(start, heading, *legs):
    """Places as complex numbers, and headings, from legs of seconds, metres a second and degrees turned left."""
    steps = np.concatenate([np.full(round(seconds * FPS), speed / FPS) for seconds, speed, _ in legs])
    turns = np.concatenate([np.full(round(seconds * FPS), turn / round(seconds * FPS)) for seconds, _, turn in legs])
    headings = np.exp(1j * np.radians(heading + turns.cumsum()))
    return complex(*start) + (steps * headings).cumsum(), headings


def through(spot, heading, *legs):
    """As `drive`, with the middle frame at `spot`."""
    places, headings = drive((0, 0), heading, *legs)
    return places - places[len(places) // 2] + complex(*spot), headings


@dataclass(frozen=True)
class Pinhole:
    height: float = 8
    pitch: float = 20
    focal: float = 1100

    @property
    def horizon(self):
        return SIZE[1] / 2 - self.focal * np.tan(np.radians(self.pitch))

    @property
    def aim(self):
        return 0, self.height / np.tan(np.radians(self.pitch))

    def film(self, route, vehicle=CAR, jitter=0.015, seed=0):
        """Left, top, width and height, cut by the picture's edge, for the frames that show the vehicle."""
        places, headings = route
        along, across, up = (np.array(list(product((-0.5, 0.5), (-0.5, 0.5), (0, 1)))) * vehicle).T
        corners = places[:, None] + headings[:, None] * (along + 1j * across)
        sin, cos = np.sin(np.radians(self.pitch)), np.cos(np.radians(self.pitch))
        depth = corners.imag * cos + (self.height - up) * sin
        rays = np.stack([corners.real, (self.height - up) * cos - corners.imag * sin], -1)
        pixels = self.focal * rays / depth[..., None] + np.array(SIZE) / 2
        boxes = np.hstack([pixels.min(1), pixels.max(1)])
        boxes += np.random.default_rng(seed).normal(0, jitter, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        boxes = boxes.clip(0, SIZE * 2)
        boxes[:, 2:] -= boxes[:, :2]
        return boxes[(boxes[:, 2:].min(1) > 8) & (depth.min(1) > 0)]
