"""The jobs of a run and their results, which the writer and the workers' threads share."""

import threading
from bisect import insort
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from roadsift.workers.worker import Job, Setup, Told

_MOST_WAITING = 2


@dataclass(eq=False)
class Ticket:
    """A job that was submitted, and what has come of it so far."""

    number: int
    job: Job | None
    is_suspect: bool = False
    """A worker was lost with it, so it runs alone. If that one is lost too, the job is to blame."""
    is_heavy: bool = False
    """It needs much memory, so a worker has one such job at a time."""
    results: deque[Any] = field(default_factory=deque)
    error: Exception | None = None
    is_done: bool = False
    is_dropped: bool = False

    @property
    def is_ready(self) -> bool:
        return bool(self.results) or self.is_done

    @property
    def is_full(self) -> bool:
        """Its job waits until a result is taken."""
        return len(self.results) >= _MOST_WAITING


@dataclass
class Board:
    """What a crew's threads share. They hold `changed` to touch it or its tickets."""

    setup: Setup
    changed: threading.Condition = field(default_factory=threading.Condition)
    queue: list[Ticket] = field(default_factory=list)
    told: list[tuple[str, Told]] = field(default_factory=list)
    """Each with the place of the worker that told it."""
    amount: float = 0.0
    error: Exception | None = None
    """What ends the run."""
    is_closed: bool = False

    def enqueue(self, ticket: Ticket) -> None:
        """One that is put back keeps its turn."""
        insort(self.queue, ticket, key=lambda one: one.number)
        self.changed.notify_all()

    def is_wanted(self, ticket: Ticket) -> bool:
        return not (ticket.is_dropped or self.is_closed)

    def is_in_the_way(self, ticket: Ticket) -> bool:
        """Its job waits for the writer, which may be waiting for an earlier job that has lost its worker."""
        return ticket.is_full and bool(self.queue) and self.queue[0].number < ticket.number
