"""The pictures of a domain."""

from contextlib import suppress
from pathlib import Path

from roadsift.datasets.images import Files, pack_paths
from roadsift.datasets.reid import read_reid
from roadsift.errors import UsageError
from roadsift.footage.files import find_media


def read_domain(root: Path) -> Files:
    """A data set's training pictures if it has a test part, which a model must not see; else all under `root`."""
    with suppress(UsageError):
        data = read_reid(root)
        if data.trials:
            return Files(data.train.paths)
    return all_pictures(root)


def all_pictures(root: Path) -> Files:
    files = Files(pack_paths(file.path for file in find_media([root])[0] if file.kind == "picture"))
    if not len(files):
        raise UsageError(f"There is no picture in {root}.")
    return files
