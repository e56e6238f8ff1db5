"""Turn cameras and times, as users give them, into a selection of tracks."""

from collections.abc import Sequence
from datetime import datetime

from roadsift.errors import UsageError
from roadsift.footage.times import parse_time, zone_named
from roadsift.store.timeline import Selection, Timeline

Moment = str | datetime | None


def select(
    timeline: Timeline, camera: str | Sequence[str] | None, after: Moment = None, before: Moment = None
) -> Selection:
    """A time without an offset is on the clock of the selected cameras, as the hits show it."""
    names = [timeline.camera_named(name) for name in ([camera] if isinstance(camera, str) else camera or [])]
    zones = sorted({zone for name in names or timeline.cameras for zone in timeline.zones[name]}) or ["UTC"]

    def instant(moment: Moment) -> datetime | None:
        if moment is None:
            return None
        readings = {parse_time(moment, zone_named(zone)) for zone in zones}
        if len(readings) > 1:
            raise UsageError(
                f"The cameras are in several time zones ({', '.join(zones)}), so '{moment}' is ambiguous. "
                "Add an offset such as +01:00, or choose a camera."
            )
        return readings.pop()

    selection = Selection(names, instant(after), instant(before))
    if selection.after and selection.before and selection.after >= selection.before:
        raise UsageError(f"Nothing can be after {after} and before {before}.")
    return selection
