"""Turn the timestamps that files really hold into times that only go forward."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import TypeVar

Item = TypeVar("Item")

# A step back of more seconds than this is a clock that was reset. A smaller one is jitter.
_RESET = 0.5
_NUDGE = 0.001


def forward_times(
    stamped: Iterable[tuple[Item, float | None]], step: float, origin: float | None = None
) -> Iterator[tuple[Item, float]]:
    """Give each (item, timestamp or None) a strictly increasing time in seconds.

    Times count from `origin`, or from the first item. Gaps are kept. An item whose timestamp is
    missing, repeated or wild comes `step` after the one before, and so does the first after a reset.
    """
    time = -step
    previous: float | None = None
    anchor, counted = 0.0, 0
    for index, (item, stamp) in enumerate(_without_spikes(stamped)):
        if stamp is None or stamp == previous:
            # Multiplying, where adding would do, keeps rounding errors from growing over hours.
            counted += index > 0
            time = anchor + counted * step
        else:
            if origin is None or (index and stamp - origin < time - _RESET):
                origin = stamp - (time + step)
            time = max(stamp - origin, time + _NUDGE) if index else stamp - origin
            previous, anchor, counted = stamp, time, 0
        # Rounding makes the frame at 0.3 s compare equal to 0.3.
        yield item, round(time, 6)


def _without_spikes(stamped: Iterable[tuple[Item, float | None]]) -> Iterator[tuple[Item, float | None]]:
    """Drop a timestamp that both its neighbours contradict: one flipped bit must not add hours."""
    before = None
    for current, following in pairwise(chain(stamped, [None])):
        assert current is not None
        item, stamp = current
        after = following[1] if following else None
        if before is not None and stamp is not None and after is not None and before < after:
            stamp = stamp if before <= stamp <= after else None
        before = before if stamp is None else stamp
        yield item, stamp
