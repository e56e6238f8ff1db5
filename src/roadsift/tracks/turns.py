"""Tell a turn from a winding road, a change of lane or an unsteady box."""

import numpy as np

from roadsift.tracks.courses import Courses

WEIGHTS = (-4.58, 1.31, -0.74, 2.05)
"""For `evidence`, from scripts/fit_turns.py. Both sides share them, so they hold whichever side traffic drives on."""
_LEAST_REACH = 0.75
_LEAST_TRAVEL = 1.0


def judged(courses: Courses, reach: np.ndarray) -> np.ndarray:
    """Which tracks go far enough, in the picture and on the ground, to have a turn."""
    return (reach >= _LEAST_REACH) & (courses.travels >= _LEAST_TRAVEL)


def evidence(courses: Courses, reach: np.ndarray) -> np.ndarray:
    """(n, 4). A turn is a wide bend, to one side only, by a vehicle that slows down."""
    # The headings of a short track are mostly noise.
    angles = np.abs(courses.angles) * reach**2 / (reach**2 + 1)
    slowest = np.log(0.2 + courses.lowest_speeds).clip(-1.2, 1)
    return np.column_stack([np.ones_like(angles), np.log(5 + angles.clip(max=60)), slowest, courses.steadiness])


def turn_probabilities(courses: Courses, reach: np.ndarray, weights: tuple[float, ...] = WEIGHTS) -> np.ndarray:
    """(n, 3), in the order of TURNS."""
    turning = logistic(evidence(courses, reach) @ weights)
    leftwards = logistic(courses.angles / 3)
    chances = np.column_stack([turning * leftwards, turning * (1 - leftwards), 1 - turning])
    return chances * judged(courses, reach)[:, None]


def logistic(values: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(values / 2)) / 2
