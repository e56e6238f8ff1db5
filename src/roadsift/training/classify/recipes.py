"""The settings of fine-grained classification."""

from pydantic import Field, NonNegativeFloat

from roadsift.training.augment import Augmentation
from roadsift.training.labelling import LabellingRecipe
from roadsift.training.recipes import Schedule


class ClassRecipe(LabellingRecipe):
    margin: int = Field(default=0, ge=0, le=512)
    """Pictures are stretched to `size` and this much on each side, then cut to `size`: in testing, at the centre."""
    contrast_weight: NonNegativeFloat = 1.0
    contrast_margin: float = Field(default=0.4, ge=-1, le=1)
    """The cosine up to which two classes may look alike for free."""


def paper() -> ClassRecipe:
    return ClassRecipe(
        encoder="facebook/vit-mae-base",
        size=448,
        margin=76,
        batch=16,
        least_steps=10_000,
        augmentation=Augmentation(auto_augment=1, erase=0),
        schedule=Schedule(epochs=1, most_steps=10_000, optimiser="sgd", learning_rate=0.03, warm_up_steps=500, clip=1),
    )


def cpu() -> ClassRecipe:
    return ClassRecipe(
        encoder="facebook/dinov2-small",
        size=98,
        batch=24,
        least_steps=100,
        head_rate=20,
        layer_decay=0.8,
        augmentation=Augmentation(least_side=0.85, jitter=0.2, erase=0),
        schedule=Schedule(
            epochs=4, most_steps=1000, optimiser="adamw", learning_rate=1e-4, weight_decay=0.05, warm_up=0.1, clip=1
        ),
    )


def debug() -> ClassRecipe:
    return cpu().but(encoder="scratch-debug", size=32, batch=4, schedule={"most_steps": 4})


RECIPES = {"debug": debug, "cpu": cpu, "paper": paper}
