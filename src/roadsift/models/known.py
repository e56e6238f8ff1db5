"""The published models that the defaults and the recipes name, and how to know a copy of one."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from roadsift.models.choice import DEFAULT_MODELS, ModelRef

_READ = ["config.json", "model.safetensors", "preprocessor_config.json", "tokenizer.json", "tokenizer_config.json"]

KNOWN = {
    DEFAULT_MODELS.detector: "8b7b69ff179b7a9f882b08b9",
    DEFAULT_MODELS.embedder: "7ac3320f571c6a7ff9b01109",
    DEFAULT_MODELS.identity: "6b4912dae7b6f6923b99012c",
    ModelRef("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"): "0ebf2e3bffb04f4896170702",
    ModelRef("facebook/vit-mae-base", "25b184bea5538bf5c4c852c79d221195fdd2778d"): "08d9d568d647f980a20d2858",
    ModelRef("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"): "2494a433d1775b57b396491f",
}
"""Each with the start of the hash of the files that are read."""


def is_copy(folder: Path, model: ModelRef) -> bool:
    """Whether a folder holds exactly a known model, so that the values which were fitted for that hold."""
    return hash_of(folder, _READ).startswith(KNOWN[model])


def hash_of(folder: Path, patterns: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in patterns for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:40]
