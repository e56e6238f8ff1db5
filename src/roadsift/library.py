"""`Library`, the Python API. It only joins the parts."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from platformdirs import user_data_path

from roadsift.errors import UsageError
from roadsift.exports import sheet, tables
from roadsift.footage.files import find_media, kind_of
from roadsift.inference.engine import Engine
from roadsift.inference.runner import choose_device
from roadsift.intake import cameras
from roadsift.intake.report import IndexReport, Request
from roadsift.models.choice import DEFAULT_MODELS, choose_models
from roadsift.progress import Progress
from roadsift.search.filters import Filters, Moment, Names, cameras_named, known_labels, select
from roadsift.search.looks import RIVALS
from roadsift.search.photos import Photo
from roadsift.search.queries import Query, Searcher
from roadsift.search.ranking import Hit
from roadsift.search.space import IdentitySpace
from roadsift.store.manifest import FORMAT, read_models
from roadsift.store.reader import Reader
from roadsift.store.tables import Store
from roadsift.store.timeline import Timeline
from roadsift.tracks.track import Track, View

if TYPE_CHECKING:
    from roadsift.intake.using import UseReport

PathLike = str | os.PathLike[str]
TrackLike = str | Track | Hit


class Library:
    """The tracks found in some footage, in a folder of their own. Threads can share one.

    Args:
        path: The folder, which `index` creates. By default ROADSIFT_LIBRARY, or else the user's data folder.
        detector, embedder: A Hugging Face name or a folder, for a new library. An old one keeps its own.
        progress: Told how far long jobs are.
    """

    def __init__(
        self,
        path: PathLike | None = None,
        *,
        detector: str | None = None,
        embedder: str | None = None,
        progress: Progress | None = None,
    ) -> None:
        where = path or os.environ.get("ROADSIFT_LIBRARY") or user_data_path("roadsift") / "library"
        self.path = Path(where).expanduser().absolute()
        self._progress = progress or Progress()
        self._store = Store(self.path, choose_models(read_models(self.path), detector=detector, embedder=embedder))
        self._engines = lru_cache(2)(lambda models, device: Engine(models, device, self._progress))
        self._reader, self._searcher = Reader(self._store), Searcher(self._progress)

    def index(
        self,
        paths: PathLike | Iterable[PathLike],
        *,
        crops: bool | None = None,
        camera: str | None = None,
        start: Moment = None,
        timezone: str | None = None,
        fps: float | None = None,
        device: str = "auto",
    ) -> IndexReport:
        """Add the videos and pictures under `paths`, reading only those that are new or changed.

        A file that fails is named in the report's `failures`, and the others are indexed. docs/footage.md
        explains the options.
        """
        from roadsift.intake.run import take_in  # decoding and following, which a search does not need

        roots = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
        request, engine = Request(crops, camera, start, timezone, fps), self._engine(choose_device(device))
        files, problems = find_media(roots, skip=[self.path])
        if not files and not problems:
            raise UsageError(f"There is no video or picture in {', '.join(map(str, roots))}.")
        report = IndexReport(failures={path: f"{path} {reason}." for path, reason in problems})
        if self._store.models != DEFAULT_MODELS and not self._store.follow_manifest():
            engine.load()  # a model that does not work must not be recorded as the library's
        began = time.perf_counter()
        with self._store.writing():
            loading = take_in(files, request, self._store, self._reader, engine, report, self._progress)
        self._identity_space()
        report.seconds = time.perf_counter() - began - loading
        if report.tracks:
            engine.text.embed_fixed(RIVALS)  # once on each machine, so that the first search is quick too
        return report

    def search(
        self,
        text: str | Sequence[str] | None = None,
        *,
        photo: Photo | None = None,
        box: Sequence[float] | None = None,
        like: TrackLike | None = None,
        right: TrackLike | Iterable[TrackLike] | None = None,
        wrong: TrackLike | Iterable[TrackLike] | None = None,
        limit: int = 20,
        rerank: bool = False,
        **filters: Unpack[Filters],
    ) -> list[Hit]:
        """The tracks that best fit sentences, a photo or another track, best first. Filters alone list them by time.

        Args:
            photo: A crop, or a scene whose most prominent vehicle is meant, unless `box` marks another.
            box: Left, top, right and bottom in the photo's pixels.
            right, wrong: Earlier hits to learn from. The right ones come first, and the wrong ones are left out.
            rerank: Order the nearest tracks to a photo or a track by their shared neighbours.
            filters: Narrow the tracks before they are ranked: camera, after, before, colour, type, motion, label
                and region. docs/search.md explains them.
        """
        sentences, example = [text] if isinstance(text, str) else text, None if like is None else _id_of(like)
        query = Query(sentences, photo, box, example, _ids_of(right), _ids_of(wrong), limit, rerank, filters)
        return self._reader.read(lambda now: self._searcher.answer(query, now, self._engines(now.models, "cpu")))

    def tracks(self, **filters: Unpack[Filters]) -> list[Track]:
        """The tracks, in order of time."""
        return self._reader.read(lambda now: now.tracks(now.in_time(select(now, filters))))

    def views(self, track: TrackLike) -> tuple[View, ...]:
        """A track's stored pictures, best first."""
        return self._reader.read(lambda now: now.views([_id_of(track)])).get(_id_of(track), ())

    def cameras(self) -> list[cameras.CameraInfo]:
        return cameras.describe_cameras(self._store, self._timeline())

    def rename_camera(self, name: str, new_name: str) -> None:
        timeline = self._timeline()
        if new_name.strip() in timeline.cameras and new_name.strip() != timeline.camera_named(name):
            raise UsageError(f"There is a camera called '{new_name}' already. To join the two, merge them.")
        self.merge_cameras([name], new_name)

    def merge_cameras(self, names: Sequence[str], into: str) -> None:
        """Make several cameras one, under one of their names or a new one."""
        known = [self._timeline().camera_named(name) for name in names]
        with self._store.writing():
            cameras.rename(self._store, known, into)

    def set_clock(
        self, camera: str, *, shift: float | None = None, start: Moment = None, timezone: str | None = None
    ) -> None:
        """Correct a camera's clock, for its footage now and later.

        Args:
            shift: Seconds to add to the times that it recorded. It replaces an earlier shift.
            start: Or the true time of its first frame, from which the shift is worked out.
            timezone: The zone in which its local times are read.
        """
        name = self._timeline().camera_named(camera)
        with self._store.writing():
            cameras.set_clock(self._store, name, shift, start, timezone)

    def use(self, model: PathLike, *, device: str = "auto") -> "UseReport":
        """Take up a model folder from `train reid`, `attributes`, `classify` or `retrieval`. "default" drops them all.

        No footage is read. If it is interrupted, the library works on as before.
        """
        from roadsift.intake.using import use_model

        self._timeline()  # refuses a folder that is no library yet
        with self._store.writing():
            folder, timeline = Path(model).expanduser(), self._timeline()
            report = use_model(self._store, timeline, folder, choose_device(device), self._progress)
        self._identity_space()
        return report

    def info(self) -> dict[str, Any]:
        """What the library holds, as plain values."""
        found, sources = self.cameras(), self._store.sources().values()
        return {
            "path": str(self.path),
            "format": FORMAT,
            "models": {role: asdict(model) for role, model in self._store.models.by_role().items()},
            "labels": known_labels(self._timeline()),
            "cameras": len(found),
            "files": len(sources),
            "tracks": sum(camera.tracks for camera in found),
            "footage_seconds": round(sum(camera.footage_seconds for camera in found), 2),
            "bytes": sum(file.stat().st_size for file in self.path.rglob("*") if file.is_file()),
            "damaged": sorted(str(source.path) for source in sources if source.damage),
            "unfinished": sorted(str(source.path) for source in sources if not source.complete),
        }

    def export_csv(self, out: PathLike, **filters: Unpack[Filters]) -> int:
        """Write a row per track, and return how many."""
        if kind_of(Path(out).name) or Path(out).is_dir():
            raise UsageError(f"{out} is a folder or is named like footage. Give a name that ends in .csv.")
        tracks = self.tracks(**filters)
        tables.write_csv(tracks, Path(out))
        return len(tracks)

    def export_mot(self, out: PathLike, *, camera: Names = None) -> dict[Path, Path]:
        """Write CAMERA/STEM.txt under `out` for each video, and return the file of each."""
        timeline, names = self._timeline(), {key: one.name for key, one in self._store.cameras().items()}
        wanted = cameras_named(timeline, camera) or timeline.cameras
        videos = [(names[s.camera], s.path) for s in self._store.sources().values() if s.kind == "video"]
        videos = sorted(video for video in videos if video[0] in wanted)
        written = tables.write_mot(videos, self.tracks(camera=camera), Path(out))
        return {video: file for (_, video), file in zip(videos, written, strict=True)}

    def export_dataset(self, out: PathLike, **filters: Unpack[Filters]) -> int:
        """Write the tracks' views as training data, into a new folder. Returns the number of tracks."""
        from roadsift.exports.dataset import write_dataset

        return write_dataset(self.tracks(**filters), self._timeline(), Path(out))

    def save_sheet(self, hits: Sequence[Hit], out: PathLike) -> None:
        """Draw hits on a contact sheet, as PNG or JPEG."""
        views = self._reader.read(lambda now: now.views([hit.track.id for hit in hits[: sheet.MOST_HITS]]))
        sheet.write_sheet(hits, views, Path(out))

    def _engine(self, device: str) -> Engine:
        self._store.follow_manifest()
        return self._engines(self._store.models, device)

    def _timeline(self) -> Timeline:
        return self._reader.timeline()

    def _identity_space(self) -> IdentitySpace | None:
        """None for a library without tracks."""
        return self._reader.read(lambda now: self._searcher.space(now) if now.present.any() else None)


def _id_of(track: TrackLike) -> str:
    return track.strip().lower() if isinstance(track, str) else (track.track if isinstance(track, Hit) else track).id


def _ids_of(tracks: TrackLike | Iterable[TrackLike] | None) -> list[str]:
    return [_id_of(track) for track in ([tracks] if isinstance(tracks, TrackLike) else tracks or ())]
