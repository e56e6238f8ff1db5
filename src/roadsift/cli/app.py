"""The commands that fill and describe a library."""

from pathlib import Path
from typing import Annotated

import typer

from roadsift.cli import (
    cameras,
    cases,
    corrections,
    evaluate,
    export,
    footage,
    models,
    search,
    serve,
    study,
    surveys,
    train,
)
from roadsift.cli.options import AsJson, Device, LibraryPath, Timezone, open_library, remember
from roadsift.cli.output import complain, counted, duration, print_json, printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(search.app)
app.add_typer(serve.app)
app.add_typer(surveys.app)
app.add_typer(footage.app)
app.add_typer(cameras.app, name="cameras")
app.add_typer(corrections.tracks, name="tracks")
app.add_typer(corrections.links, name="links")
app.add_typer(cases.app, name="cases")
app.add_typer(export.app, name="export")
app.add_typer(train.app)
app.add_typer(models.app)
app.add_typer(study.app, name="study")
app.add_typer(evaluate.app, name="evaluate")


@app.callback()
def roadsift(context: typer.Context, library: LibraryPath = None) -> None:
    """Find vehicles in recorded traffic video, by sentence or by photo."""
    remember(context, library)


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
    detector: Annotated[str | None, typer.Option(metavar="MODEL", help="A new library's detector.")] = None,
    embedder: Annotated[str | None, typer.Option(metavar="MODEL", help="A new library's CLIP or SigLIP.")] = None,
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Add footage to the library. Only new or changed files are read."""
    opened = open_library(context, library, detector, embedder)
    report = opened.index(
        paths, crops=crops, camera=camera, start=start, timezone=timezone, fps=fps, restore=restore, device=device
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


@app.command()
def use(
    context: typer.Context,
    model: Annotated[
        Path, typer.Argument(help="A folder from `train reid|attributes|classify|retrieval`, or 'default'.")
    ],
    device: Device = "auto",
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Match, label or find vehicles by a trained model, without reading the footage again."""
    report = open_library(context, library).use(model, device=device)
    if as_json:
        return print_json({"model": str(model), **vars(report)})
    tracks, labels = counted(report.tracks, "track"), report.labels
    some = f"{', '.join(labels[:12])}{f' and {len(labels) - 12} more' * (len(labels) > 12)}"
    done = {
        "default": f"The library uses only its default models; {tracks} re-embedded.",
        "reid": f"Photos and --like are matched by {model}; {tracks} re-embedded.",
        "retrieval": f"Sentences in the words that it was trained on are scored by {model}.",
    }.get(report.task, f"Vehicles are labelled by {model}; {tracks} labelled. `search --label` takes: {some}.")
    print(printable(done if report.changed or report.tracks else f"The library uses {model} already."))


@app.command()
def info(context: typer.Context, library: LibraryPath = None, as_json: AsJson = False) -> None:
    """Show what the library holds."""
    facts = open_library(context, library).info()
    if as_json:
        return print_json(facts)
    lines = [
        ("Library", f"{facts['path']} (format {facts['format']}, {facts['bytes'] / 1e6:,.1f} MB)"),
        ("Footage", f"{duration(facts['footage_seconds'])} in {counted(facts['files'], 'file')}"),
        *((name.title(), f"{facts[name]:,}") for name in ("cameras", "tracks")),
        *((role.title(), f"{model['name']} at {model['revision'][:8]}") for role, model in facts["models"].items()),
        *((state.title(), path) for state in ("damaged", "unfinished") for path in facts[state]),
    ]
    for name, value in lines:
        print(f"{name:<11}{printable(value)}")
