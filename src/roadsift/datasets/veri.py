"""VeRi, and the two AI City sets that borrow its layout: CityFlow-ReID and VehicleX."""

import re
from pathlib import Path

from roadsift.datasets.finding import PictureFolder
from roadsift.datasets.images import UNKNOWN, Images
from roadsift.datasets.labels import is_label, read_lines, xml_items
from roadsift.datasets.problems import Problems
from roadsift.datasets.protocols import ReidData
from roadsift.footage.files import kind_of

PARTS = ("train", "query", "test")
_LABELLED_NAME = re.compile(r"(\d{1,18})_c(\d{1,18})[_.]", re.IGNORECASE)
_CHALLENGE_TOP = 100

Labels = dict[str, tuple[int, int]]
"""The identity and the camera of each path."""


def read_veri_or_cityflow(root: Path) -> ReidData:
    with Problems() as problems:
        folders = {part: PictureFolder(root / f"image_{part}", problems) for part in PARTS}
        # Both may have XML files, but only VeRi has the labels in its file names.
        in_xml = any((root / f"{part}_label.xml").exists() for part in PARTS) and not any(
            _name_labels(path) for folder in folders.values() for path in folder.all()
        )
        train, query, gallery = (_read_part(root, part, folders[part], in_xml, problems) for part in PARTS)
    if not in_xml:
        return ReidData(root, "VeRi", train).tested_on(query, gallery, junk=True)
    return ReidData(root, "CityFlow-ReID", train, top=_CHALLENGE_TOP).tested_on(query, gallery, junk=False)


def read_vehiclex(root: Path) -> ReidData:
    with Problems() as problems:
        train = _read_part(root, "train", PictureFolder(root / "sys_image_train", problems), False, problems)
    return ReidData(root, "VehicleX", train)


def _read_part(root: Path, part: str, folder: PictureFolder, in_xml: bool, problems: Problems) -> Images:
    paths = _in_official_order(root / f"name_{part}.txt", folder, problems)
    if in_xml:
        labels = _labels_in_xml(root / f"{part}_label.xml", paths, folder, part == "train", problems)
    else:
        labels = _labels_in_names(paths, problems)
    tracks = _tracks(root / f"{part}_track.txt", folder)
    paths = [path for path in paths if path in labels]
    return Images.of(
        paths,
        [labels[path][0] for path in paths],
        [labels[path][1] for path in paths],
        [tracks.get(path, UNKNOWN) for path in paths],
    )


def _in_official_order(file: Path, folder: PictureFolder, problems: Problems) -> list[str]:
    if not file.exists():
        return folder.all()
    lines: dict[str, int] = {}
    for line, fields in read_lines(file):
        path = folder.find(" ".join(fields), file, line)
        if path and lines.setdefault(path, line) != line:
            problems.add(file, line, f"repeats the image of line {lines[path]}.")
    return list(lines)


def _name_labels(path: str) -> tuple[int, int] | None:
    match = _LABELLED_NAME.match(Path(path).name)
    return (int(match[1]), int(match[2])) if match else None


def _labels_in_names(paths: list[str], problems: Problems) -> Labels:
    labels = {}
    for path in paths:
        if found := _name_labels(path):
            labels[path] = found
        else:
            problems.add(path, None, "its name must start with the identity and the camera, as in 0001_c001_1.jpg.")
    return labels


def _labels_in_xml(file: Path, paths: list[str], folder: PictureFolder, needs_ids: bool, problems: Problems) -> Labels:
    # The challenge's earlier years gave no labels at all for the test part.
    if not file.exists() and not (needs_ids and paths):
        return dict.fromkeys(paths, (UNKNOWN, UNKNOWN))
    labels = {}
    for line, item in xml_items(file):
        identity, camera = item.get("vehicleid", ""), item.get("cameraid", "").lstrip("cC")
        if (needs_ids and not identity) or not all(is_label(text) for text in (identity, camera) if text):
            problems.add(file, line, 'expected labels like vehicleID="0001" cameraID="c001".')
            identity = camera = ""
        labels[folder.find(item.get("imagename", ""), file, line)] = int(identity or UNKNOWN), int(camera or UNKNOWN)
    for path in paths:
        if path not in labels:
            problems.add(file, None, f"has no item for {path}.")
    return labels


def _tracks(file: Path, folder: PictureFolder) -> dict[str, int]:
    if not file.exists():
        return {}
    tracks: dict[str, int] = {}
    for track, (line, names) in enumerate(read_lines(file)):
        # The line may start with a name for the track.
        titled = not kind_of(names[0]) and kind_of(names[-1])
        tracks |= {folder.find(name, file, line): track for name in (names[1:] if titled else names)}
    return tracks
