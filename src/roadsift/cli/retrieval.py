"""`roadsift train retrieval` and `roadsift evaluate retrieval`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from roadsift.cli.options import AsJson, Device, watching
from roadsift.cli.output import print_figures

Data = Annotated[Path, typer.Option(metavar="DIR|FILE", help="CityFlow-NL, a folder per class, or a CSV of sentences.")]
Recipe = Annotated[str, typer.Option(metavar="debug|cpu|paper|FILE.toml", help="The settings.")]
Frames = Annotated[Path | None, typer.Option(metavar="DIR", help="CityFlow-NL's frames or videos, if not in --data.")]
_MODEL = "A CLIP or SigLIP, or a folder from `train retrieval`. Default: that of search."


def train(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, or that of an unfinished run.")],
    recipe: Recipe = "cpu",
    init: Annotated[str | None, typer.Option(metavar="MODEL", help=_MODEL)] = None,
    frames: Frames = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Match tracks with sentences, by their look and their motion."""
    from roadsift.training.retrieval.train import train

    print_figures(train(data, out, recipe, init=init, frames=frames, device=device, progress=watching()), as_json)


def evaluate(
    data: Data,
    model: Annotated[str | None, typer.Option("--model", metavar="MODEL", help=_MODEL)] = None,
    recipe: Recipe = "cpu",
    frames: Frames = None,
    submission: Annotated[Path | None, typer.Option(metavar="FILE", help="Rank the test queries into this.")] = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """MRR, recall and mAP of sentences, beside chance."""
    from roadsift.training.retrieval.evaluate import evaluate, submit

    options: dict[str, Any] = {"frames": frames, "device": device, "progress": watching()}
    if submission:
        print_figures(submit(data, submission, model, recipe, **options), as_json)
    else:
        print_figures(evaluate(data, model, recipe, **options), as_json)
