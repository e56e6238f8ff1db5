"""A library's cameras: their names and clocks."""

from collections.abc import Sequence

from roadsift.errors import UsageError
from roadsift.intake import cameras
from roadsift.library.parts import Part
from roadsift.search.filters import Moment


class Cameras(Part):
    def cameras(self) -> list[cameras.CameraInfo]:
        return cameras.describe_cameras(self._store, self._reader.timeline())

    def rename_camera(self, name: str, new_name: str) -> None:
        timeline = self._reader.timeline()
        if new_name.strip() in timeline.cameras and new_name.strip() != timeline.camera_named(name):
            raise UsageError(f"There is a camera called '{new_name}' already. To join the two, merge them.")
        self.merge_cameras([name], new_name)

    def merge_cameras(self, names: Sequence[str], into: str) -> None:
        """Make several cameras one, under one of their names or a new one."""
        known = [self._reader.timeline().camera_named(name) for name in names]
        with self._store.writing("renaming a camera"):
            cameras.rename(self._store, known, into)

    def set_clock(
        self, camera: str, *, shift: float | None = None, start: Moment = None, timezone: str | None = None
    ) -> None:
        """Correct a camera's clock, for its footage now and later.

        Args:
            shift: Seconds to add to the times that it recorded. It replaces an earlier shift.
            start: Or the true time of its first frame, from which the shift is worked out.
            timezone: The zone in which its local times are read.
        """
        name = self._reader.timeline().camera_named(camera)
        with self._store.writing("setting a clock"):
            cameras.set_clock(self._store, name, shift, start, timezone)
        (now,) = (one for one in self.cameras() if one.name == name)
        if now.guessed_starts and now.sizes and (shift, start) != (None, None):
            self._progress.note("Some of its files have times that are still guesses. `index FILE --start` sets each.")
