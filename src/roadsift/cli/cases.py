"""`roadsift cases`: keep sightings under a name, and export them as a report."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roadsift.cli.export import show_exported
from roadsift.cli.options import (
    AsJson,
    LibraryPath,
    TrackId,
    TrackIds,
    Yes,
    confirm,
    open_library,
    remember,
    wants_json,
)
from roadsift.cli.output import counted, print_json, print_table, printable, say

if TYPE_CHECKING:
    from roadsift.exports.report import Case
    from roadsift.library import Library

app = typer.Typer(rich_markup_mode=None)

_Note = Annotated[str | None, typer.Option(metavar="TEXT", help="It replaces an earlier note.")]


@app.callback(invoke_without_command=True)
def cases(context: typer.Context, library: LibraryPath = None, as_json: AsJson = False) -> None:
    """List the cases, or save sightings to one and export it."""
    remember(context, library, as_json)
    if context.invoked_subcommand is None:
        _list(context, open_library(context, library), as_json)


@app.command()
def add(
    context: typer.Context,
    name: str,
    ids: TrackIds,
    note: _Note = None,
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Save sightings to a case, which is created if need be."""
    opened = open_library(context, library)
    for track in [opened.track(one) for one in ids]:
        opened.cases.add(name, track, note)
    _show(context, opened.cases.get(name), as_json)


@app.command()
def show(context: typer.Context, name: str, library: LibraryPath = None, as_json: AsJson = False) -> None:
    """Show a case's sightings and notes."""
    _show(context, open_library(context, library).cases.get(name), as_json)


@app.command()
def change(
    context: typer.Context,
    name: str,
    new_name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="Its new name.")] = None,
    note: _Note = None,
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Rename a case, or write its own note."""
    _show(context, open_library(context, library).cases.change(name, new_name=new_name, note=note), as_json)


@app.command()
def remove(
    context: typer.Context, name: str, track: TrackId, library: LibraryPath = None, as_json: AsJson = False
) -> None:
    """Take a sighting out of a case."""
    _show(context, open_library(context, library).cases.remove(name, track), as_json)


@app.command()
def delete(
    context: typer.Context, name: str, yes: Yes = False, library: LibraryPath = None, as_json: AsJson = False
) -> None:
    """Delete a case and its notes. Its tracks stay."""
    opened = open_library(context, library)
    case = opened.cases.get(name)
    confirm(f"This deletes the case '{case.name}', with the notes on {counted(len(case.sightings), 'sighting')}.", yes)
    opened.cases.delete(name)
    _list(context, opened, as_json)


@app.command()
def export(
    context: typer.Context,
    name: str,
    out: Annotated[Path, typer.Option(metavar="PATH", help="A new folder, or a .zip file.")],
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Write a printable report, with the clips, stills and hashes."""
    show_exported(open_library(context, library).cases.export(name, out), wants_json(context, as_json))


def _list(context: typer.Context, library: "Library", as_json: bool) -> None:
    found = library.cases.all()
    if wants_json(context, as_json):
        print_json([case.summary() for case in found])
    elif found:
        rows = [(case.name, len(case.sightings), case.created[:10], _one_line(case.note)[:60]) for case in found]
        print_table(["Case", "Sightings", "Opened", "Note"], rows)
    else:
        say("There are no cases. `roadsift cases add NAME TRACK` starts one.")


def _show(context: typer.Context, case: "Case", as_json: bool) -> None:
    if wants_json(context, as_json):
        return print_json(case.summary())
    print(printable(f"{case.name}: {_one_line(case.note) or counted(len(case.sightings), 'sighting')}"))
    rows = []
    for one in case.sightings:
        facts = (one.track.label, one.track.camera, one.track.when) if one.track else ("no longer found", "", "")
        rows.append((one.id, *facts, _one_line(one.note)))
    if rows:
        print_table(["Track", "Vehicle", "Camera", "Time", "Note"], rows)


def _one_line(note: str) -> str:
    return " ".join(note.split())
