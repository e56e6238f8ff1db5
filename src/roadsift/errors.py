"""The errors that users can mend. Their text is shown as it is, with no traceback."""


class RoadsiftError(Exception):
    """Something failed for a reason that the message names."""


class UsageError(RoadsiftError, ValueError):
    """An argument is wrong."""


class UnreadableError(RoadsiftError):
    """A file cannot be read as a video or a picture."""
