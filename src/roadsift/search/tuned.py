"""Let a model from `train retrieval` score the words that it was trained on."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from roadsift.inference.engine import Engine
from roadsift.language.looks import Look
from roadsift.language.motions import MOVES
from roadsift.language.reading import Reading, read
from roadsift.language.terms import terms_of
from roadsift.search.looks import SURE, type_fit, worded
from roadsift.search.ranking import Part
from roadsift.store import rows
from roadsift.store.timeline import Timeline
from roadsift.tracks.sequences import CHANNELS, STEPS

if TYPE_CHECKING:
    from roadsift.inference.retrieval import TunedModel


def tuned_part(reading: Reading, timeline: Timeline, engine: Engine) -> tuple[Look, list[Part]]:
    """The model's part, if it knows the words, and what is left of the look for the usual scoring."""
    model, look = engine.tuned, reading.look
    if model is None:
        return look, []
    denies = look.not_colours or look.not_types or look.without
    # A word that the reader does not know may be a motion that the model has learnt.
    may_move = any(term.role in (*MOVES, "word") for term in terms_of(reading.sentence))
    moves = "motion" in model.streams and may_move and model.knows(reading.sentence) and not denies
    if moves:
        phrase = reading.sentence
    elif "look" in model.streams and (look.types or look.says_more):
        phrase = next(filter(model.knows, (look.phrase, _without_colours(look))), "")
    else:
        phrase = ""
    if not phrase:
        return look, []
    streams = [name for name in model.streams if name == "look" or moves]
    tracks = {name: _stream(name, model, timeline) for name in streams}
    logits = model.network.calibrated(model.network.logits(tracks, engine.text.embed([phrase])))[:, 0]
    part = worded(f'trained "{phrase}"', logits)
    if "look" not in streams:
        return look, [part]
    if look.types:
        # Its odds are for as many fitting tracks as others, so it must be sure to overrule the stored type.
        is_other = type_fit(look.types, timeline.probabilities("types")) < 0.5
        part = replace(part, weak=part.weak | (is_other & (part.fit < SURE)))
    # The stored type is left out of the score, since its errors are what the model was trained away from.
    return replace(look, types=(), says_more=False), [part]


def _without_colours(look: Look) -> str:
    return read(" ".join(word for word in look.phrase.split() if not read(word).look.colours)).look.phrase


def _stream(name: str, model: "TunedModel", timeline: Timeline) -> np.ndarray:
    """The model's vector of each track, kept for later searches."""
    key = rows.stamp(timeline.models.retrieval)
    if name == "look":
        looks = timeline.vectors("look")
        return timeline.derived("tuned look", key, lambda slots: model.tracks(looks[slots], None)[name])

    def moving(slots: np.ndarray) -> np.ndarray:
        sequences, known = np.zeros((len(slots), STEPS * len(CHANNELS)), np.float32), timeline.motions.known[slots]
        if known.any():
            sequences[known] = timeline.sequences(slots[known])
        return model.tracks(None, sequences.reshape(-1, STEPS, len(CHANNELS)))[name]

    return timeline.derived("tuned motion", timeline.scenes() ^ key, moving)
