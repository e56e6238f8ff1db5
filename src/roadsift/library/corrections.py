"""`library.corrections` and `library.links`: where the user knows better than the models."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from roadsift.errors import UsageError
from roadsift.library.parts import Part, TrackLike, id_of, links_of, slots_of
from roadsift.search.filters import Names, cameras_named
from roadsift.store.edits import Edits, Verdict
from roadsift.store.timeline import Timeline
from roadsift.surveys.counts import type_named
from roadsift.surveys.journeys import check_verdicts
from roadsift.tracks.track import Track

UNDOABLE = ("type", "strike", "merge", "join")
LONGEST_GAP = 600
"""Seconds between the parts of one pass."""


class Corrections(Part):
    """Each applies at once to searches, counts, journeys and exports, and returns the track as it then is."""

    def all(self, camera: Names = None) -> list[Track]:
        """The corrected tracks, struck ones too, in order of time."""

        def corrected(now: Timeline) -> list[Track]:
            chosen = np.isin(np.arange(now.size), now.corrections.corrected)
            wanted = cameras_named(now, camera) or now.cameras
            return [track for track in now.tracks(now.in_time(chosen)) if track.camera in wanted]

        return self._reader.read(corrected)

    def retype(self, track: TrackLike, type: str) -> Track:
        with self._editing() as edits:
            pieces = self._reader.read(lambda now: _pieces(now, track))
            edits.types = {one: kind for one, kind in edits.types.items() if one not in pieces}
            edits.types[self._track(track).id] = type_named(type)
        return self._track(track)

    def strike(self, track: TrackLike) -> Track:
        """Leave out what is no vehicle, or is there twice. Nothing is deleted."""
        with self._editing() as edits:
            edits.struck = sorted({*edits.struck, *self._reader.read(lambda now: _pieces(now, track))})
        return self._track(track)

    def merge(self, tracks: Iterable[TrackLike]) -> Track:
        """Make one track of the parts of a pass. It has the id, look, colour and type of the first given."""
        with self._editing() as edits:
            given = [tracks] if isinstance(tracks, TrackLike) else list(tracks)
            found = list(dict.fromkeys(self._reader.read(lambda now: now.tracks(slots_of(now, given)))))
            _check_mergeable(found)
            ids = [one for track in found for one in (track.id, *track.merged)]
            parts = {one for track in found for one in track.parts}
            edits.merges = [group for group in edits.merges if parts.isdisjoint(group)] + [ids]
            _check_links(self._reader.timeline(), edits)
        return self._track(ids[0])

    def undo(self, track: TrackLike, what: str | None = None) -> Track:
        """Undo its "type", "strike" or "merge", or else all three. "join" parts it again between its files."""
        if what not in (None, *UNDOABLE):
            raise UsageError(f"What can be undone is one of {', '.join(UNDOABLE)}, not '{what}'.")
        with self._editing() as edits:
            pieces = self._reader.read(lambda now: _pieces(now, track))
            if what in (None, "type"):
                edits.types = {one: kind for one, kind in edits.types.items() if one not in pieces}
            if what in (None, "strike"):
                edits.struck = [one for one in edits.struck if one not in pieces]
            if what in (None, "merge"):
                edits.merges = [group for group in edits.merges if set(pieces).isdisjoint(group)]
            if what == "join":
                edits.verdicts += [Verdict(pair, False) for pair in pairwise(pieces)]
        return self._track(track)


class Links(Part):
    """Verdicts on pairs of tracks, which `journeys` honours."""

    def all(self) -> list[Verdict]:
        edits, now = self._edits(), self._reader.timeline()
        return [Verdict(pair, same) for same in (True, False) for pair in links_of(now, edits, same)]

    def confirm(self, one: TrackLike, other: TrackLike) -> None:
        self._judge(one, other, True)

    def reject(self, one: TrackLike, other: TrackLike) -> None:
        """Of two pieces of a joined track, it undoes the join before the later."""
        self._judge(one, other, False)

    def withdraw(self, one: TrackLike, other: TrackLike) -> None:
        self._judge(one, other, None)

    def _judge(self, one: TrackLike, other: TrackLike, same: bool | None) -> None:
        with self._editing() as edits:
            first, second = self._track(one), self._track(other)
            pieces = self._reader.read(lambda now: _pieces(now, one))
            if same is False and len(named := {id_of(one), id_of(other)} & {*pieces}) == 2:
                later = max(map(pieces.index, named))
                edits.verdicts.append(Verdict((pieces[later - 1], pieces[later]), False))
                return
            if first.id == second.id:
                raise UsageError(f"A link needs two tracks, and both of these are {first.id}.")
            if same and (struck := [track.id for track in (first, second) if track.struck]):
                raise UsageError(f"{struck[0]} is struck out, so it is in no journey. Undo that first.")
            ends = set(first.parts), set(second.parts)
            edits.verdicts = [old for old in edits.verdicts if any(end.isdisjoint(old.tracks) for end in ends)]
            if same is not None:
                edits.verdicts.append(Verdict((first.id, second.id), same))
                _check_links(self._reader.timeline(), edits)


def _pieces(timeline: Timeline, track: TrackLike) -> list[str]:
    """The ids that a track has in each of a recorder's files, in order of time."""
    return timeline.ids.take(timeline.corrections.pieces(slots_of(timeline, track)[0])).to_pylist()


def _check_links(timeline: Timeline, edits: Edits) -> None:
    check_verdicts(links_of(timeline, edits, same=True), links_of(timeline, edits, same=False))


def _check_mergeable(tracks: list[Track]) -> None:
    if len(tracks) < 2:
        raise UsageError("Give two or more different tracks to merge.")
    if len({track.camera for track in tracks}) > 1:
        raise UsageError("Only tracks of one camera can be merged. Across cameras, confirm a link.")
    until = min(track.start for track in tracks)
    for track in sorted(tracks, key=lambda track: track.start):
        if track.struck or len(track.path.rows) < 2:
            raise UsageError(f"{track.id} is {'struck out' if track.struck else 'a still'}, and cannot be merged.")
        if (track.start - until).total_seconds() > LONGEST_GAP:
            raise UsageError(
                f"{track.id} starts over {LONGEST_GAP // 60} minutes after the others, so it is another pass."
            )
        until = max(until, track.end)
