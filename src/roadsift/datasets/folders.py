"""A folder per identity, alone or inside train, query, gallery and test folders."""

import filecmp
import re
from pathlib import Path

import numpy as np

from roadsift.datasets.finding import visible
from roadsift.datasets.images import UNKNOWN, Images, numbered
from roadsift.datasets.problems import Problems
from roadsift.datasets.protocols import ReidData, cameras_cross
from roadsift.footage.files import find_media

PARTS = ("train", "query", "gallery", "test")
_LAYOUT = "a folder per identity"
_CAMERA = re.compile(r"(?:^|_)c(\d{1,4})(?:[_.]|s\d)", re.IGNORECASE)


def read_folders(root: Path) -> ReidData:
    inside = {entry.name.lower(): Path(entry.path) for entry in visible(root) if entry.is_dir()}
    folders = {part: inside[part] for part in PARTS if part in inside} or {"train": root}
    if "query" in folders and "gallery" not in folders and "test" in folders:
        folders["gallery"] = folders.pop("test")
    notes: list[str] = []
    with Problems() as problems:
        found = {part: pictures_by_folder(folder, "vehicle", notes, problems) for part, folder in folders.items()}
    # Numbered together, so that one name is one identity in every part.
    rows = [(part, *picture) for part, pictures in found.items() for picture in pictures]
    everything = Images.of(
        [path for _, path, _ in rows], numbered([name for *_, name in rows]), [_camera(path) for _, path, _ in rows]
    )
    parts = np.array([part for part, *_ in rows], np.str_)
    train, query, gallery, test = (everything[parts == part] for part in PARTS)

    if shared := len(np.intersect1d(train.identities, everything.identities[parts != "train"])):
        notes.append(
            f"{shared:,} test folders have the name of a training folder. If they are one vehicle, scores flatter."
        )
    data = ReidData(root, _LAYOUT, train, notes=notes)
    if query or gallery:
        junk = cameras_cross(query.identities, query.cameras, gallery.identities, gallery.cameras)
        return data.tested_on(query, gallery if junk else _without_copies(gallery, query), junk)
    return data.tested_within(test) if test else data


def pictures_by_folder(folder: Path, each: str, notes: list[str], problems: Problems) -> list[tuple[Path, str]]:
    """Each picture under a folder, with the name of the folder there that holds it, which stands for one `each`."""
    files, unreadable = find_media([folder])
    for path, reason in unreadable:
        problems.add(path, None, f"{reason}.")
    depth = len(folder.parts)
    paths = [file.path for file in files if file.kind == "picture"]
    pictures = [(path, path.parts[depth]) for path in paths if len(path.parts) > depth + 1]
    if not pictures:
        problems.add(folder, None, f"expected a folder for each {each} here, with its pictures inside.")
    elif loose := len(paths) - len(pictures):
        notes.append(f"{loose:,} pictures in {folder} are in no {each}'s folder, and are left out.")
    return pictures


def _camera(path: Path) -> int:
    match = _CAMERA.search(path.name)
    return int(match[1]) if match else UNKNOWN


def _without_copies(gallery: Images, query: Images) -> Images:
    """With no junk rule to drop it, a query's copy in the gallery would be a free match."""
    asked = {(query.identities[row], query.path(row).name): query.path(row) for row in range(len(query))}

    def is_copy(row: int) -> bool:
        twin = asked.get((gallery.identities[row], gallery.path(row).name))
        return twin is not None and filecmp.cmp(twin, gallery.path(row), shallow=False)

    return gallery[np.array([not is_copy(row) for row in range(len(gallery))], bool)]
