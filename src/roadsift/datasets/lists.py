"""VERI-Wild and VehicleID, which list their parts in train_test_split and have test sets of several sizes."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from roadsift.datasets.finding import PictureFolder, visible
from roadsift.datasets.images import Images
from roadsift.datasets.labels import is_label, read_lines
from roadsift.datasets.problems import Problems
from roadsift.datasets.protocols import ReidData, Trial, one_of_each
from roadsift.errors import UsageError

LISTS = "train_test_split"
_DRAWS = 10


def read_veri_wild(root: Path, subset: int | None) -> ReidData:
    size, notes = _test_size(root, r"test_(\d+)\.txt", subset)
    with Problems() as problems:
        cameras = _wild_cameras(root / LISTS / "vehicle_info.txt", problems)
    with Problems() as problems:
        folder = PictureFolder(root / "images", problems)
        train, query, gallery = (
            _wild_part(root / LISTS / name, cameras, folder, problems)
            for name in ("train_list.txt", f"test_{size}_query.txt", f"test_{size}.txt")
        )
    return ReidData(root, "VERI-Wild", train, notes=notes).tested_on(query, gallery, junk=True)


def read_vehicleid(root: Path, subset: int | None) -> ReidData:
    size, notes = _test_size(root, r"test_list_(\d+)\.txt", subset)
    with Problems() as problems:
        folder = PictureFolder(root / "image", problems)
        train, test = (
            _vehicleid_part(root / LISTS / name, folder, problems)
            for name in ("train_list.txt", f"test_list_{size}.txt")
        )
    galleries = [np.sort(one_of_each(test.identities, np.random.default_rng(draw))) for draw in range(_DRAWS)]
    trials = [Trial(np.setdiff1d(np.arange(len(test)), gallery), gallery) for gallery in galleries]
    return ReidData(root, "VehicleID", train, test, [trial for trial in trials if len(trial.query)], notes=notes)


def _test_size(root: Path, pattern: str, wanted: int | None) -> tuple[int | None, list[str]]:
    """The test set to use, by default the smallest, and a note if there was a choice."""
    sizes = sorted(int(match[1]) for entry in visible(root / LISTS) if (match := re.fullmatch(pattern, entry.name)))
    choice = ", ".join(map(str, sizes)) or "none"
    if wanted is not None and wanted not in sizes:
        raise UsageError(f"{root / LISTS} has no test subset {wanted}. It has: {choice}.")
    size = wanted or min(sizes, default=None)
    return size, [f"The test subset is {size}, out of {choice}."] if len(sizes) > 1 else []


def _listed(file: Path) -> Iterator[tuple[int, list[str]]]:
    """A list's lines. A part whose list is absent is empty."""
    return read_lines(file) if file.exists() else iter(())


def _wild_key(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./").partition(".")[0]


def _wild_cameras(file: Path, problems: Problems) -> dict[str, int]:
    cameras = {}
    for row, (line, fields) in enumerate(read_lines(file, "[;,\t]")):
        if len(fields) > 1 and is_label(fields[1]):
            cameras[_wild_key(fields[0])] = int(fields[1])
        elif row:  # The first is the header.
            problems.add(file, line, f"expected id/image;camera;..., not '{';'.join(fields)}'.")
    return cameras


def _wild_part(file: Path, cameras: dict[str, int], folder: PictureFolder, problems: Problems) -> Images:
    labels = {}
    for line, fields in _listed(file):
        key = _wild_key(fields[0])
        identity = key.rpartition("/")[0]
        if len(fields) != 1 or not is_label(identity):
            problems.add(file, line, f"expected id/image, as in 00001/000001, not '{' '.join(fields)}'.")
        elif key not in cameras:
            problems.add(file, line, f"'{key}' has no line in vehicle_info.txt, so its camera is unknown.")
        else:
            labels[folder.find(fields[0], file, line)] = int(identity), cameras[key]
    return Images.of(labels, *np.array(list(labels.values()), np.int64).reshape(-1, 2).T)


def _vehicleid_part(file: Path, folder: PictureFolder, problems: Problems) -> Images:
    identities: dict[str, int] = {}
    for line, fields in _listed(file):
        if len(fields) != 2 or not is_label(fields[1]):
            problems.add(file, line, f"expected an image and an id, as in 0000001 1234, not '{' '.join(fields)}'.")
            continue
        path, identity = folder.find(fields[0], file, line), int(fields[1])
        if path and identities.setdefault(path, identity) != identity:
            problems.add(file, line, f"'{fields[0]}' already has the id {identities[path]}.")
    return Images.of(identities, list(identities.values()))
