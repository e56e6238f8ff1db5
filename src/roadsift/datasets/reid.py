"""Recognise a re-identification data set by its layout, and read it."""

from collections.abc import Callable
from pathlib import Path

from roadsift.datasets import folders, lists, tracks, veri
from roadsift.datasets.finding import data_folder, locate, visible
from roadsift.datasets.protocols import ReidData, Trial
from roadsift.errors import UsageError

__all__ = ["ReidData", "Trial", "has_layout", "read_reid"]


def read_reid(root: Path, subset: int | None = None) -> ReidData:
    """Read the data set in `root`, or in the one folder inside it that holds one.

    `subset` picks among the test sets of VERI-Wild and VehicleID, by their number of identities.
    """
    root = locate(data_folder(root), _reader)
    if (root / lists.LISTS).is_dir():
        data = _read_listed(root, subset)
    elif subset is not None:
        raise UsageError(f"{root} has no test subsets. Only VERI-Wild and VehicleID have them.")
    else:
        data = (_reader(root) or folders.read_folders)(root)
    if not data.train and not data.test:
        raise UsageError(f"{root} is laid out like {data.layout}, but has no images.")
    return data


def has_layout(root: Path) -> bool:
    """Whether a folder has the telltale names of a data set. Plain folders of pictures have none."""
    return _reader(locate(data_folder(root), _reader)) is not None


def _read_listed(root: Path, subset: int | None = None) -> ReidData:
    if (root / "images").is_dir():
        return lists.read_veri_wild(root, subset)
    if (root / "image").is_dir():
        return lists.read_vehicleid(root, subset)
    raise UsageError(f"{root} has {lists.LISTS}, but neither VERI-Wild's images folder nor VehicleID's image folder.")


def _reader(folder: Path) -> Callable[[Path], ReidData] | None:
    """The reader for the layout whose telltale names are in a folder."""
    names = {entry.name for entry in visible(folder)}
    if tracks.TABLE in names:
        return tracks.read_tracks
    if lists.LISTS in names:
        return _read_listed
    if any(f"image_{part}" in names for part in veri.PARTS):
        return veri.read_veri_or_cityflow
    if "sys_image_train" in names:
        return veri.read_vehiclex
    return folders.read_folders if any(name.lower() in folders.PARTS for name in names) else None
