"""LanceDB, imported quietly and in half the time. Nothing else may import it first."""

import os
import sys
from importlib.util import find_spec, module_from_spec
from typing import Any

__all__ = ["lancedb"]


def _defer(package: str) -> None:
    """Let a package's modules be imported, and run its own `__init__` only once something is asked of that."""
    if package in sys.modules or not ((spec := find_spec(package)) and (loader := spec.loader)):
        return
    module = sys.modules[package] = module_from_spec(spec)

    def load(name: str) -> Any:
        # Tools that walk over all modules ask for these.
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        del vars(module)["__getattr__"]
        loader.exec_module(module)
        return getattr(module, name)

    vars(module)["__getattr__"] = load


# Lance reads this on import. Without it, routine events are logged over the progress bar.
os.environ.setdefault("LANCEDB_LOG", "error")
# It would set up every call of a REST service, none of which a folder needs.
_defer("lance_namespace_urllib3_client")

import lancedb  # noqa: E402
