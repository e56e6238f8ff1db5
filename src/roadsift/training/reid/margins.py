"""Margin removal: tighten crops to the vehicle that the detector finds in them."""

import numpy as np

from roadsift.inference.engine import Engine
from roadsift.models.choice import DEFAULT_MODELS
from roadsift.tracks.boxes import areas
from roadsift.training.augment import uniform
from roadsift.training.machine import Machine
from roadsift.training.pictures import Pictures
from roadsift.training.running import in_shares

_SURE, _LEAST_SHARE = 0.5, 0.25
WHOLE = np.array([0.0, 0.0, 1.0, 1.0])


def vehicle_boxes(pictures: Pictures, machine: Machine) -> np.ndarray:
    """The largest vehicle's box in each picture, from 0 to 1; the whole picture if that is absent or small."""
    spotter = Engine(DEFAULT_MODELS, machine.runner, machine.progress).spotter

    def boxes(numbers: list[int]) -> list[np.ndarray]:
        found = [
            (spotter.start(picture), np.tile(picture.shape[1::-1], 2)) for picture in map(pictures.__getitem__, numbers)
        ]
        best = []
        for answer, scale in found:
            vehicles = (seen := answer()).boxes[seen.vehicle >= _SURE] / scale
            best.append(max(vehicles[areas(vehicles) >= _LEAST_SHARE], key=areas, default=WHOLE))
        return [np.array(best)]

    return in_shares("Finding margins", len(pictures), boxes, machine)[0]


def trimmed(picture: np.ndarray, box: np.ndarray, at_random: bool = False) -> np.ndarray:
    """Cut to a box or, for training, with each edge anywhere between the box and the border."""
    box = box + uniform(0, 1, 4) * (WHOLE - box) if at_random else box
    left, top, right, bottom = box * np.tile(picture.shape[1::-1], 2)
    return picture[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))]
