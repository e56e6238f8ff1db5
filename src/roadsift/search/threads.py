"""Share a search between the cores."""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

CORES = os.cpu_count() or 1
POOL = ThreadPoolExecutor(min(CORES, 8), thread_name_prefix="scan")

_controller = cache(ThreadpoolController)


class Turns:
    """Lets a few searches run at once: more would be no quicker, and each takes memory.

    Meanwhile NumPy's own threads are off. After each small product they spin on the cores that the scan needs.
    """

    def __init__(self) -> None:
        self._free, self._counting = threading.Semaphore(CORES + 1), threading.Lock()
        self._running, self._limit = 0, ExitStack()

    @contextmanager
    def taken(self) -> Iterator[None]:
        with self._free:
            self._count(1)
            try:
                yield
            finally:
                self._count(-1)

    def _count(self, change: int) -> None:
        with self._counting:
            if not self._running:
                self._limit.enter_context(_controller().limit(limits=1, user_api="blas"))
            self._running += change
            if not self._running:
                self._limit.close()


TURNS = Turns()
