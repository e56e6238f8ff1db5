"""Load a model once, however many threads ask for it together."""

import threading
from functools import cached_property
from typing import TypeVar

_Value = TypeVar("_Value")


class loaded_once(cached_property[_Value]):
    """Each instance has a lock of its own, so that several models can load side by side."""

    def __get__(self, instance: object, owner: type | None = None) -> _Value:  # type: ignore[override]
        if instance is None:
            return self  # type: ignore[return-value]
        held, name = vars(instance), str(self.attrname)
        with held.setdefault(f"{name} lock", threading.RLock()):
            if name not in held:
                held[name] = self.func(instance)
            return held[name]
