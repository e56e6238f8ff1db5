"""Bring a model's files onto this machine. The only code that uses the network."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import constants, snapshot_download
from huggingface_hub.utils import tqdm

from roadsift.errors import RoadsiftError
from roadsift.models.choice import DEFAULT_MODELS, ModelRef
from roadsift.models.folder import CONFIG, WEIGHTS
from roadsift.progress import Progress

_FILES = ["*.json", "*.safetensors", "*.txt"]
_OLDER_WEIGHTS = "pytorch_model.bin"
_PINNED = [
    *DEFAULT_MODELS.by_role().values(),
    ModelRef("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    ModelRef("facebook/vit-mae-base", "25b184bea5538bf5c4c852c79d221195fdd2778d"),
    ModelRef("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
]

constants.HF_HUB_DISABLE_TELEMETRY = True


def pin(name: str) -> ModelRef:
    """Fix the revision that a name or a folder stands for now."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return ModelRef(str(folder.resolve()), _hash(folder))
    with _explained(name):
        return ModelRef(name, Path(snapshot_download(name, allow_patterns=["config.json"])).name)


def pinned(name: str) -> ModelRef:
    """The same, but a model that the recipes name keeps the revision with which they were measured."""
    return next((model for model in _PINNED if model.name == name), None) or pin(name)


def fetch(model: ModelRef, progress: Progress) -> Path:
    """The folder that holds the model, downloaded if need be."""
    folder = Path(model.name)
    if folder.is_absolute():
        if _hash(folder) != model.revision:
            raise RoadsiftError(
                f"The model in {folder} has changed or gone since it filled this library. "
                "Put it back, or index into a new library."
            )
        return folder
    where: dict[str, Any] = {"repo_id": model.name, "revision": model.revision, "allow_patterns": _FILES}
    with suppress(OSError):
        folder = Path(snapshot_download(**where, local_files_only=True))
        if _is_whole(folder):
            return folder
    with _explained(model.name):
        files = snapshot_download(**where, dry_run=True, tqdm_class=_Silent)
        if not any(file.filename.endswith(".safetensors") for file in files):
            where["allow_patterns"] = [*_FILES, _OLDER_WEIGHTS]
            files = snapshot_download(**where, dry_run=True, tqdm_class=_Silent)
        size = sum(file.file_size or 0 for file in files)
        with progress.task(f"Downloading {model.name}", size, "bytes") as advance:

            class Reporting(_Silent):
                """The hub counts the same bytes on two bars, received and written, so the further one is shown."""

                own = shown = 0.0

                def update(self, n: float | None = 1) -> None:
                    self.own += (n or 0) * self.counts_bytes
                    if (more := self.own - Reporting.shown) > 0:
                        Reporting.shown = self.own
                        advance(more)

            return Path(snapshot_download(**where, tqdm_class=Reporting))


def _is_whole(folder: Path) -> bool:
    """Another program that shares the cache may have taken a transformers model without its preprocessing."""
    has_weights = any(folder.glob("*.safetensors")) or (folder / _OLDER_WEIGHTS).exists()
    is_transformers = b'"model_type"' in (folder / "config.json").read_bytes()
    return has_weights and (not is_transformers or (folder / "preprocessor_config.json").exists())


class _Silent(tqdm):
    def __init__(self, *args: Any, **options: Any) -> None:
        self.counts_bytes = options.get("unit") == "B"
        super().__init__(*args, **{**options, "disable": True})


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's errors and its HTTP client's share no other base.
        reason = str(error).strip().partition("\n")[0]
        raise RoadsiftError(
            f"The model {name} is not on this machine and could not be downloaded ({reason}). "
            "Check the name and the connection; only the first run needs one."
        ) from error


def _hash(folder: Path) -> str:
    digest = hashlib.sha256()
    patterns = [CONFIG, WEIGHTS] if (folder / CONFIG).exists() else [*_FILES, _OLDER_WEIGHTS]
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]
