"""The commands that index, search and describe a library."""

from pathlib import Path
from typing import Annotated

import typer

from roadsift.cli import cameras, evaluate, export, models, study, train
from roadsift.cli.options import (
    After,
    AsJson,
    Before,
    CameraFilter,
    Device,
    LibraryPath,
    Timezone,
    open_library,
    remember,
)
from roadsift.cli.output import complain, counted, duration, print_json, print_table, printable, say
from roadsift.errors import UsageError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.add_typer(cameras.app, name="cameras")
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
    device: Device = "auto",
    detector: Annotated[str | None, typer.Option(metavar="MODEL", help="A new library's detector.")] = None,
    embedder: Annotated[str | None, typer.Option(metavar="MODEL", help="A new library's CLIP or SigLIP.")] = None,
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Add footage to the library. Only new or changed files are read."""
    opened = open_library(context, library, detector, embedder)
    report = opened.index(paths, crops=crops, camera=camera, start=start, timezone=timezone, fps=fps, device=device)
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
def search(
    context: typer.Context,
    sentences: Annotated[list[str] | None, typer.Argument(metavar="[SENTENCE]...", help="Such as 'a red bus'.")] = None,
    photo: Annotated[Path | None, typer.Option(metavar="FILE", help="A crop or a scene that shows it.")] = None,
    box: Annotated[str | None, typer.Option(metavar="L,T,R,B", help="Which vehicle in the photo, in pixels.")] = None,
    like: Annotated[str | None, typer.Option(metavar="TRACK", help="The id of an earlier hit.")] = None,
    camera: CameraFilter = None,
    after: After = None,
    before: Before = None,
    limit: Annotated[int, typer.Option(metavar="N", help="How many hits.")] = 20,
    rerank: Annotated[bool, typer.Option("--rerank", help="Re-rank a photo's or a track's hits.")] = False,
    sheet: Annotated[Path | None, typer.Option(metavar="FILE", help="Save a contact sheet (.png or .jpg).")] = None,
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Find vehicles by sentence, by photo, or like an earlier hit."""
    # Without quotes, the shell hands over one sentence word by word.
    if sentences and all(len(sentence.split()) == 1 for sentence in sentences):
        sentences = [" ".join(sentences)]
    opened, corners = open_library(context, library), None if box is None else _numbers(box)
    hits = opened.search(
        sentences or None,
        photo=photo,
        box=corners,
        like=like,
        camera=camera,
        after=after,
        before=before,
        limit=limit,
        rerank=rerank,
    )
    if as_json:
        print_json([hit.summary() for hit in hits])
    elif hits:
        rows = [
            (t.id, f"{hit.score:.2f}{' weak' * hit.weak}", t.label, t.camera, t.when, t.position, _short(t.source))
            for hit, t in ((hit, hit.track) for hit in hits)
        ]
        print_table(["Track", "Score", "Vehicle", "Camera", "Time", "Offset", "File"], rows, (h.weak for h in hits))
        if any(hit.track.time_is_guess for hit in hits):
            say("~ marks a time that is a guess; `roadsift cameras clock` sets it.", "dim")
    if not hits:
        say("No track is in those cameras and times." if camera or after or before else "There are no tracks to show.")
    elif all(hit.weak for hit in hits):
        say("Nothing fits well. These are only the nearest.", "yellow")
    if sheet and hits:
        opened.save_sheet(hits, sheet)
        say(f"Saved {sheet}.")


@app.command()
def use(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(help="A folder from `train reid`, or 'default'.")],
    device: Device = "auto",
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Match vehicles by another model, without reading the footage again."""
    tracks = open_library(context, library).use(model, device=device)
    if as_json:
        print_json({"model": str(model), "tracks": tracks})
    else:
        print(f"The library uses {printable(str(model))}; {counted(tracks, 'track')} re-embedded.")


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


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.replace(",", " ").replace(";", " ").split()]
    except ValueError:
        raise UsageError(f"--box takes four numbers, LEFT,TOP,RIGHT,BOTTOM, not '{text}'.") from None


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
