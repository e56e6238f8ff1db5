"""The settings of part segmentation, and three recipes."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt

from roadsift.training.recipes import Schedule
from roadsift.training.tuning import TuningRecipe


class PartRecipe(TuningRecipe):
    width: PositiveInt = 256
    """Of the heads."""
    batch: PositiveInt
    auxiliary: list[Annotated[float, Field(gt=0, le=1)]]
    """Where the auxiliary heads read the encoder, as shares of its depth."""
    auxiliary_weight: NonNegativeFloat = 0.4
    frozen: float = Field(default=0.0, ge=0, le=1)
    """The share of a pre-trained encoder's blocks, from the first, that do not learn."""
    balance: float = Field(default=0.0, ge=0, le=1)
    """A pixel's weight is its class's count in the batch to the power of minus this."""
    zoom: float = Field(ge=1, le=8)
    """A picture is enlarged or shrunk by up to this factor."""
    stretch: float = Field(default=1.0, ge=1, le=2)
    """And then its height and its width, each by up to this."""
    flip: float = Field(default=0.5, ge=0, le=1)
    jitter: float = Field(default=0.3, ge=0, lt=1)


def paper() -> PartRecipe:
    """SETR-PUP's own settings. Its auxiliary heads read blocks 10, 15 and 20 of 24."""
    schedule = Schedule(epochs=160_000, most_steps=160_000, optimiser="sgd", learning_rate=1e-3, decay="polynomial")
    return PartRecipe(
        encoder="facebook/vit-mae-base",
        size=512,
        batch=16,
        auxiliary=[10 / 24, 15 / 24, 20 / 24],
        zoom=2,
        head_rate=10,
        schedule=schedule,
    )


def cpu() -> PartRecipe:
    """For hundreds of pictures and two cores. In a short run, small parts are learnt only if they weigh more."""
    return PartRecipe(
        encoder="facebook/dinov2-small",
        size=224,
        width=48,
        batch=4,
        auxiliary=[20 / 24],
        frozen=2 / 3,
        balance=0.3,
        zoom=1.15,
        stretch=1.3,
        head_rate=25,
        layer_decay=0.8,
        schedule=Schedule(
            epochs=30,
            most_steps=800,
            optimiser="adamw",
            learning_rate=2e-4,
            weight_decay=0.05,
            warm_up_steps=30,
            decay="polynomial",
            clip=1,
        ),
    )


def debug() -> PartRecipe:
    """Every part of the method, in seconds and with no download."""
    schedule = {"most_steps": 20, "learning_rate": 1e-3}
    return cpu().but(encoder="scratch-debug", size=32, width=8, batch=2, auxiliary=[0.5], schedule=schedule)


RECIPES = {"debug": debug, "cpu": cpu, "paper": paper}
