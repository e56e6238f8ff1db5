"""Join detections into passes, carrying each box through the frames between detector calls."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from roadsift.indexing.flow import carry
from roadsift.indexing.glimpses import Sample
from roadsift.indexing.passes import LONGEST_REACH, Pass, Sighting, are_slivers, stretch
from roadsift.indexing.spans import Span
from roadsift.indexing.views import qualities
from roadsift.tracks.boxes import best_pairs, centres, clipped, covered, edges_touched, iou

_SURE = 0.7
"""A detection this sure may start a pass. A less sure one can only carry one on."""
_MATCH, _UNSURE_MATCH, _PARKED_MATCH = 0.3, 0.45, 0.5
_WITHIN = 0.65
_QUIET, _BRIEF = 0.5, 0.35


def follow(spans: Iterable[Span]) -> Iterator[Pass]:
    """Each thing that was followed, once it has gone."""
    live: list[Pass] = []
    earlier: list[Sample] = []
    for span in spans:
        if span.after_cut or span.after_gap:
            yield from (one for one in live if span.after_cut or not one.is_parked)
            live, earlier = [one for one in live if span.after_gap and one.is_parked], []
        gone = [one for one in live if one.is_gone(span.samples[-1].time)]
        yield from gone
        live = [one for one in live if one not in gone]
        if earlier and len(span.samples) > 1 and span.samples[0].time - earlier[-1].time > _QUIET:
            # The samples between were dropped because nothing changed, so what was there has stood.
            earlier, span = span.samples[:1], replace(span, samples=span.samples[1:])
            for one in live:
                if not one.misses:
                    one.rest_until(earlier[0])
        live += _Step(live, span, earlier).run()
        earlier = span.samples
    yield from live


class _Step:
    """Move the live passes on to the end of one span."""

    def __init__(self, live: list[Pass], span: Span, earlier: list[Sample]) -> None:
        self.live, self.span, self.earlier = live, span, earlier
        self.now = span.samples[-1]
        self.size = span.picture.shape[1::-1]
        self.boxes, self.strength = span.detections.boxes, span.detections.strength
        self.vehicle = span.detections.vehicle
        self.moving = [one for one in live if earlier and not one.is_hidden]

    def run(self) -> list[Pass]:
        """Returns the passes that begin in the span."""
        samples = self.earlier[-1:] + self.span.samples
        forward, held = carry([p.box for p in self.moving], [p.speed for p in self.moving], samples, self.size)
        for one, path, holds in zip(self.moving, forward, held, strict=True):
            one.coast(stretch(samples[1:], path[1:], holds[1:]))
        matches = self._match()

        new = [j for j in np.flatnonzero(self.strength >= _SURE).tolist() if j not in matches.values()]
        reached = [one for one in self.earlier[:-1] if self.now.time - one.time <= LONGEST_REACH]
        history = reached + samples
        backward, held = carry(self.boxes[new], np.zeros((len(new), 2)), history[::-1], self.size)
        # Flow that fails forwards, as when a vehicle has only half entered, often holds backwards.
        lost = [i for i, one in enumerate(self.moving) if one not in matches]
        meeting = self._meeting(forward[lost, None], backward[None, :, len(samples) - 1 :: -1])
        matches |= {self.moving[lost[a]]: new[b] for a, b in best_pairs(meeting * (meeting >= _MATCH))}
        matches |= self._overtaken(matches)
        if self.now.time - samples[0].time <= _BRIEF:
            matches |= self._dashed(matches)

        sightings = self._sightings()
        for one in self.live:
            if one in matches:
                one.confirm(sightings[matches[one]], self.now)
            else:
                one.miss(self.now)
        taken = self.boxes[list(matches.values())]
        return [
            Pass(sightings[j], self.now, stretch(history, path[::-1], holds[::-1]))
            for j, path, holds in zip(new, backward, held, strict=True)
            if iou(self.boxes[j], taken).max(initial=0) < _MATCH
        ]

    def _match(self) -> dict[Pass, int]:
        """Pair passes with detections, each at the place flow gives or, if it is parked, where it stood."""
        flowed, entering, parked = np.zeros((3, len(self.live), 1, 4))
        has_left = np.zeros((len(self.live), len(self.boxes)), bool)
        slivers = are_slivers(self.boxes, self.size)
        for i, one in enumerate(self.live):
            if one in self.moving:
                flowed[i], has_left[i] = one.box, one.has_left(slivers, self.vehicle)
                if not one.is_parked:
                    entering[i] = one.entering_box
            if one.is_parked and one.is_still_there(self.now):
                parked[i] = one.known_box
        moved = np.maximum(iou(clipped(flowed, *self.size), self.boxes), iou(entering, self.boxes)) * ~has_left
        stood = iou(parked, self.boxes)
        moved *= moved >= np.where(self.strength >= _SURE, _MATCH, _UNSURE_MATCH)
        stood *= stood >= _PARKED_MATCH
        # In a tie, a detection goes to the pass that is better established and was seen more lately.
        standing = np.array([0.9 ** min(p.misses, 4) * min(len(p.kinds), 4) ** 0.3 for p in self.live])
        pairs = best_pairs(np.maximum(moved, stood) * standing[:, None] * (1 + self.strength))
        for i, j in pairs:
            if stood[i, j] > moved[i, j]:
                self.live[i].stay(self.now)
        return {self.live[i]: j for i, j in pairs}

    def _overtaken(self, matches: dict[Pass, int]) -> dict[Pass, int]:
        """Pair what is left by pace alone. Flow sticks to a post or a light that a vehicle passes behind."""
        lost = [one for one in self.moving if one not in matches]
        free = [j for j in np.flatnonzero(self.vehicle >= _SURE).tolist() if j not in matches.values()]
        fits = [iou(one.headed_for(self.now.time)[:, None], self.boxes[free]).max(0, initial=0) for one in lost]
        fit = np.reshape(fits, (len(lost), len(free)))
        return self._leapt(lost, free, fit * (fit >= _UNSURE_MATCH))

    def _dashed(self, matches: dict[Pass, int]) -> dict[Pass, int]:
        """Pair what is left by colour and size. Flow cannot keep up with what crosses the picture in a second."""
        lost = [one for one in self.moving if one not in matches and one.has_just_gone(self.now)]
        free = [j for j in np.flatnonzero(self.strength >= _SURE).tolist() if j not in matches.values()]
        fits = [[one.resembles(self.boxes[j], self.span.picture) for j in free] for one in lost]
        return self._leapt(lost, free, np.reshape(fits, (len(lost), len(free))))

    def _leapt(self, lost: list[Pass], free: list[int], fit: np.ndarray) -> dict[Pass, int]:
        found = {lost[a]: free[b] for a, b in best_pairs(fit)}
        for one, j in found.items():
            one.leap(self.boxes[j], self.now)
        return found

    def _meeting(self, forward: np.ndarray, backward: np.ndarray) -> np.ndarray:
        """How well paths agree. One that began cut off by the picture's edge need only lie within the other."""
        entering = covered(forward, backward).mean(-1) * (edges_touched(forward[..., 0, :], *self.size) > 0)
        leaving = covered(backward, forward).mean(-1) * (edges_touched(backward[..., -1, :], *self.size) > 0)
        # One vehicle can leave where another enters, so both must also go the same way at much the same speed.
        one, other = (centres(path[..., -1, :]) - centres(path[..., 0, :]) for path in (forward, backward))
        together = 2 * (one * other).sum(-1) > np.maximum((one**2).sum(-1), (other**2).sum(-1))
        within = np.maximum(entering, leaving) * together
        return np.maximum(iou(forward, backward).max(-1), _MATCH / _WITHIN * within)

    def _sightings(self) -> list[Sighting]:
        found = self.span.detections
        views = qualities(self.boxes, (self.strength + self.vehicle) / 2, *self.size)
        return [Sighting(*each, self.span.picture) for each in zip(self.boxes, found.kinds, views, strict=True)]
