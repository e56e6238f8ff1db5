"""Look into new files for their size, length and time."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime

from roadsift.errors import UnreadableError
from roadsift.footage.files import MediaFile
from roadsift.footage.pictures import picture_time
from roadsift.footage.video import Video
from roadsift.indexing.spans import LOWEST_FPS
from roadsift.intake.recognising import state_of
from roadsift.intake.report import IndexReport, Request
from roadsift.progress import Progress
from roadsift.store.records import Source


class Prober:
    def __init__(self, request: Request, report: IndexReport, progress: Progress) -> None:
        self._request, self._report, self._progress = request, report, progress

    def __call__(self, files: Mapping[MediaFile, str]) -> list[Source]:
        sources, slow = [], []
        with self._progress.task("Looking at new files", len(files), "steps") as advance:
            for file, content in files.items():
                source = Source(content, "video", (state_of(file),), "", datetime.fromtimestamp(0, UTC), "", "", True)
                try:
                    if file.kind == "picture":
                        sources.append(self._picture(source))
                    else:
                        with Video(file.path, self._request.fps) as video:
                            sources.append(self._video(source, video))
                            slow += [file.path] * (video.fps < LOWEST_FPS)
                except UnreadableError as error:
                    self._report.failures[file.path] = str(error)
                advance(1)
        if slow:
            which = f"{slow[0]} has" if len(slow) == 1 else f"{len(slow)} videos, such as {slow[0]}, have"
            self._progress.note(
                f"{which} under {LOWEST_FPS:g} frames a second. Moving vehicles may be missed, or split into several "
                "tracks."
            )
        return sources

    def _picture(self, source: Source) -> Source:
        return replace(source, kind="crop" if self._request.crops else "photo", recorded=picture_time(source.path))

    def _video(self, source: Source, video: Video) -> Source:
        for note in video.notes:
            self._progress.note(f"{source.path} {note}.")
        facts = {name: getattr(video, name) for name in ("recorded", "duration", "width", "height")}
        return replace(source, assumed_fps=None if video.timed else video.fps, **facts)
