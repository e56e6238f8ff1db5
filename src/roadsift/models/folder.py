"""A model folder: safetensors weights, and a config that carries their preprocessing and origin."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from roadsift.errors import UsageError
from roadsift.files import replacing

FORMAT = 1
CONFIG, WEIGHTS = "roadsift.json", "model.safetensors"


@dataclass(frozen=True)
class Preprocessing:
    """An RGB crop is stretched to a square, scaled to 0..1, and normalised."""

    size: int
    mean: list[float]
    std: list[float]
    remove_margins: bool = False
    """Whether it was trained on crops that the detector had tightened."""


@dataclass(frozen=True)
class ModelConfig:
    task: str
    network: dict[str, Any]
    """The arguments from which the task builds its network."""
    preprocessing: Preprocessing
    origin: dict[str, Any]
    """The recipe and the data that made it."""


def read_config(folder: Path, *tasks: str) -> ModelConfig:
    """The config of a model for one of some tasks or, if none is named, for any."""
    if not (folder / CONFIG).is_file() or not (folder / WEIGHTS).is_file():
        raise UsageError(f"{folder} is not a finished model folder: it needs {CONFIG} and {WEIGHTS}.")
    try:
        saved = json.loads((folder / CONFIG).read_bytes())
        version = saved.pop("format")
        if version <= FORMAT:
            config = ModelConfig(**saved | {"preprocessing": Preprocessing(**saved["preprocessing"])})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{folder / CONFIG} is damaged: {error}") from error
    if version > FORMAT:
        raise UsageError(f"The model {folder} was written by a newer roadsift. Upgrade to use it.")
    if tasks and config.task not in tasks:
        raise UsageError(f"{folder} holds a model for {config.task}, and one for {' or '.join(tasks)} is needed here.")
    return config


def write_config(folder: Path, config: ModelConfig) -> None:
    with replacing(folder / CONFIG) as path:
        path.write_text(json.dumps({"format": FORMAT, **asdict(config)}, indent=2))
