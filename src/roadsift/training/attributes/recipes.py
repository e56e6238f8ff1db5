"""The settings of attribute recognition."""

from roadsift.training.augment import Augmentation
from roadsift.training.labelling import LabellingRecipe
from roadsift.training.recipes import Schedule


class AttributeRecipe(LabellingRecipe):
    batch_norm: bool = True
    """Over the logits, as in VTB. It needs batches large enough to hold the rare labels."""


def paper() -> AttributeRecipe:
    return AttributeRecipe(
        encoder="facebook/vit-mae-base",
        size=224,
        batch=128,
        augmentation=Augmentation(pad=10, erase=0),
        schedule=Schedule(epochs=20, optimiser="sgd", learning_rate=8e-3, weight_decay=1e-4, warm_up=0.25),
    )


def cpu() -> AttributeRecipe:
    return AttributeRecipe(
        encoder="facebook/dinov2-small",
        size=84,
        batch=24,
        batch_norm=False,
        least_steps=200,
        head_rate=5,
        layer_decay=0.85,
        augmentation=Augmentation(least_side=0.85, jitter=0.1, erase=0),
        schedule=Schedule(
            epochs=3, most_steps=1000, optimiser="adamw", learning_rate=1e-4, weight_decay=0.05, warm_up=0.1, clip=1
        ),
    )


def debug() -> AttributeRecipe:
    return cpu().but(encoder="scratch-debug", size=32, batch=4, schedule={"most_steps": 4})


RECIPES = {"debug": debug, "cpu": cpu, "paper": paper}
