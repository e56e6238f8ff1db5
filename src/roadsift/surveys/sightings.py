"""What journeys need to know of each track, as parallel arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from roadsift.matching.vectors import unit
from roadsift.tracks.track import Track


@dataclass(frozen=True)
class Sightings:
    ids: list[str]
    names: list[str]
    """Of the cameras."""
    cameras: np.ndarray
    """Positions in `names`."""
    times: np.ndarray
    """The middle of each pass in seconds since 1970, or NaN where time must play no part."""
    headings: np.ndarray
    """(n, 2): the way each went in its picture, at unit length, or zeros if it hardly moved."""

    @classmethod
    def of(cls, tracks: Sequence[Track]) -> Self:
        """Stills, and tracks whose times are guesses, get no time."""
        names, cameras = np.unique([track.camera for track in tracks], return_inverse=True)
        times = [
            np.nan if one.time_is_guess or len(one.path.rows) < 2 else (one.start.timestamp() + one.end.timestamp()) / 2
            for one in tracks
        ]
        first, last = (np.reshape([track.path.rows[end, 2:] for track in tracks], (-1, 2, 2)) for end in (0, -1))
        moves = (last - first).mean(1)
        moved = np.linalg.norm(moves, axis=1) > np.ptp(first, axis=1).mean(1) / 2
        return cls(
            [track.id for track in tracks], names.tolist(), cameras, np.array(times), unit(moves) * moved[:, None]
        )
