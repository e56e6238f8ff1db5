"""How long jobs tell whoever is watching how far they are."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

Unit = Literal["bytes", "seconds", "pictures", "steps"]
Advance = Callable[[float], None]


class Progress:
    """Says nothing. A shell overrides both methods."""

    @contextmanager
    def task(self, title: str, total: float, unit: Unit) -> Iterator[Advance]:
        """A job of `total` units. Call the result with each amount that gets done, from any thread."""
        yield lambda amount: None

    def note(self, text: str) -> None:
        """Something the user should know that is not a failure."""
