"""`library.corrections` and `library.links`: where the user knows better than the models."""

from collections.abc import Iterable

import numpy as np

from roadsift.errors import UsageError
from roadsift.library.parts import Part, TrackLike, slots_of
from roadsift.search.filters import Names, cameras_named
from roadsift.store.edits import Edits, Verdict
from roadsift.store.timeline import Timeline
from roadsift.surveys.counts import type_named
from roadsift.surveys.journeys import check_verdicts
from roadsift.tracks.track import Track

UNDOABLE = ("type", "strike", "merge")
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
            edits.types[self._track(track).id] = type_named(type)
        return self._track(track)

    def strike(self, track: TrackLike) -> Track:
        """Leave out what is no vehicle, or is there twice. Nothing is deleted."""
        with self._editing() as edits:
            edits.struck = sorted({*edits.struck, self._track(track).id})
        return self._track(track)

    def merge(self, tracks: Iterable[TrackLike]) -> Track:
        """Make one track of the parts of a pass. It has the id, look, colour and type of the first given."""
        with self._editing() as edits:
            given = [tracks] if isinstance(tracks, TrackLike) else list(tracks)
            found = list(dict.fromkeys(self._reader.read(lambda now: now.tracks(slots_of(now, given)))))
            _check_mergeable(found)
            ids = [one for track in found for one in (track.id, *track.merged)]
            edits.merges = [group for group in edits.merges if set(ids).isdisjoint(group)] + [ids]
            _check_links(edits)
        return self._track(ids[0])

    def undo(self, track: TrackLike, what: str | None = None) -> Track:
        """Undo its "type", "strike" or "merge", or else all three."""
        if what not in (None, *UNDOABLE):
            raise UsageError(f"What can be undone is one of {', '.join(UNDOABLE)}, not '{what}'.")
        with self._editing() as edits:
            shown = self._track(track).id
            if what in (None, "type"):
                edits.types.pop(shown, None)
            if what in (None, "strike"):
                edits.struck = [one for one in edits.struck if one != shown]
            if what in (None, "merge"):
                edits.merges = [group for group in edits.merges if shown not in group]
        return self._track(track)


class Links(Part):
    """Verdicts on pairs of tracks, which `journeys` honours."""

    def all(self) -> list[Verdict]:
        edits = self._edits()
        return [Verdict(pair, same) for same in (True, False) for pair in edits.links(same)]

    def confirm(self, one: TrackLike, other: TrackLike) -> None:
        self._judge(one, other, True)

    def reject(self, one: TrackLike, other: TrackLike) -> None:
        self._judge(one, other, False)

    def withdraw(self, one: TrackLike, other: TrackLike) -> None:
        self._judge(one, other, None)

    def _judge(self, one: TrackLike, other: TrackLike, same: bool | None) -> None:
        with self._editing() as edits:
            first, second = self._track(one), self._track(other)
            if first.id == second.id:
                raise UsageError(f"A link needs two tracks, and both of these are {first.id}.")
            if same and (struck := [track.id for track in (first, second) if track.struck]):
                raise UsageError(f"{struck[0]} is struck out, so it is in no journey. Undo that first.")
            ends = {first.id, *first.merged}, {second.id, *second.merged}
            edits.verdicts = [old for old in edits.verdicts if any(end.isdisjoint(old.tracks) for end in ends)]
            if same is not None:
                edits.verdicts.append(Verdict((first.id, second.id), same))
                _check_links(edits)


def _check_links(edits: Edits) -> None:
    check_verdicts(edits.links(same=True), edits.links(same=False))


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
