"""A sighting as evidence: the original stream, a still, and a manifest with hashes."""

import json
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from importlib.metadata import version
from pathlib import Path
from typing import Any

from PIL import Image

from roadsift.errors import MissingFootageError, UsageError
from roadsift.exports.delivery import delivering
from roadsift.exports.originals import as_jpeg, opened, original, pixels_at
from roadsift.footage.files import fingerprint, kind_of
from roadsift.store.records import FileState, Source
from roadsift.tracks.track import Track, View

MARGIN = 2.0
LEAD = "A match is a lead to check, not proof of identity. roadsift reads neither number plates nor faces."
_CONTAINERS = (".mp4", ".mov", ".mkv")
_STILL, _MANIFEST = ".still.jpg", ".manifest.json"


@dataclass(frozen=True)
class Exported:
    files: list[Path]
    failures: list[str] = field(default_factory=list)
    """Why some sightings of a case, or some files of a long track, have no clip."""

    def summary(self) -> dict[str, Any]:
        return {"files": [str(file) for file in self.files], "failures": self.failures}


@dataclass(frozen=True)
class Exhibit:
    """A track with what is needed to cut it out of its footage."""

    track: Track
    pieces: Sequence[tuple[Track, Source]]
    """Its part in each file, in order of time."""
    best: View

    @property
    def main(self) -> tuple[Track, Source]:
        """The piece that holds the best view."""
        return next(one for one in self.pieces if one[0].id == self.track.id)

    def lead(self, piece: Track) -> float:
        """Where a piece's file starts, in seconds from the start of the first."""
        return (piece.file_start - self.track.file_start).total_seconds()

    def piece_at(self, at: float | None) -> tuple[Track, Source]:
        """The latest to have begun by some seconds from the start of the first file. By default the main one."""
        if at is None:
            return self.main
        begun = [one for one in self.pieces if self.lead(one[0]) + one[0].offset <= at + 0.001]
        return begun[-1] if begun else self.pieces[0]


def export_clip(exhibit: Exhibit, out: Path, margin: float) -> Exported:
    """`out` is a folder, the name of the clip, or a ZIP file."""
    if not 0 <= margin <= 3600:
        raise UsageError(f"The margin is from 0 to 3600 seconds, not {margin}.")
    is_named = out.suffix.lower() in _CONTAINERS and not out.is_dir()
    if not is_named and kind_of(out.name) and not out.is_dir():
        raise UsageError(
            f"Cannot write a clip as {out.name}. Give a folder, or a name that ends in .mp4, .mkv or .zip."
        )
    with delivering(out.parent if is_named else out) as (folder, files):
        name = out.stem if is_named else exhibit.track.id
        manifest = Cutter(folder, margin).cut(exhibit, name, out.suffix if is_named else None)
    return Exported(files, manifest["missing"])


class Cutter:
    """Writes exhibits into a folder. Each source is read through once, to prove that it is what was indexed."""

    def __init__(self, folder: Path, margin: float = MARGIN) -> None:
        self._folder, self._margin = folder, margin
        self._proven: dict[str, FileState] = {}

    def cut(self, exhibit: Exhibit, name: str, suffix: str | None = None) -> dict[str, Any]:
        """Returns the manifest. Only the file of the best view must be there: a recorder deletes its oldest."""
        pieces, missing = [], []
        for piece, source in exhibit.pieces:
            try:
                if source.fingerprint not in self._proven:
                    self._proven[source.fingerprint] = original(source, trusting=False)
                pieces.append((piece, source))
            except MissingFootageError as error:
                if piece.id == exhibit.track.id:
                    raise
                missing.append(str(error))
        names = [name, *(f"{name}-{number}" for number in range(2, len(pieces) + 1))]
        clips = [self._clip(*piece, one, suffix) for piece, one in zip(pieces, names, strict=True)]
        manifest = {
            "track": exhibit.track.summary(),
            "clips": clips,
            "missing": missing,
            "still": self._still(exhibit, name),
            "exported": datetime.now(UTC).isoformat(timespec="seconds"),
            "software": f"roadsift {version('roadsift')}",
            "caution": LEAD,
        }
        for _, source in pieces:
            if (file := self._proven[source.fingerprint]) not in source.likely_files():
                raise MissingFootageError(f"{file.path} changed while it was being read.", file.path)
        (self._folder / f"{name}{_MANIFEST}").write_text(json.dumps(manifest, indent=2))
        return manifest

    def _clip(self, track: Track, source: Source, name: str, suffix: str | None) -> dict[str, Any]:
        file = self._proven[source.fingerprint]
        if source.kind == "video":
            video = opened(source, file.path)
            out, times = self._folder / f"{name}{suffix or video.suffix}", track.path.times
            start, end = video.copy(max(times[0] - self._margin, 0), times[-1] + self._margin, out)
            method = f"The {video.codec} stream, copied without re-encoding from a key frame. No sound."
        else:
            out, start, end = self._folder / f"{name}{file.path.suffix}", 0, 0
            method = "The picture, copied whole."
            shutil.copyfile(file.path, out)
        began = _moment(track, 0)
        origin = {"path": str(file.path), "sha256": source.fingerprint, "bytes": file.size, "start": began}
        correction = (track.file_start - source.start).total_seconds()
        clock = {"start_from": source.origin, "clock_correction": round(correction, 3) or 0.0, "zone": track.zone}
        times_of = {"start": _moment(track, start), "end": _moment(track, end), "time_is_guess": track.time_is_guess}
        place = {"offset": round(start, 3), "duration": round(end - start, 3), "method": method}
        return _hashed(out) | times_of | place | {"source": origin | clock | {"damage": source.damage}}

    def _still(self, exhibit: Exhibit, name: str) -> dict[str, Any]:
        (track, source), best, out = exhibit.main, exhibit.best, self._folder / f"{name}{_STILL}"
        pixels = pixels_at(source, self._proven[source.fingerprint].path, best.offset)
        out.write_bytes(as_jpeg(Image.fromarray(pixels), quality=95))
        box = [round(side, 1) for side in best.box]
        return _hashed(out) | {"time": _moment(track, best.offset), "offset": round(best.offset, 3), "box": box}


def exported_from(paths: Sequence[Path], held: Callable[[], set[str]]) -> set[Path]:
    """The clips and stills among `paths` that were cut from footage with one of the `held` fingerprints."""
    stills, found = [path for path in paths if path.name.endswith(_STILL)], set[Path]()
    fingerprints = held() if stills else set()
    for still in stills:
        with suppress(OSError, ValueError, LookupError, TypeError):  # then it is no manifest of ours
            clips = json.loads(still.with_name(still.name.removesuffix(_STILL) + _MANIFEST).read_bytes())["clips"]
            if all(clip["source"]["sha256"] in fingerprints for clip in clips):
                found |= {still, *(still.with_name(clip["file"]) for clip in clips)}
    return found.intersection(paths)


def _hashed(file: Path) -> dict[str, Any]:
    return {"file": file.name, "sha256": fingerprint(file), "bytes": file.stat().st_size}


def _moment(track: Track, offset: float) -> str:
    return track.local(track.file_start + timedelta(seconds=offset)).isoformat(timespec="milliseconds")
