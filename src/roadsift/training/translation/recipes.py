"""The settings of CycleGAN."""

from pydantic import Field, NonNegativeFloat, PositiveInt

from roadsift.training.augment import Augmentation
from roadsift.training.recipes import Recipe, Schedule


class TranslationRecipe(Recipe):
    size: int = Field(default=256, ge=32, le=1024, multiple_of=4)
    width: PositiveInt = 64
    blocks: PositiveInt = 9
    additive: bool = False
    """Draw a change to the picture instead of a new one. A short run keeps colours only this way."""
    halvings: int = Field(default=3, ge=1, le=3)
    """Of the discriminator."""
    batch: PositiveInt = 1
    cycle_weight: NonNegativeFloat = 10.0
    identity_weight: NonNegativeFloat = 5.0
    """This is what keeps the paint's colour."""
    pool: PositiveInt = 50
    augmentation: Augmentation = Augmentation(least_side=256 / 286, erase=0)
    schedule: Schedule = Schedule(
        epochs=200, optimiser="adamw", learning_rate=2e-4, momentum=0.5, flat=0.5, decay="linear"
    )


def paper() -> TranslationRecipe:
    """CycleGAN's own settings, as EVER gives none."""
    return TranslationRecipe()


def cpu() -> TranslationRecipe:
    schedule = {"most_steps": 1000, "learning_rate": 5e-4}
    return paper().but(size=64, width=16, blocks=3, additive=True, halvings=2, batch=2, schedule=schedule)


def debug() -> TranslationRecipe:
    return cpu().but(size=32, width=4, blocks=1, pool=3, schedule={"most_steps": 6})


RECIPES = {"debug": debug, "cpu": cpu, "paper": paper}
