"""`library.cases`: sightings saved under a name, with notes."""

from datetime import UTC, datetime
from pathlib import Path

from roadsift.errors import NotFoundError, UsageError
from roadsift.exports.evidence import Exhibit, Exported
from roadsift.exports.report import Case, Sighting, export_case, report_html
from roadsift.library.parts import Part, PathLike, TrackLike, exhibit_of, id_of, tracks_held
from roadsift.store.edits import CaseRecord, Edits, Entry
from roadsift.store.timeline import Timeline

LONGEST_NAME, LONGEST_NOTE = 100, 10_000


class Cases(Part):
    """A name is found in any letter case. Each change returns the case as it then is."""

    def all(self) -> list[Case]:
        return [self._case(record) for record in sorted(self._edits().cases, key=lambda one: one.name.casefold())]

    def get(self, name: str) -> Case:
        return self._case(_named(self._edits(), name))

    def create(self, name: str, note: str = "") -> Case:
        with self._editing() as edits:
            edits.cases.append(CaseRecord(_new_name(edits, name), _note(note), _now()))
        return self.get(name)

    def change(self, name: str, *, new_name: str | None = None, note: str | None = None) -> Case:
        with self._editing() as edits:
            record = _named(edits, name)
            record.name = record.name if new_name is None else _new_name(edits, new_name, record)
            record.note = record.note if note is None else _note(note)
        return self._case(record)

    def delete(self, name: str) -> None:
        with self._editing() as edits:
            edits.cases.remove(_named(edits, name))

    def add(self, name: str, track: TrackLike, note: str | None = None) -> Case:
        """Creates the case if need be. For a sighting that it has, the note replaces the old one."""
        with self._editing() as edits:
            found = self._track(track)
            if (record := _find(edits, name)) is None:
                edits.cases.append(record := CaseRecord(_new_name(edits, name), "", _now()))
            if not (entries := [one for one in record.entries if one.track in found.parts]):
                record.entries.append(Entry(found.id, _note(note or ""), _now()))
            for number, entry in enumerate(entries if note is not None else ()):
                entry.note = "" if number else _note(note or "")
        return self._case(record)

    def remove(self, name: str, track: TrackLike) -> Case:
        with self._editing() as edits:
            record = _named(edits, name)
            held = self._reader.read(lambda now: tracks_held(now, track))
            ids = held[0].parts if held else [id_of(track)]
            if not any(entry.track in ids for entry in record.entries):
                raise NotFoundError(f"The case '{record.name}' has no sighting '{id_of(track)}'.")
            record.entries = [entry for entry in record.entries if entry.track not in ids]
        return self._case(record)

    def export(self, name: str, out: PathLike) -> Exported:
        """Write report.html with the clips, stills and hashes, into a new folder or a ZIP file."""
        case = self.get(name)
        return export_case(case, self._exhibits(case), Path(out).expanduser())

    def report(self, name: str) -> str:
        """The report's HTML alone, for which no footage is read."""
        case = self.get(name)
        return report_html(case, self._exhibits(case), {})

    def _exhibits(self, case: Case) -> dict[str, Exhibit]:
        return self._reader.read(lambda now: {one.id: exhibit_of(now, one.id) for one in case.sightings if one.track})

    def _case(self, record: CaseRecord) -> Case:
        return Case(record.name, record.note, record.created, self._reader.read(lambda now: _sightings(record, now)))


def _sightings(record: CaseRecord, timeline: Timeline) -> list[Sighting]:
    """Entries whose tracks were merged since are one sighting, with all their notes."""
    slots = timeline.shown_slots([entry.track for entry in record.entries])
    tracks, found = iter(timeline.tracks(slots[slots >= 0])), dict[str, Sighting]()
    for entry, slot in zip(record.entries, slots, strict=True):
        track = next(tracks) if slot >= 0 else None
        earlier = found.get(shown := track.id if track else entry.track, Sighting(shown, "", entry.added, track))
        found[shown] = Sighting(shown, "\n".join(filter(None, [earlier.note, entry.note])), earlier.added, track)
    return sorted(found.values(), key=lambda one: one.track.start.timestamp() if one.track else float("inf"))


def _find(edits: Edits, name: str) -> CaseRecord | None:
    return next((case for case in edits.cases if case.name.casefold() == name.strip().casefold()), None)


def _named(edits: Edits, name: str) -> CaseRecord:
    if (record := _find(edits, name)) is None:
        known = ", ".join(case.name for case in edits.cases) or "none"
        raise NotFoundError(f"No case is called '{name}'. The cases are: {known}.")
    return record


def _new_name(edits: Edits, name: str, of: CaseRecord | None = None) -> str:
    if not name.strip() or not name.strip().isprintable() or len(name.strip()) > LONGEST_NAME:
        raise UsageError(f"A case's name is one line of 1 to {LONGEST_NAME} characters.")
    if (other := _find(edits, name)) and other is not of:
        raise UsageError(f"There is a case called '{other.name}' already.")
    return name.strip()


def _note(text: str) -> str:
    if len(text) > LONGEST_NOTE:
        raise UsageError(f"A note has at most {LONGEST_NOTE:,} characters, and this one has {len(text):,}.")
    return text.strip().encode(errors="replace").decode()


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
