"""The settings of re-identification training, and three recipes."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt

from roadsift.training.augment import Augmentation
from roadsift.training.recipes import Recipe, Schedule


class ReidRecipe(Recipe):
    backbone: str
    """Any timm model that gives feature maps."""
    pretrained: bool = True
    size: int = Field(ge=32, le=1024)
    stages: list[int] = Field(default=[-1], min_length=1)
    """The backbone's stages that are pooled and joined."""
    stripes: int = Field(default=1, ge=1, le=8)
    last_stride: Literal[1, 2] = 1
    frozen_statistics: bool = False
    """Keep the backbone's batch-norm statistics, which few identities cannot estimate."""
    freeze_steps: int = Field(default=0, ge=0)
    """At first only the head learns. Never more than a tenth of the run."""
    identities_per_batch: int = Field(ge=2)
    images_per_identity: int = Field(ge=2)
    margin: NonNegativeFloat = 0.3
    """Of the triplet loss; 0 for the soft margin."""
    smoothing: float = Field(default=0.1, ge=0, lt=1)
    excitation: bool = True
    residual_width: PositiveInt = 32
    residual_schedule: Schedule = Schedule(epochs=10, optimiser="adamw", learning_rate=1e-3)
    remove_margins: bool = False
    hold_out: bool = True
    """If the first data set has no test answers, keep a fifth of its identities out of training to score on."""
    whitening_rank: int = Field(default=0, ge=0, le=2048)
    """After training, damp this many directions in which one vehicle's features vary."""
    augmentation: Augmentation
    schedule: Schedule

    def but(self, /, **changes: Any) -> Self:
        # Stages are numbered by their backbone: a ResNet's 2 and 3 would be a third of a ViT.
        fresh = {"stages": [-1]} if changes.get("backbone", self.backbone) != self.backbone else {}
        return super().but(**fresh | changes)


def paper() -> ReidRecipe:
    """The published settings, and FastReID's where the paper gives none."""
    return ReidRecipe(
        backbone="resnet50.a1_in1k",
        size=320,
        freeze_steps=5000,
        identities_per_batch=4,
        images_per_identity=16,
        remove_margins=True,
        augmentation=Augmentation(pad=10, auto_augment=0.1),
        schedule=Schedule(
            epochs=60,
            optimiser="sgd",
            learning_rate=0.01,
            weight_decay=5e-4,
            warm_up_steps=3000,
            flat=0.5,
            final_rate=7.7e-5,
        ),
    )


def cpu() -> ReidRecipe:
    """For hundreds of identities and two cores. ImageNet's middle stages are kept, and changed gently."""
    return ReidRecipe(
        backbone="resnet50.a1_in1k",
        size=128,
        stages=[2, 3],
        stripes=2,
        frozen_statistics=True,
        identities_per_batch=16,
        images_per_identity=2,
        margin=0,
        residual_width=16,
        residual_schedule=Schedule(epochs=10, most_steps=300, optimiser="adamw", learning_rate=2e-3),
        whitening_rank=512,
        augmentation=Augmentation(least_side=0.84, blur=0.5, jitter=0.2),
        schedule=Schedule(
            epochs=30, optimiser="adamw", learning_rate=3e-4, weight_decay=0.05, warm_up_steps=100, most_steps=2000
        ),
    )


def debug() -> ReidRecipe:
    """Every part of the method, in seconds and with no download."""
    return paper().but(
        backbone="test_resnet",
        pretrained=False,
        size=32,
        identities_per_batch=2,
        images_per_identity=2,
        remove_margins=False,
        residual_width=4,
        whitening_rank=4,
        augmentation={"pad": 2},
        residual_schedule={"epochs": 1, "most_steps": 4},
        schedule={"epochs": 2, "most_steps": 20},
    )


RECIPES = {"debug": debug, "cpu": cpu, "paper": paper}
