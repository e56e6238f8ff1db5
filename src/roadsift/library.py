"""`Library`, the Python API. It only joins the parts."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from platformdirs import user_data_path

from roadsift.errors import UsageError
from roadsift.exports import sheet, tables
from roadsift.footage.files import find_media, kind_of
from roadsift.footage.pictures import as_rgb, read_picture
from roadsift.inference.engine import Engine
from roadsift.inference.runner import choose_device
from roadsift.intake import cameras
from roadsift.intake.report import IndexReport, Request
from roadsift.models.choice import DEFAULT_MODELS, choose_models
from roadsift.progress import Progress
from roadsift.search import identity, photos
from roadsift.search.filters import Moment, select
from roadsift.search.ranking import Hit, Scorer, rank
from roadsift.search.sentences import RIVALS, SentenceScorer
from roadsift.store.manifest import FORMAT, read_models
from roadsift.store.tables import Store
from roadsift.store.timeline import Timeline
from roadsift.tracks.track import Track, View

PathLike = str | os.PathLike[str]
Cameras = str | Sequence[str] | None


class Library:
    """The tracks found in some footage, in a folder of their own.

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
        self._engines = cache(lambda models, device: Engine(models, device, self._progress))
        self._latest: Timeline | None = None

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
        if self._store.models != DEFAULT_MODELS and not self._follow_manifest():
            engine.load()  # a model that does not work must not be recorded as the library's
        began = time.perf_counter()
        with self._store.writing():
            loading = take_in(files, request, self._store, engine, report, self._progress)
        self._identity_space()
        report.seconds = time.perf_counter() - began - loading
        if report.tracks:
            engine.text.embed_fixed(RIVALS)  # once on each machine, so that the first search is quick too
        return report

    def search(
        self,
        text: str | Sequence[str] | None = None,
        *,
        photo: PathLike | Image.Image | np.ndarray | None = None,
        box: Sequence[float] | None = None,
        like: str | Track | Hit | None = None,
        camera: Cameras = None,
        after: Moment = None,
        before: Moment = None,
        limit: int = 20,
        rerank: bool = False,
    ) -> list[Hit]:
        """The tracks that best fit sentences, a photo or another track, best first.

        Args:
            photo: A crop, or a scene whose most prominent vehicle is meant, unless `box` marks another.
            box: Left, top, right and bottom in the photo's pixels.
            camera, after, before: Narrow the tracks before they are ranked.
            rerank: Order the nearest tracks to a photo or a track by their shared neighbours.
        """
        if sum(query is not None for query in (text, photo, like)) != 1:
            raise UsageError("Search by one of: sentences, a photo, or a track to be like.")
        if limit < 1 or (box is not None and photo is None):
            raise UsageError("The limit must be 1 or more." if limit < 1 else "A box needs a photo.")
        if rerank and text is not None:
            raise UsageError("Re-ranking needs a photo or a track to be like.")
        timeline, engine = self._timeline(), self._engine("cpu")
        selection = select(timeline, camera, after, before)
        scorer: Scorer
        if text is not None:
            scorer = SentenceScorer([text] if isinstance(text, str) else text, engine.text)
        elif (space := self._identity_space()) is None:
            return []
        elif like is not None:
            scorer = identity.like_track(_id_of(like), timeline, space)
        else:
            pixels = as_rgb(photo) if isinstance(photo, Image.Image | np.ndarray) else _read_photo(Path(photo or ""))
            crop = (
                photos.vehicle_in(pixels, engine.spotter, self._progress) if box is None else photos.boxed(pixels, box)
            )
            scorer = identity.like_photo(*engine.embedder.start(photos.from_afar(crop))(), space)
        if rerank and isinstance(scorer, identity.IdentityScorer):
            return identity.reranked(
                rank(timeline, scorer, selection, max(limit, identity.SHORTLIST)), scorer, timeline
            )[:limit]
        return rank(timeline, scorer, selection, limit)

    def tracks(self, *, camera: Cameras = None, after: Moment = None, before: Moment = None) -> list[Track]:
        """The tracks, in order of time."""
        timeline = self._timeline()
        return timeline.tracks(select(timeline, camera, after, before))

    def views(self, track: str | Track | Hit) -> tuple[View, ...]:
        """A track's stored pictures, best first."""
        return self._timeline().views([_id_of(track)]).get(_id_of(track), ())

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

    def use(self, model: PathLike, *, device: str = "auto") -> int:
        """Match vehicles by a trained model folder, or by "default". Returns the number of tracks re-embedded.

        No footage is read. If it is interrupted, the library works on as before.
        """
        from roadsift.intake.reembedding import use_identity

        count, device = sum(len(batch.ids) for batch in self._timeline().scan([])), choose_device(device)
        with self._store.writing():
            changed = use_identity(self._store, Path(model).expanduser(), count, device, self._progress)
        self._identity_space()
        return count if changed else 0

    def info(self) -> dict[str, Any]:
        """What the library holds, as plain values."""
        found, sources = self.cameras(), self._store.sources().values()
        return {
            "path": str(self.path),
            "format": FORMAT,
            "models": asdict(self._store.models),
            "cameras": len(found),
            "files": len(sources),
            "tracks": sum(camera.tracks for camera in found),
            "footage_seconds": round(sum(camera.footage_seconds for camera in found), 2),
            "bytes": sum(file.stat().st_size for file in self.path.rglob("*") if file.is_file()),
            "damaged": sorted(str(source.path) for source in sources if source.damage),
            "unfinished": sorted(str(source.path) for source in sources if not source.complete),
        }

    def export_csv(self, out: PathLike, *, camera: Cameras = None, after: Moment = None, before: Moment = None) -> int:
        """Write a row per track, and return how many."""
        if kind_of(Path(out).name) or Path(out).is_dir():
            raise UsageError(f"{out} is a folder or is named like footage. Give a name that ends in .csv.")
        tracks = self.tracks(camera=camera, after=after, before=before)
        tables.write_csv(tracks, Path(out))
        return len(tracks)

    def export_mot(self, out: PathLike, *, camera: Cameras = None) -> dict[Path, Path]:
        """Write CAMERA/STEM.txt under `out` for each video, and return the file of each."""
        timeline = self._timeline()
        selection, names = (select(timeline, camera), {key: one.name for key, one in self._store.cameras().items()})
        videos = [(names[s.camera], s.path) for s in self._store.sources().values() if s.kind == "video"]
        videos = sorted(video for video in videos if video[0] in (selection.cameras or timeline.cameras))
        written = tables.write_mot(videos, timeline.tracks(selection), Path(out))
        return {video: file for (_, video), file in zip(videos, written, strict=True)}

    def export_dataset(
        self, out: PathLike, *, camera: Cameras = None, after: Moment = None, before: Moment = None
    ) -> int:
        """Write the tracks' views as training data, into a new folder. Returns the number of tracks."""
        from roadsift.exports.dataset import write_dataset

        return write_dataset(self.tracks(camera=camera, after=after, before=before), self._timeline(), Path(out))

    def save_sheet(self, hits: Sequence[Hit], out: PathLike) -> None:
        """Draw hits on a contact sheet, as PNG or JPEG."""
        views = self._timeline().views([hit.track.id for hit in hits[: sheet.MOST_HITS]])
        sheet.write_sheet(hits, views, Path(out))

    def _follow_manifest(self) -> bool:
        """Take up the identity model that another process may have switched to. False if there is no library."""
        if recorded := read_models(self.path):
            self._store.models = replace(self._store.models, identity=recorded.identity)
        return recorded is not None

    def _engine(self, device: str) -> Engine:
        self._follow_manifest()
        return self._engines(self._store.models, device)

    def _timeline(self) -> Timeline:
        if not self._follow_manifest():
            raise UsageError(f"There is no library at {self.path} yet. Run `roadsift index FOLDER` first.")
        if self._latest is None or self._latest.version != self._store.version():
            self._latest = Timeline(self._store)
        return self._latest

    def _identity_space(self) -> identity.IdentitySpace | None:
        return identity.identity_space(self._timeline(), self.path / "whitening.npz")


def _id_of(track: str | Track | Hit) -> str:
    return track.strip().lower() if isinstance(track, str) else (track.track if isinstance(track, Hit) else track).id


def _read_photo(path: Path) -> np.ndarray:
    if not path.expanduser().is_file():
        raise UsageError(f"The photo {path} does not exist.")
    return read_picture(path.expanduser()).pixels
