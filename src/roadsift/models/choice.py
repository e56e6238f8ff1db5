"""Name a model and the exact weights meant."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelRef:
    name: str
    """A Hugging Face name, or the absolute path of a folder."""
    revision: str
    """A commit, or for a folder the hash of its files."""


@dataclass(frozen=True)
class Models:
    """The models that fill one library."""

    detector: ModelRef = ModelRef("facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b")
    embedder: ModelRef = ModelRef(
        "google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"
    )
    identity: ModelRef = ModelRef("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef")


DEFAULT_MODELS = Models()
