"""`roadsift index`."""

from pathlib import Path
from typing import Annotated

import typer

from roadsift.cli import cameras
from roadsift.cli.options import AsJson, Device, LibraryPath, Timezone, open_library
from roadsift.cli.output import complain, counted, duration, print_json

app = typer.Typer()


@app.command()
def index(
    context: typer.Context,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Videos, pictures or folders of them.")],
    crops: Annotated[
        bool | None, typer.Option(help="Each picture is one vehicle, already cut out.", show_default=False)
    ] = None,
    camera: Annotated[
        str | None, typer.Option(metavar="NAME", help="A name, or a pattern such as '{camera}_*'.")
    ] = None,
    start: Annotated[str | None, typer.Option(metavar="TIME", help="When the footage starts.")] = None,
    timezone: Timezone = None,
    fps: Annotated[float | None, typer.Option(metavar="N", help="The rate of streams without timestamps.")] = None,
    restore: Annotated[bool, typer.Option("--restore", help="Bring back forgotten times and tracks.")] = False,
    device: Device = "auto",
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Share the work over a Ray cluster, or 'local'.")
    ] = None,
    detector: Annotated[str | None, typer.Option(metavar="MODEL", help="A new library's detector.")] = None,
    embedder: Annotated[str | None, typer.Option(metavar="MODEL", help="A new library's CLIP or SigLIP.")] = None,
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Add footage to the library. Only new or changed files are read."""
    opened = open_library(context, library, detector, embedder)
    report = opened.index(
        paths,
        crops=crops,
        camera=camera,
        start=start,
        timezone=timezone,
        fps=fps,
        restore=restore,
        device=device,
        ray=ray,
    )
    if as_json:
        print_json(report.summary())
    else:
        rate = report.footage_seconds / report.seconds
        speed = f" ({duration(report.footage_seconds)} of video, {rate:.1f}x playback)" if rate else ""
        print(
            f"Found {counted(report.tracks, 'track')} in {counted(report.indexed, 'file')} "
            f"in {duration(report.seconds)}{speed}."
            + f" The library had {counted(report.skipped, 'file')} already."
            * bool(report.skipped)
        )
        cameras.show([one for one in opened.cameras() if one.name in report.cameras])
    for message in report.failures.values():
        complain(message)
    raise typer.Exit(1 if report.failures else 0)
