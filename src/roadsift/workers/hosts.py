"""What a crew needs of the place where its workers run."""

from collections.abc import Collection
from concurrent.futures import Future
from typing import Protocol

from roadsift.workers.worker import News, Order


class Host(Protocol):
    """One worker's process."""

    machine: str | None
    """Its address, unless it is a child of this process."""

    def ask(self, lane: int, order: Order) -> Future[News]:
        """The answer is a LostError once the process has gone."""

    def kill(self) -> None: ...

    def release(self) -> None:
        """It is idle, and this run needs it no more."""


class Site(Protocol):
    def places(self) -> Collection[str]:
        """A key for each worker that there is room for now."""

    def hire(self, place: str) -> Host: ...

    def close(self) -> None: ...
