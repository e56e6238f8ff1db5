"""Read an iterator ahead on another thread."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")

# Handing over items one by one would make the two threads fight for the interpreter.
_CHUNK = 16


def prefetched(items: Iterator[Item]) -> Generator[Item, None, None]:
    with ThreadPoolExecutor(1, thread_name_prefix="decode") as reader:
        ahead = reader.submit(list, islice(items, _CHUNK))
        while chunk := ahead.result():
            ahead = reader.submit(list, islice(items, _CHUNK))
            yield from chunk
