"""Score each part of a sentence's reading: the look, the motion and the neighbours."""

from collections.abc import Iterator, Sequence

import numpy as np

from roadsift.errors import UsageError
from roadsift.inference.engine import Engine
from roadsift.language.motions import Motion
from roadsift.language.reading import Neighbour, Reading, read
from roadsift.search.looks import any_vehicle, leads, look_parts
from roadsift.search.movement import motion_fits
from roadsift.search.ranking import Part, Scores
from roadsift.search.tuned import tuned_part
from roadsift.store.timeline import Motions, Timeline
from roadsift.tracks.motion import LINKS

MOST_SENTENCES, MOST_CHARACTERS = 20, 1000
_SHORT = 20
"""Words. A sentence this short fits any model, so the slow tokenizer is not loaded only to check."""
_MOTION_OF_A_STILL = 0.2
_WEAK_MOTION, _WEAK_NEIGHBOUR = 0.3, 0.15
_LEFT_BY_NEIGHBOUR = 0.08
"""What is left of a score without the neighbour, which the tracker may have missed."""
# How much each kind of link counts for each place. In a queue, the lane's order is often not seen.
_COUNTS_FOR = {
    "ahead": {"ahead": 1.0, "behind": 0.0, "near": 0.3},
    "behind": {"ahead": 0.0, "behind": 1.0, "near": 0.3},
    "near": {"ahead": 0.5, "behind": 0.5, "near": 1.0},
}


def read_all(sentences: Sequence[str], engine: Engine) -> tuple[Reading, ...]:
    if not sentences or not all(any(map(str.isalnum, sentence)) for sentence in sentences):
        raise UsageError("A sentence is empty. Describe the vehicle, as in 'a red bus'.")
    if len(sentences) > MOST_SENTENCES or max(map(len, sentences)) > MOST_CHARACTERS:
        raise UsageError(f"Give at most {MOST_SENTENCES} sentences of {MOST_CHARACTERS} characters each.")
    for sentence in sentences:
        if len(sentence.split()) > _SHORT:
            engine.text.check(sentence)
    return tuple(read(sentence) for sentence in sentences)


def sentence_scores(readings: Sequence[Reading], timeline: Timeline, engine: Engine) -> Scores:
    """Several sentences describe one vehicle, so their scores are averaged."""
    colours, types = timeline.probabilities("colours"), timeline.probabilities("types")
    tuned = [tuned_part(reading, timeline, engine) for reading in readings]
    looks = [look for look, _ in tuned] + [other.look for reading in readings for other in reading.neighbours]
    lead, parts, (look_log, rest_log, doubts) = leads(looks, timeline, engine), [], np.zeros((3, timeline.size))
    for reading, (look, learnt) in zip(readings, tuned, strict=True):
        seen = [*look_parts(look, colours, types, lead), *learnt] or [any_vehicle(types)]
        rest = list(_motion_parts(reading.motion, timeline.motions)) if reading.motion else []
        for other in reading.neighbours:
            own = [*look_parts(other.look, colours, types, lead), *_motion_parts(other.motion, timeline.motions)]
            rest.append(_neighbour_part(other, own, timeline.motions))
        look_log += sum(part.log for part in seen) / len(readings)
        rest_log += sum(part.log for part in rest) / len(readings)
        doubts += np.any([part.weak for part in seen + rest], axis=0) / len(readings)
        parts += seen + rest
    return Scores(parts, look_log, rest_log, doubts > 0.499)


def _motion_parts(asked: Motion, motions: Motions) -> Iterator[Part]:
    for part in motion_fits(asked, motions.values):
        fit = part.fit * motions.known
        factor = np.where(motions.known, part.factor, np.float32(_MOTION_OF_A_STILL))
        yield Part(part.name, fit, np.log(factor), fit < _WEAK_MOTION)


def _neighbour_part(asked: Neighbour, own: Sequence[Part], motions: Motions) -> Part:
    """`own` is how well each track would do as that neighbour."""
    alike = np.exp(sum((part.log for part in own), np.zeros(len(motions.known))), dtype=np.float32)
    counts = np.array([_COUNTS_FOR[asked.place][kind] for kind in LINKS], np.float32)
    # To rule a track out, the neighbour must be surely in that place.
    if asked.absent and asked.place != "near":
        counts *= counts == 1
    fit, judged = np.zeros_like(alike), np.full(len(alike), -1)
    for links, strengths, count in zip(motions.links, motions.strengths, counts, strict=True):
        through = count * np.sqrt(strengths) * alike[links]
        fit, judged = np.maximum(fit, through), np.where(through > fit, links, judged)
    if asked.absent:
        fit = np.where(motions.known, 1 - fit, np.float32(_MOTION_OF_A_STILL))
    log = np.log(_LEFT_BY_NEIGHBOUR + (1 - _LEFT_BY_NEIGHBOUR) * fit)
    return Part(str(asked), fit, log, fit < (0.5 if asked.absent else _WEAK_NEIGHBOUR), judged)
