"""Load a model once, however many threads ask for it together."""

import threading
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

_Value = TypeVar("_Value")


class loaded_once(cached_property[_Value]):
    def __init__(self, load: Callable[[Any], _Value]) -> None:
        super().__init__(load)
        self._loading = threading.RLock()

    def __get__(self, instance: object, owner: type | None = None) -> _Value:  # type: ignore[override]
        with self._loading:
            return super().__get__(instance, owner)
