"""Tell a turn from a winding road, a change of lane or an unsteady box."""

from dataclasses import dataclass

import numpy as np

from roadsift.tracks.courses import Courses

_LEAST_REACH = 0.75
_LEAST_TRAVEL = 1.0
_SOFTNESS = 0.3


@dataclass(frozen=True)
class TurnRule:
    """Fitted by scripts/fit_turns.py. Both sides share it, so it holds whichever side the traffic drives on."""

    least_bend: float = 8
    """Degrees of `Courses.bends` that are as likely a turn as not."""
    clear_bow: float = 6
    """The `Courses.bows` at which half of a bend is believed."""

    def probabilities(self, courses: Courses) -> np.ndarray:
        """(n, 3), in the order of TURNS."""
        # A line in the picture is a line on the ground, however much the perspective magnifies its wobble.
        bends = courses.bends * courses.bows**2 / (courses.bows**2 + self.clear_bow**2)
        turning = logistic(np.log(np.abs(bends).clip(1e-3) / self.least_bend) / _SOFTNESS)
        chances = np.column_stack([turning * (bends > 0), turning * (bends < 0), 1 - turning])
        return chances * judged(courses)[:, None]


def judged(courses: Courses) -> np.ndarray:
    """Which tracks go far enough, in the picture and on the ground, to have a turn."""
    return (courses.reaches >= _LEAST_REACH) & (courses.travels >= _LEAST_TRAVEL)


def logistic(values: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(values / 2)) / 2
