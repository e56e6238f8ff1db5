"""The errors that users can mend. Their text is shown as it is, with no traceback."""

from pathlib import Path


class RoadsiftError(Exception):
    """Something failed for a reason that the message names."""


class UsageError(RoadsiftError, ValueError):
    """An argument is wrong."""


class UnreadableError(RoadsiftError):
    """A file cannot be read as a video or a picture."""


class BusyError(RoadsiftError):
    """Another process is writing to the library."""


class NotFoundError(UsageError):
    """No track or case has that id or name."""


class MissingFootageError(RoadsiftError):
    """A file is not where, or not what, it was when it was indexed."""

    def __init__(self, message: str, path: Path) -> None:
        super().__init__(message)
        self.path = path
