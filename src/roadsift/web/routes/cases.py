from fastapi import APIRouter
from fastapi.responses import FileResponse, HTMLResponse, Response

from roadsift.web.replies import Json, document, download
from roadsift.web.routes.shared import Fields, Opened, Scratch

router = APIRouter(tags=["Cases"])


class NewCase(Fields):
    name: str
    note: str = ""


class Change(Fields):
    new_name: str | None = None
    note: str | None = None


class Sighting(Fields):
    note: str | None = None
    """It replaces an earlier note."""


@router.get("/cases")
def cases(library: Opened) -> Json:
    """Every case: `name`, `note`, `created`, and `sightings` in order of time, each with `id`, `note` and `track`."""
    return Json([one.summary() for one in library.cases.all()] if library.exists else [])


@router.post("/cases")
def create_case(library: Opened, asked: NewCase) -> Json:
    """Gives the case, as every change to one does."""
    return Json(library.cases.create(asked.name, asked.note).summary())


@router.patch("/case")
def change_case(library: Opened, name: str, asked: Change) -> Json:
    """Rename it, or replace its note."""
    return Json(library.cases.change(name, new_name=asked.new_name, note=asked.note).summary())


@router.delete("/case")
def delete_case(library: Opened, name: str) -> Json:
    """Its tracks stay in the library. Gives the cases that are left."""
    library.cases.delete(name)
    return cases(library)


@router.put("/case/sightings/{track}")
def add_sighting(library: Opened, name: str, track: str, asked: Sighting) -> Json:
    """Save a track to a case, which is made if need be."""
    return Json(library.cases.add(name, track, asked.note).summary())


@router.delete("/case/sightings/{track}")
def remove_sighting(library: Opened, name: str, track: str) -> Json:
    """Take a track out of a case."""
    return Json(library.cases.remove(name, track).summary())


@router.get("/case/report", response_class=HTMLResponse)
def report(library: Opened, name: str) -> Response:
    """The printable report, as HTML."""
    return document(library.cases.report(name), "text/html")


@router.get("/case/export", response_class=FileResponse)
def export_case(library: Opened, scratch: Scratch, name: str) -> FileResponse:
    """A ZIP of the report, clips, stills and manifests. The header `Left-Out` counts clips whose footage is missing."""
    exported = library.cases.export(name, out := scratch / "case.zip")
    return download(out, name, len(exported.failures))
