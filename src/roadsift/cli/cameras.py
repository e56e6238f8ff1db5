"""`roadsift cameras`: list, rename and merge cameras, and set their clocks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from roadsift.cli.options import AsJson, LibraryPath, Timezone, open_library, remember, wants_json
from roadsift.cli.output import duration, print_json, print_table, say
from roadsift.errors import UsageError
from roadsift.footage.times import parse_span

if TYPE_CHECKING:
    from roadsift.intake.cameras import CameraInfo
    from roadsift.library import Library

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def cameras(context: typer.Context, library: LibraryPath = None, as_json: AsJson = False) -> None:
    """List the cameras, or rename, merge or set the clock of one."""
    remember(context, library, as_json)
    if context.invoked_subcommand is None:
        _list(context, open_library(context, library), as_json)


@app.command()
def rename(
    context: typer.Context, name: str, new_name: str, library: LibraryPath = None, as_json: AsJson = False
) -> None:
    """Give a camera another name. Its later footage follows."""
    opened = open_library(context, library)
    opened.rename_camera(name, new_name)
    _list(context, opened, as_json)


@app.command()
def merge(
    context: typer.Context,
    names: Annotated[list[str], typer.Argument(metavar="NAME...")],
    into: Annotated[str, typer.Option(metavar="NAME", help="One of the cameras, or a new name.")],
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Make several cameras one."""
    opened = open_library(context, library)
    opened.merge_cameras(names, into)
    _list(context, opened, as_json)


@app.command()
def clock(
    context: typer.Context,
    name: str,
    shift: Annotated[str | None, typer.Option(metavar="SPAN", help="Add this to its times, as in -1h2m30s.")] = None,
    start: Annotated[str | None, typer.Option(metavar="TIME", help="Or: the true time of its first frame.")] = None,
    timezone: Timezone = None,
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Correct a camera's clock or zone, without indexing again."""
    if shift is None and start is None and timezone is None:
        raise UsageError("Give --shift, --start or --timezone.")
    opened = open_library(context, library)
    opened.set_clock(
        name, shift=None if shift is None else parse_span(shift, "--shift"), start=start, timezone=timezone
    )
    _list(context, opened, as_json)


def show(found: Sequence["CameraInfo"]) -> None:
    rows = []
    for camera in found:
        first, last = (camera.summary()[end][:19].replace("T", " ") for end in ("first", "last"))
        zone = camera.zone + f" {camera.correction:+.10g} s" * bool(camera.correction)
        times = "~" * bool(camera.guessed_starts) + first, last
        rows.append((camera.name, camera.files, camera.tracks, duration(camera.footage_seconds), *times, zone))
    if rows:
        print_table(["Camera", "Files", "Tracks", "Footage", "From", "To", "Clock"], rows)
    if any(camera.guessed_starts for camera in found):
        say("~ marks a camera with start times that are guesses; give --start, or see `roadsift cameras clock`.", "dim")


def _list(context: typer.Context, library: "Library", as_json: bool) -> None:
    found = library.cameras()
    if wants_json(context, as_json):
        print_json([camera.summary() for camera in found])
    elif found:
        show(found)
    else:
        say("The library has no cameras yet. Run `roadsift index FOLDER` to add some.")
