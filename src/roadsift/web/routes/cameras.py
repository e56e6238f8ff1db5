from fastapi import APIRouter

from roadsift.library import Library
from roadsift.web.replies import Jpeg, Json
from roadsift.web.routes.shared import Fields, Opened

router = APIRouter(prefix="/cameras", tags=["Cameras"])

_PATHS_SHOWN = 150


class Renaming(Fields):
    camera: str
    name: str


class Merging(Fields):
    cameras: list[str]
    into: str
    """One of their names, or a new one."""


class Clock(Fields):
    camera: str
    shift: float | None = None
    """Seconds to add to its recorded times. It replaces an earlier shift."""
    start: str | None = None
    """Or the true time of its first frame."""
    timezone: str | None = None
    """As in `Europe/London`."""


@router.get("")
def cameras(library: Opened) -> Json:
    """A list, as `roadsift cameras --json` prints it."""
    return _listed(library)


@router.get("/background", response_class=Jpeg)
def background(library: Opened, camera: str) -> Jpeg:
    """Its view without traffic, as JPEG, which may be smaller than the footage."""
    return Jpeg(library.footage.background(camera).jpeg)


@router.get("/scene")
def scene(library: Opened, camera: str) -> Json:
    """The `width` and `height` in which lines, masks and regions are given, and the `paths` of its first tracks,
    each a list of boxes.
    """
    picture, hits = library.footage.background(camera), library.search(camera=camera, limit=_PATHS_SHOWN)
    paths = [hit.track.path.boxes.round(1).tolist() for hit in hits]
    return Json({"width": picture.width, "height": picture.height, "paths": paths})


@router.post("/rename")
def rename(library: Opened, asked: Renaming) -> Json:
    """Gives the list of cameras."""
    library.rename_camera(asked.camera, asked.name)
    return _listed(library)


@router.post("/merge")
def merge(library: Opened, asked: Merging) -> Json:
    """Make several cameras one. Gives the list of cameras."""
    library.merge_cameras(asked.cameras, asked.into)
    return _listed(library)


@router.post("/clock")
def set_clock(library: Opened, asked: Clock) -> Json:
    """Correct a clock or a zone without indexing again. Gives the list of cameras."""
    library.set_clock(asked.camera, shift=asked.shift, start=asked.start, timezone=asked.timezone)
    return _listed(library)


def _listed(library: Library) -> Json:
    return Json([one.summary() for one in library.cameras()] if library.exists else [])
