"""The pictures of a domain."""

from contextlib import suppress
from pathlib import Path

from roadsift.datasets.images import Files, pack_paths
from roadsift.datasets.reid import has_layout, read_reid
from roadsift.errors import UsageError
from roadsift.footage.files import find_media


def read_domain(root: Path) -> Files:
    """The pictures that re-identification would train on, so none that it is scored on; else all under `root`."""
    if has_layout(root):
        return Files(read_reid(root).scorable().train.paths)
    with suppress(UsageError):  # Without telltale names, it is a folder per identity or just pictures.
        return Files(read_reid(root).scorable().train.paths)
    return all_pictures(root)


def all_pictures(root: Path) -> Files:
    files = Files(pack_paths(file.path for file in find_media([root])[0] if file.kind == "picture"))
    if not len(files):
        raise UsageError(f"There is no picture in {root}.")
    return files
