"""How one vehicle moved."""

import math
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

TURNS = ("left", "right", "straight")
NEAREST = 4
LINKS = ("ahead", "behind", *("near",) * NEAREST)
"""The neighbours that a library keeps for each track."""


@dataclass(frozen=True)
class Neighbour:
    index: int
    """Its place among the tracks that were described together."""
    gap: float
    """Seconds between the two at one spot, where they were closest."""
    strength: float
    """From 0 to 1: how surely the two share a lane and follow each other closely."""


@dataclass(frozen=True)
class Motion:
    left: float
    """The probabilities of the turns, as the driver sees them. All three are 0 if the track is too short to judge."""
    right: float
    straight: float
    angle: float
    """Degrees turned on the ground, positive to the left; 0 if there is no turn to judge."""
    wait: float
    """Seconds of its longest standstill."""
    stop: float
    """From 0 to 1: how surely it stopped."""
    stop_first: float
    """From 0 to 1: how surely that stop, if any, came before the middle of its turn."""
    across: float
    """With `down`, the unit vector from its first place in the picture to its last; both 0 if it did not move."""
    down: float
    approach: float
    """From -1, going away from the camera, to 1, coming towards it."""
    speed: float
    """Vehicle sizes a second on the ground while it moved. A rough figure, for comparing within one camera."""
    pace: float
    """From 0, slow for this camera, to 1, fast."""
    ahead: Neighbour | None = None
    behind: Neighbour | None = None

    @property
    def turn(self) -> str | None:
        best = max(TURNS, key=lambda turn: getattr(self, turn))
        return best if getattr(self, best) > 0 else None

    @property
    def stops(self) -> bool:
        return self.stop > 0.5

    @property
    def direction(self) -> str | None:
        """Its main way in the picture: left, right, up or down."""
        if not math.hypot(self.across, self.down):
            return None
        if abs(self.across) > abs(self.down):
            return "right" if self.across > 0 else "left"
        return "down" if self.down > 0 else "up"

    def __str__(self) -> str:
        turn = {"left": "turns left", "right": "turns right", "straight": "straight"}.get(self.turn or "")
        steps = [f"waits {self.wait:.0f} s" if self.stops else None, turn]
        return ", ".join(filter(None, steps if self.stop_first > 0.5 else steps[::-1]))

    def vector(self) -> np.ndarray:
        """The values of COLUMNS. Neighbours are left out, since an index means nothing once stored."""
        return np.array([getattr(self, name) for name in COLUMNS], np.float32)

    @classmethod
    def from_vector(cls, vector: np.ndarray, ahead: Neighbour | None = None, behind: Neighbour | None = None) -> Self:
        return cls(**dict(zip(COLUMNS, np.asarray(vector).tolist(), strict=True)), ahead=ahead, behind=behind)


COLUMNS = tuple(field.name for field in fields(Motion) if field.type is float)
