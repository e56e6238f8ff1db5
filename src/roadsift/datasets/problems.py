"""Say where a data set is wrong: the first few places, all at once."""

from pathlib import Path
from typing import Self

from roadsift.errors import UsageError

_SHOWN = 5
_LONGEST = 300


class Problems:
    """Gathers the faults found inside a `with` block, and raises them together at its end."""

    def __init__(self) -> None:
        self._first: list[str] = []
        self._count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._count and not error:
            more = [f"... and {self._count - _SHOWN:,} more."] if self._count > _SHOWN else []
            raise UsageError("\n".join(self._first + more))

    def add(self, file: Path | str, line: int | None, fault: str) -> None:
        self._count += 1
        if self._count <= _SHOWN:
            self._first.append(f"{file}{f', line {line}' if line else ''}: {fault[:_LONGEST]}")
