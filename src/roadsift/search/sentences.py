"""Score tracks against sentences: colour and type by their probabilities, other words by the text model."""

from collections.abc import Sequence

import numpy as np

from roadsift.errors import UsageError
from roadsift.inference.text import TextEncoder
from roadsift.language.reading import Reading, read
from roadsift.store.timeline import Batch
from roadsift.tracks.labels import COLOURS, TYPES

MOST_SENTENCES, MOST_CHARACTERS = 20, 1000

# A sentence must fit a track better than these do. Raw cosines favour whatever is blurred.
RIVALS = [
    *("a bicycle", "a motorbike", "a car", "a van", "a pickup truck", "a bus", "a truck", "a semi-trailer truck"),
    *("a vehicle", "something blurry", "an object", "a road"),
]
_SURE = 0.88
"""Of hundreds of tracks without a colour or type, the likeliest seldom gets a higher probability for it."""
_LEAD, _LEAD_OF_A_VEHICLE = 3.0, 0.0
"""The logits by which a sentence must beat the rivals, if it names no type and if it does."""
_UNKNOWN_COLOUR = 0.2
# When there are no more of a type, its nearest kin are the next best thing.
_KIN = {"truck": ("semi-trailer", 0.3), "semi-trailer": ("truck", 0.05), "bus": ("van", 0.02)}
# Light and cameras turn each of these colours into the other.
_KIN_COLOURS = {
    ("red", "pink"): 0.3,
    **dict.fromkeys([("red", "orange"), ("red", "purple"), ("red", "brown"), ("pink", "purple")], 0.15),
    **dict.fromkeys([("blue", "purple"), ("yellow", "orange"), ("orange", "brown")], 0.15),
    **dict.fromkeys([("white", "grey"), ("grey", "black")], 0.1),
    **dict.fromkeys([("blue", "black"), ("blue", "grey"), ("blue", "green"), ("brown", "grey")], 0.05),
}


class SentenceScorer:
    """Several sentences describe one vehicle, so their scores are averaged."""

    def __init__(self, sentences: Sequence[str], text: TextEncoder) -> None:
        if not sentences or not all(any(map(str.isalnum, sentence)) for sentence in sentences):
            raise UsageError("A sentence is empty. Describe the vehicle, as in 'a red bus'.")
        if len(sentences) > MOST_SENTENCES or max(map(len, sentences)) > MOST_CHARACTERS:
            raise UsageError(f"Give at most {MOST_SENTENCES} sentences of {MOST_CHARACTERS} characters each.")
        self._readings = [read(sentence) for sentence in sentences]
        free = [reading.sentence for reading in self._readings if reading.says_more]
        self._phrases = dict(zip(free, text.scale * text.embed(free), strict=True)) if free else {}
        self._rivals = text.scale * text.embed_fixed(RIVALS)
        self.vectors = ["colours", "types", "look"] if free else ["colours", "types"]

    def score(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        scores, weak = zip(*(self._score(reading, batch.vectors) for reading in self._readings), strict=True)
        return np.exp(np.log(np.clip(scores, 1e-30, None)).mean(0)), np.mean(weak, axis=0) >= 0.5

    def _score(self, reading: Reading, vectors: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        colours, types = vectors["colours"], vectors["types"]
        score, weak = np.ones(len(types)), np.zeros(len(types), bool)
        if reading.colours:
            score *= np.where(colours.any(1), colours @ _colour_weights(reading.colours), _UNKNOWN_COLOUR)
            weak |= colours @ np.isin(COLOURS, reading.colours) < _SURE
        if reading.types:
            kin = dict(_KIN[name] for name in reading.types if name in _KIN)
            kind = types @ np.array([1.0 if name in reading.types else kin.get(name, 0.0) for name in TYPES])
            score *= kind
            weak |= kind < _SURE
        if reading.says_more:
            lead = vectors["look"] @ self._phrases[reading.sentence] - (vectors["look"] @ self._rivals.T).max(1)
            lead = lead.astype(float) - (_LEAD_OF_A_VEHICLE if reading.types else _LEAD)
            score /= 1 + np.exp(-lead)
            weak |= lead < 0
        elif not (reading.colours or reading.types):
            score *= types.sum(1)
        return score, weak


def _colour_weights(wanted: Sequence[str]) -> np.ndarray:
    """How much each of COLOURS counts towards any of those wanted."""
    kinship = np.eye(len(COLOURS))
    for pair, weight in _KIN_COLOURS.items():
        one, other = map(COLOURS.index, pair)
        kinship[one, other] = kinship[other, one] = weight
    return kinship[np.isin(COLOURS, wanted)].max(0)
