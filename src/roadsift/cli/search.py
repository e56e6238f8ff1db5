"""`roadsift search`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from roadsift.cli.options import (
    After,
    AsJson,
    Before,
    CameraFilter,
    Colours,
    Kinds,
    LibraryPath,
    Motions,
    numbers,
    open_library,
    split,
)
from roadsift.cli.output import print_json, print_table, say

if TYPE_CHECKING:
    from roadsift.search.filters import Filters
    from roadsift.search.ranking import Hit

app = typer.Typer()

_Many = list[str] | None


@app.command()
def search(
    context: typer.Context,
    sentences: Annotated[_Many, typer.Argument(metavar="[SENTENCE]...", help="Such as 'a red bus turns left'.")] = None,
    photo: Annotated[Path | None, typer.Option(metavar="FILE", help="A crop or a scene that shows it.")] = None,
    box: Annotated[str | None, typer.Option(metavar="L,T,R,B", help="Which vehicle in the photo, in pixels.")] = None,
    like: Annotated[str | None, typer.Option(metavar="TRACK", help="The id of an earlier hit.")] = None,
    right: Annotated[_Many, typer.Option(metavar="TRACK", help="A hit that was right. Can be repeated.")] = None,
    wrong: Annotated[_Many, typer.Option(metavar="TRACK", help="A hit that was wrong. Can be repeated.")] = None,
    camera: CameraFilter = None,
    after: After = None,
    before: Before = None,
    colour: Colours = None,
    kind: Kinds = None,
    motion: Motions = None,
    label: Annotated[_Many, typer.Option(metavar="NAME", help="Only this label, of a model given to `use`.")] = None,
    region: Annotated[
        str | None, typer.Option(metavar="X,Y,X,Y...", help="Only paths through this box or polygon, in pixels.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", help="How many hits.")] = 20,
    rerank: Annotated[bool, typer.Option("--rerank", help="Re-rank a photo's or a track's hits.")] = False,
    sheet: Annotated[Path | None, typer.Option(metavar="FILE", help="Save a contact sheet (.png or .jpg).")] = None,
    library: LibraryPath = None,
    as_json: AsJson = False,
) -> None:
    """Find vehicles by sentence, by photo, or like an earlier hit. Filters alone list them by time."""
    # Without quotes, the shell hands over one sentence word by word.
    if sentences and all(len(sentence.split()) == 1 for sentence in sentences):
        sentences = [" ".join(sentences)]
    corners = numbers(box, "--box takes four numbers, LEFT,TOP,RIGHT,BOTTOM")
    filters: Filters = {"camera": camera, "after": after, "before": before, "label": label}
    filters |= {"colour": split(colour), "type": split(kind), "motion": split(motion)}
    filters |= {"region": numbers(region, "--region takes numbers, LEFT,TOP,RIGHT,BOTTOM or X,Y for each corner")}
    opened = open_library(context, library)
    hits = opened.search(
        sentences or None,
        photo=photo,
        box=corners,
        like=like,
        right=split(right),
        wrong=split(wrong),
        limit=limit,
        rerank=rerank,
        **filters,
    )
    if as_json:
        print_json([hit.summary() for hit in hits])
    elif hits:
        _show(hits)
    if not hits:
        say("No track passes those filters." if any(filters.values()) else "There are no tracks to show.")
    elif all(hit.weak for hit in hits):
        say("Nothing fits well. These are only the nearest.", "yellow")
    elif len(hits) == limit and not hits[0].why:
        say(f"These are the first {limit}; --limit shows more.", "dim")
    if sheet and hits:
        opened.save_sheet(hits, sheet)
        say(f"Saved {sheet}.")


def _show(hits: Sequence["Hit"]) -> None:
    for reading in hits[0].readings:
        say(f"Read as {reading}")
    tracks = [hit.track for hit in hits]
    columns = {
        "Track": [track.id for track in tracks],
        "Score": [f"{hit.score:.2f}{' weak' * hit.weak}" * bool(hit.why) for hit in hits],
        "Vehicle": [track.label for track in tracks],
        "Motion": [str(track.motion or "") for track in tracks],
        "Labels": [", ".join(track.labels) for track in tracks],
        "Camera": [track.camera for track in tracks],
        "Time": [track.when for track in tracks],
        "Offset": [track.position for track in tracks],
        "Why": ["; ".join(map(str, hit.why)) * bool(hit.readings) for hit in hits],
        "File": [str(_short(track.source)) for track in tracks],
    }
    shown = {heading: cells for heading, cells in columns.items() if any(cells)}
    print_table(list(shown), zip(*shown.values(), strict=True), (hit.weak for hit in hits))
    if any(track.time_is_guess for track in tracks):
        say("~ marks a time that is a guess; `roadsift cameras clock` sets it.", "dim")


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
