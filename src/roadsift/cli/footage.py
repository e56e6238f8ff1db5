"""`roadsift forget` and `roadsift locate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from roadsift.cli.options import After, AsJson, Before, CameraFilter, LibraryPath, Yes, confirm, open_library
from roadsift.cli.output import counted, print_json, printable, say

app = typer.Typer()

_MOST_SHOWN = 20


@app.command()
def forget(
    context: typer.Context,
    camera: CameraFilter = None,
    after: After = None,
    before: Before = None,
    file: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Only this file or folder. Can be repeated.")
    ] = None,
    track: Annotated[
        list[str] | None, typer.Option("--track", metavar="TRACK", help="Or: this track. Can be repeated.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
    yes: Yes = False,
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Remove from the library all that it has of a camera, a time, a file or a track. Footage is not touched."""
    opened = open_library(context, library)
    asked: dict[str, Any] = {"camera": camera, "after": after, "before": before, "file": file, "track": track}
    report = opened.forget(**asked, dry_run=True)
    if report.cameras and not dry_run:
        later = (
            "Indexing that footage again brings it back"
            if report.comes_back
            else "Only `index --restore` reads it again"
        )
        confirm(f"This removes {report}, with their corrections and notes. {later}; the footage is not touched.", yes)
        report = opened.forget(**asked)
    if as_json:
        print_json(report.summary())
    else:
        print(printable(f"{'Would forget' if dry_run else 'Forgot'} {report}."))


@app.command()
def locate(
    context: typer.Context,
    paths: Annotated[list[Path] | None, typer.Argument(metavar="[PATH]...", help="Where the footage is now.")] = None,
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Point at footage that has moved, which is known by its content. With no path, list what is missing."""
    from roadsift.intake.locating import Located

    footage = open_library(context, library).footage
    located = footage.locate(paths) if paths else Located([], footage.missing())
    if as_json:
        return print_json(located.summary())
    if paths:
        print(f"Found {counted(len(located.found), 'file')} in a new place.")
    print(f"Missing: {counted(len(located.missing), 'file')}.")
    for path in located.missing[:_MOST_SHOWN]:
        print(printable(str(path)))
    if len(located.missing) > _MOST_SHOWN:
        say("--json lists them all.", "dim")
