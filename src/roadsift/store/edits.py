"""edits.json: all that users have said, kept apart from what indexing wrote.

It has a lock of its own, so a running `index` does not hold it up.
"""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from roadsift.errors import BusyError
from roadsift.files import unwritable
from roadsift.store.json_files import parse_record, write_record
from roadsift.store.rows import stamp
from roadsift.tracks.anchors import Anchor

_LONGEST_WAIT = 60


@dataclass(frozen=True)
class Verdict:
    tracks: tuple[str, str]
    same: bool
    """Whether the two show one vehicle."""

    def summary(self) -> dict[str, Any]:
        return {"tracks": list(self.tracks), "same": self.same}


@dataclass
class Entry:
    track: str
    note: str
    added: str


@dataclass
class CaseRecord:
    name: str
    note: str
    created: str
    entries: list[Entry] = field(default_factory=list)


@dataclass
class Edits:
    types: dict[str, str] = field(default_factory=dict)
    struck: list[str] = field(default_factory=list)
    merges: list[list[str]] = field(default_factory=list)
    """The first of each gives its id to all."""
    verdicts: list[Verdict] = field(default_factory=list)
    cases: list[CaseRecord] = field(default_factory=list)
    layouts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By camera key."""
    anchors: dict[str, Anchor] = field(default_factory=dict)
    """Of every track that is named above."""
    forgotten_times: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    """By camera key, in seconds since 1970 on its own clock."""
    forgotten_tracks: list[Anchor] = field(default_factory=list)
    forgettings: int = 0
    """Tells other processes that what they have derived may hold something forgotten."""

    @cached_property
    def corrections_stamp(self) -> int:
        return stamp(self.types, self.struck, self.merges, self.verdicts)

    def tracks_named(self) -> set[str]:
        lists = [*self.merges, *(verdict.tracks for verdict in self.verdicts), self.types, self.struck]
        return {one for ids in lists for one in ids} | {entry.track for case in self.cases for entry in case.entries}

    def rename(self, ids: Mapping[str, str | None]) -> None:
        """Give some tracks other ids. All that was said of one that gets None is dropped."""

        def renamed(old: list[str] | tuple[str, ...]) -> list[str]:
            return list(dict.fromkeys(new for one in old if (new := ids.get(one, one))))

        self.types = {new: kind for one, kind in self.types.items() for new in renamed([one])}
        self.anchors = {new: anchor for one, anchor in self.anchors.items() for new in renamed([one])}
        self.struck = renamed(self.struck)
        self.merges = [group for group in map(renamed, self.merges) if len(group) > 1]
        pairs = ((renamed(verdict.tracks), verdict.same) for verdict in self.verdicts)
        self.verdicts = [Verdict((pair[0], pair[1]), same) for pair, same in pairs if len(pair) == 2]
        for case in self.cases:
            case.entries = [replace(entry, track=new) for entry in case.entries for new in renamed([entry.track])]

    def links(self, same: bool) -> list[tuple[str, str]]:
        """The confirmed or the rejected pairs, under the ids that merging has left."""
        leaders = {one: group[0] for group in self.merges for one in group}
        pairs = (verdict.tracks for verdict in self.verdicts if verdict.same == same)
        named = ((leaders.get(one, one), leaders.get(other, other)) for one, other in pairs)
        return [(one, other) for one, other in named if one != other]


class EditsFile:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "edits.json"
        self._held: tuple[bytes | None, Edits] = None, Edits()

    def read(self) -> Edits:
        """As they are now. The result is shared, and must not be changed."""
        content, held = self._content(), self._held
        if content != held[0]:
            held = self._held = content, self._parsed(content)
        return held[1]

    @contextmanager
    def changing(self) -> Iterator[Edits]:
        """Edits to change in place, while other writers wait. If the block fails, nothing is saved."""
        with self.held():
            yield (edits := self._parsed(self._content()))
            edits.anchors = {one: edits.anchors[one] for one in sorted(edits.tracks_named() & edits.anchors.keys())}
            if edits != self.read():
                write_record(self._path, edits)

    def held(self) -> AbstractContextManager[object]:
        """Keep others from changing them."""
        try:
            return FileLock(self._path.with_name(".editor"), timeout=_LONGEST_WAIT).acquire()
        except Timeout:
            raise BusyError(f"Another roadsift is not letting go of {self._path}. Try again.") from None
        except OSError as error:
            raise unwritable(self._path, error) from error

    def _content(self) -> bytes | None:
        return self._path.read_bytes() if self._path.exists() else None

    def _parsed(self, content: bytes | None) -> Edits:
        return Edits() if content is None else parse_record(content, Edits, self._path)
