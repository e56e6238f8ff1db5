from typing import Any

from fastapi import APIRouter
from fastapi.responses import FileResponse

from roadsift import Layout
from roadsift.web.jobs import noting
from roadsift.web.replies import Json, download
from roadsift.web.routes.shared import Fields, Opened, Period, Scratch, Spreadsheet

router = APIRouter(tags=["Counts"])


class Line(Fields):
    x1: float
    """In pixels of the upright picture."""
    y1: float
    x2: float
    y2: float
    name: str = ""


class Drawing(Fields):
    lines: list[Line] | None = None
    movements: list[tuple[str, str]] | None = None
    """The names of an entry line and an exit line."""
    masks: list[list[tuple[float, float]]] | None = None
    """Polygons in which nothing is counted. Two corners make a box."""
    classes: dict[str, str | None] | None = None
    """Your own class for a type, or null to leave the type out."""

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in self.model_dump().items() if value is not None}


class Counting(Drawing, Period):
    camera: str | None = None
    """By default, each one."""
    interval: str | float = "15m"
    """As in `5m` or `1h`, or seconds."""


@router.get("/layout")
def layout(library: Opened, camera: str) -> Json:
    """A camera's saved `lines`, `movements`, `masks` and `classes`."""
    return Json(library.layouts.get(camera).summary())


@router.put("/layout")
def save_layout(library: Opened, camera: str, asked: Drawing) -> Json:
    """Replace them."""
    return Json(library.layouts.save(camera, Layout(**asked.given())).summary())


@router.post("/counts")
def count(library: Opened, asked: Counting) -> Json:
    """The `rows` as `roadsift count --json` prints them, each with the ids of its `tracks`, and any `notes`. A `count`
    is null where there is no footage. What you leave out of the drawing comes from the camera's saved layout.
    """
    with noting([]) as notes:
        return Json({"rows": library.count(**asked.given()).summary(), "notes": notes})


@router.post("/counts/export", response_class=FileResponse)
def export_counts(library: Opened, scratch: Scratch, asked: Counting, format: Spreadsheet = "csv") -> FileResponse:
    """The same as a spreadsheet."""
    library.count(**asked.given()).save(out := scratch / f"counts.{format}")
    return download(out, f"counts {asked.camera or ''}")
