"""Keep what users said with its tracks, when a file that grew or changed is read again and the ids are others."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from roadsift.store.edits import Edits
from roadsift.store.records import Source
from roadsift.store.showing import as_indexed
from roadsift.store.timeline import Timeline
from roadsift.tracks.anchors import SAME, Anchor, place_of


def anchors_of(timeline: Timeline, ids: Collection[str]) -> dict[str, Anchor]:
    """Of those that the library holds."""
    slots = timeline.stored_slots(list(ids))
    slots = slots[slots >= 0]
    found = zip(as_indexed(timeline, slots), timeline.sources(slots), strict=True)
    return {track.id: Anchor.of(track.path, source.fingerprint, source.path) for track, source in found}


def reattach(edits: Edits, timeline: Timeline, sources: dict[str, Source]) -> int:
    """Returns how many were not found again. Those get an id that no track has, so that their notes stay."""
    at_place, sought = defaultdict(list), defaultdict(list)
    for source in sources.values():
        at_place[place_of(source.path)].append(source)
    now = anchors_of(timeline, edits.anchors)
    for one, anchor in edits.anchors.items():
        heirs = [sources[anchor.source]] if anchor.source in sources else at_place[anchor.place]
        heir = max(heirs, key=lambda source: source.files[0].mtime_ns, default=None)
        if one in now and (now[one].frames, now[one].boxes) == (anchor.frames, anchor.boxes):
            edits.anchors[one] = now[one]  # the file may have moved
        elif heir and heir.complete:
            sought[heir.fingerprint].append(one)

    renamed: dict[str, str] = {}
    fingerprints, files = timeline.source_column("fingerprint"), timeline.files
    for content, ids in sought.items():
        tracks = as_indexed(timeline, np.flatnonzero(timeline.stored & (files == fingerprints.index(content).as_py())))
        for one in ids:
            fit, best = max(((edits.anchors[one].fit(track.path), track.id) for track in tracks), default=(0, ""))
            renamed[one] = best if fit >= SAME else "x" + one[1:]
    edits.rename(renamed)
    ids_now = set(renamed.values())
    found = anchors_of(timeline, ids_now)
    edits.anchors = {one: anchor for one, anchor in edits.anchors.items() if one not in ids_now} | found
    return len(ids_now - found.keys())
