"""Name a model and the exact weights meant."""

from dataclasses import dataclass, replace
from pathlib import Path

from roadsift.errors import UsageError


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
    embedder: ModelRef = ModelRef("google/siglip2-base-patch16-224", "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2")
    identity: ModelRef = ModelRef("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef")
    attributes: ModelRef | None = None
    classify: ModelRef | None = None
    retrieval: ModelRef | None = None

    @property
    def labellers(self) -> list[ModelRef]:
        return [model for model in (self.attributes, self.classify) if model]

    def by_role(self) -> dict[str, ModelRef]:
        return {role: model for role, model in vars(self).items() if model}


DEFAULT_MODELS = Models()
ROLES = {"reid": "identity", "attributes": "attributes", "classify": "classify", "retrieval": "retrieval"}
"""The role that a trained model takes in a library, by its task."""


def choose_models(recorded: Models | None, **names: str | None) -> Models:
    """A library's recorded models, or for a new one the defaults with those that are named in their place."""
    models = recorded or DEFAULT_MODELS
    for role, name in names.items():
        current = getattr(models, role).name
        if name is None or current in (name, str(Path(name).expanduser().resolve())):
            continue
        if recorded:
            raise UsageError(
                f"This library's {role} is {current}, and what {name} gives cannot be mixed with that. "
                "Index into a new library."
            )
        from roadsift.models.weights import pin  # loads the hub's client

        models = replace(models, **{role: pin(name)})
    return models
