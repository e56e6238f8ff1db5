"""Find the videos and pictures under some paths."""

import hashlib
import os
import re
import stat
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from roadsift.errors import UnreadableError, UsageError
from roadsift.progress import Advance

Kind = Literal["video", "picture"]

_BLOCK = 1 << 20
_VIDEO = (
    "mp4 m4v mov qt 3gp 3g2 avi mkv webm ts mts m2ts m2t mpg mpeg vob ps asf wmv flv f4v ogv mxf "
    "dav ifv h264 264 avc h265 265 hevc mjpeg mjpg"
)
_PICTURE = "jpg jpeg jpe jfif png tif tiff bmp webp heic heif avif ppm pgm"
_KINDS: dict[str, Kind] = {**dict.fromkeys(_VIDEO.split(), "video"), **dict.fromkeys(_PICTURE.split(), "picture")}
# Thumbnails, snapshots and deleted files that NAS boxes and operating systems leave beside footage.
_LITTER = {
    "@eadir",
    "@recycle",
    "@recently-snapshot",
    "#recycle",
    "#snapshot",
    "$recycle.bin",
    "recycler",
    "system volume information",
    "lost+found",
    "__macosx",
}


@dataclass(frozen=True)
class MediaFile:
    path: Path
    kind: Kind
    size: int
    mtime_ns: int


def find_media(paths: Iterable[Path], skip: Iterable[Path] = ()) -> tuple[list[MediaFile], list[tuple[Path, str]]]:
    """List the media in `paths`, sorted and once each, and (path, reason) for what could not be listed.

    Links are followed but not resolved: the path as the user arranged it names the camera.
    Folders in `skip` are not entered.
    """
    roots = sorted(Path(os.path.normpath(Path(path).expanduser().absolute())) for path in paths)
    search = _Search(skip)
    for root in roots:
        search.add_root(root)
    search.follow_links()
    return sorted(search.files, key=lambda file: str(file.path)), sorted(set(search.problems))


def fingerprint(path: Path, advance: Advance = lambda amount: None) -> str:
    """The SHA-256 of a file's whole content, in hexadecimal."""
    return prefix_fingerprints(path, [sys.maxsize], advance)[0]


def prefix_fingerprints(path: Path, lengths: Iterable[int], advance: Advance = lambda amount: None) -> list[str]:
    """The fingerprints of a file's first so many bytes, shortest first, from one reading."""
    digest, found = hashlib.sha256(), []
    try:
        with path.open("rb") as file:
            for length in sorted(lengths):
                while block := file.read(min(_BLOCK, length - file.tell())):
                    digest.update(block)
                    advance(len(block))
                found.append(digest.hexdigest())
    except OSError as error:
        raise UnreadableError(f"{path} cannot be read: {error.strerror}") from error
    return found


def kind_of(name: str) -> Kind | None:
    """What a file name's extension promises."""
    stem, _, extension = name.rpartition(".")
    return _KINDS.get(extension.lower()) if stem else None


def natural_order(path: Path) -> list[str | int]:
    """A sort key that puts clip2 before clip10, and clip before clip (1)."""
    pieces = re.split(r"(\d+)", path.with_suffix("").as_posix().casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


class _Search:
    """One walk over the file system, which remembers where it has been."""

    def __init__(self, skip: Iterable[Path]) -> None:
        self.files: list[MediaFile] = []
        self.problems: list[tuple[Path, str]] = []
        self._seen = {os.path.realpath(folder) for folder in skip}
        self._links: list[Path] = []

    def add_root(self, path: Path) -> None:
        try:
            status = path.stat()
        except (FileNotFoundError, NotADirectoryError):
            raise UsageError(f"{path} does not exist. Give a video, a picture or a folder of them.") from None
        except OSError as error:
            self._report(path, error)
            return
        if stat.S_ISDIR(status.st_mode) or kind_of(path.name):
            self._add(path, os.path.realpath(path), status)
        else:
            self.problems.append((path, "does not have the extension of a video or a picture"))

    def follow_links(self) -> None:
        """Links come last, so that a file reached both ways keeps its own path."""
        while self._links:
            link = self._links.pop(0)
            try:
                status = link.stat()
            except OSError as error:
                if kind_of(link.name):
                    self._report(link, error)
                continue
            target = Path(os.path.realpath(link))
            # A link to a folder above itself would pull in everything beside the footage.
            if not link.parent.resolve().is_relative_to(target):
                self._add(link, str(target), status)

    def _add(self, path: Path, real: str, status: os.stat_result) -> None:
        is_folder, kind = stat.S_ISDIR(status.st_mode), kind_of(path.name)
        if real in self._seen or not (is_folder or kind):
            return
        self._seen.add(real)
        if is_folder:
            self._enter(path, real)
        elif kind and stat.S_ISREG(status.st_mode):
            self.files.append(MediaFile(path, kind, status.st_size, status.st_mtime_ns))
        else:
            self.problems.append((path, "is not a regular file"))

    def _enter(self, folder: Path, real: str) -> None:
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            self._report(folder, error)
            return
        prefix = real.rstrip(os.sep) + os.sep
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() in _LITTER:
                continue
            try:
                if entry.is_symlink():
                    self._links.append(folder / entry.name)
                elif entry.is_dir() or kind_of(entry.name):
                    self._add(folder / entry.name, prefix + entry.name, entry.stat())
            except OSError as error:
                self._report(folder / entry.name, error)

    def _report(self, path: Path, error: OSError) -> None:
        self.problems.append((path, f"cannot be read: {error.strerror}"))
