"""Learn from hits marked right and wrong what look a sentence was meant to find.

A mark says by how much the sentence misjudged one track, and that correction spreads to the tracks like it (a Gaussian
process). It spreads in a straight line to pick a shortlist, and within that from each track to its nearest.
"""

import numpy as np

from roadsift.matching.vectors import unit
from roadsift.search.looks import worded
from roadsift.search.ranking import Marks, Scores
from roadsift.store.timeline import Timeline

_SHORTLIST = 768
_NEAREST, _SHARPNESS, _REACH = 6, 5.0, 0.95
_TEXTURE = 0.35
"""Its share in the likeness of two tracks. The rest is the look."""
_TRUST, _SMOOTHING = 0.3, 0.6
"""The weight of the sentence beside the marks, and the share of its opinion of a track that is taken from others."""
_NOISE = 0.1
# What is learnt has its say only with marks of both kinds. If all are right, there is no cause to doubt the sentence.
# If all are wrong, the vehicle that is sought still looks much like them.
_HEAD_START, _HALF_SAY = (0.6, 0.01), 0.3
"""What is added to the counts of wrong and of right marks, and the count at which either gives half a say."""
_CONTRAST = 5.0


def taught(timeline: Timeline, said: Scores, chosen: np.ndarray, marks: Marks) -> Scores:
    """The scores of a sentence, with those of its look corrected. Motion and neighbours count as before."""
    look, rest, marked, is_right = said.look, said.rest, marks.slots, marks.is_right
    # Opinions run from -1 to 1. A hit that moved wrongly may have looked right, so its mark says less.
    opinion, truth = 2 * np.exp((look - look[timeline.present].max()) / 2) - 1, 2.0 * is_right - 1
    blame = np.where(is_right, 1, np.exp(rest[marked] - rest[timeline.present].max()).clip(1e-3))
    noise, counts = np.diag(_NOISE / blame**2), np.bincount(is_right, blame, 2) + _HEAD_START
    say = np.prod(counts / (counts + _HALF_SAY))

    listed = np.flatnonzero(chosen)
    if len(listed) > _SHORTLIST:
        promise = np.log1p(_linear(timeline, opinion, marked, truth).clip(-0.999)) + rest / 2
        listed = listed[np.argpartition(-promise[listed], _SHORTLIST)[:_SHORTLIST]]
    listed, first = np.hstack([marked, listed]), slice(len(marked))
    kernel, averaging = _graph(timeline, listed)
    before = _TRUST * ((1 - _SMOOTHING) * opinion[listed] + _SMOOTHING * averaging @ opinion[listed])
    after = before + kernel[:, first] @ np.linalg.solve(kernel[first, first] + noise, truth - before[first])
    learnt = np.full(timeline.size, after.min())
    learnt[listed] = after
    part = worded("with the marks", _CONTRAST * learnt)
    # A weak hit stops being one only by its likeness to those marked right.
    weak = np.where(say > 0.5, part.weak | (said.weak & (learnt < _TRUST)), said.weak)
    return Scores([*said.parts, part], say * part.log + (1 - say) * look, rest, weak)


def _linear(timeline: Timeline, opinion: np.ndarray, marked: np.ndarray, truth: np.ndarray) -> np.ndarray:
    looks, slots = timeline.vectors("look"), np.flatnonzero(timeline.present)
    sample = looks[slots[:: max(1, len(slots) // 256)]]
    centre, spread = sample.mean(0), sample.var(0).sum().clip(1e-12)
    marks = looks[marked] - centre
    way = np.linalg.solve(marks @ marks.T + spread * np.eye(len(marks)), truth - opinion[marked] / 2) @ marks
    return opinion / 2 + looks.times(way[None])[0, : timeline.size] - centre @ way


def _graph(timeline: Timeline, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How closely each two tracks are joined by chains of likeness, and the weights that average along those."""
    looks, textures = (timeline.vectors(name)[slots] for name in ("look", "texture"))
    looks, textures = unit(looks - looks.mean(0)), unit(textures - textures.mean(0))
    cosines = (1 - _TEXTURE) * (looks @ looks.T) + _TEXTURE * (textures @ textures.T)
    nearest = min(_NEAREST + 1, len(slots))
    links = np.exp(_SHARPNESS * (cosines - 1)) * (cosines >= np.partition(cosines, -nearest)[:, [-nearest]])
    np.fill_diagonal(links, 1e-6)
    links = links + links.T
    roots = np.sqrt(links.sum(1))
    walks = np.linalg.inv(np.eye(len(slots), dtype=np.float32) - _REACH * links / roots / roots[:, None])
    own = np.sqrt(walks.diagonal())
    return walks / own / own[:, None], (1 - _REACH) * walks * roots / roots[:, None]
