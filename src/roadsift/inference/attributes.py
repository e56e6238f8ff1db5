"""Read colour and type from a vehicle's look, by comparing it with descriptions."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from roadsift.inference.text import TextEncoder
from roadsift.matching.vectors import unit
from roadsift.models.choice import ModelRef
from roadsift.tracks.labels import COLOURS, TYPES

_TYPE_PHRASES = {
    "bicycle": ["a bicycle", "a cyclist"],
    "motorbike": ["a motorbike", "a person riding a scooter"],
    "car": ["a car", "a hatchback", "an suv", "a taxi"],
    "van": ["a van", "a minibus"],
    "pickup": ["a pickup truck"],
    "bus": ["a bus", "a double-decker bus", "a coach"],
    "truck": ["a truck", "a box truck", "a flatbed truck"],
    "semi-trailer": ["a semi-trailer truck", "a tanker truck"],
}
_NO_VEHICLE = [
    *("a pedestrian", "people walking", "an animal", "an empty road", "a road marking", "a shadow"),
    *("a traffic light", "a road sign", "a building", "a tree", "an umbrella", "a logo"),
]
_SHADES = {"grey": ["grey", "silver"]}
_PAINTED = ("car", "van", "truck")


@dataclass(frozen=True)
class Head:
    """A softmax over descriptions, several of which can stand for one label."""

    weights: np.ndarray
    """(descriptions, width + 1); the last column is the bias."""
    members: np.ndarray
    """(descriptions, labels): 1 where a description is of a label."""

    def __call__(self, looks: np.ndarray) -> np.ndarray:
        logits = looks @ self.weights[:, :-1].T + self.weights[:, -1]
        odds = np.exp(logits - logits.max(-1, keepdims=True)) @ self.members
        return odds / odds.sum(-1, keepdims=True)


def described_heads(text: TextEncoder) -> dict[str, Head]:
    """Heads from words alone. The type head has one more label than TYPES: no vehicle."""
    kinds = [*(_TYPE_PHRASES[name] for name in TYPES), _NO_VEHICLE]
    shades = [_SHADES.get(name, [name]) for name in COLOURS]
    painted = [f"a {shade} {thing}" for group in shades for shade in group for thing in _PAINTED]
    paints = unit(text.embed_fixed(painted).reshape(len(painted) // len(_PAINTED), len(_PAINTED), -1).mean(1))

    def head(vectors: np.ndarray, groups: list[list[str]]) -> Head:
        members = np.repeat(np.eye(len(groups)), [len(group) for group in groups], axis=0)
        return Head(np.pad(text.scale * vectors, ((0, 0), (0, 1))), members)

    return {
        "colour": head(paints, shades),
        "type": head(text.embed_fixed([phrase for group in kinds for phrase in group]), kinds),
    }


def load_heads(text: TextEncoder, model: ModelRef) -> dict[str, Head]:
    """Heads from words, corrected on labelled road crops if that has been done for this model."""
    heads = described_heads(text)
    if not corrections_file(model).exists():
        return heads
    corrections = np.load(corrections_file(model))
    return {name: Head(head.weights + corrections[name], head.members) for name, head in heads.items()}


def corrections_file(model: ModelRef) -> Path:
    return Path(__file__).with_name("fitted") / f"attributes-{model.revision[:12]}.npz"
