"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roadsift.progress import Progress

if TYPE_CHECKING:
    from roadsift.library import Library

LibraryPath = Annotated[
    Path | None,
    typer.Option(
        "--library", metavar="DIR", help="The library's folder. Default: $ROADSIFT_LIBRARY, or your data folder."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
CameraFilter = Annotated[
    list[str] | None, typer.Option("--camera", metavar="NAME", help="Only this camera. Can be repeated.")
]
After = Annotated[str | None, typer.Option(metavar="TIME", help="Only from this time on, as in '2024-05-13 14:00'.")]
Before = Annotated[str | None, typer.Option(metavar="TIME", help="Only before this time.")]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda", help="Where the models run.")]
Timezone = Annotated[str | None, typer.Option(metavar="ZONE", help="The cameras' zone, as in Europe/London.")]


def remember(context: typer.Context, library: Path | None) -> None:
    """Let --library stand before a command as well as after it."""
    context.obj = library or context.obj


def watching() -> Progress:
    from roadsift.cli.bars import TerminalProgress

    return TerminalProgress()


def open_library(
    context: typer.Context, path: Path | None, detector: str | None = None, embedder: str | None = None
) -> "Library":
    from roadsift.library import Library

    return Library(path or context.obj, detector=detector, embedder=embedder, progress=watching())
