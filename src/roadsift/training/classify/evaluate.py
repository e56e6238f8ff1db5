"""Score a fine-grained classifier."""

from pathlib import Path

import numpy as np

from roadsift.datasets.classes import read_classes
from roadsift.datasets.images import UNKNOWN
from roadsift.errors import UsageError
from roadsift.footage.saving import check_target
from roadsift.models.transfg import ClassNetwork
from roadsift.progress import Progress
from roadsift.training.held_out import part_to_score
from roadsift.training.labelling import predictions, some_names
from roadsift.training.machine import Machine
from roadsift.training.verdicts import Line, draw_verdicts


def evaluate(
    data: Path, model: Path, *, picture: Path | None = None, device: str = "auto", progress: Progress | None = None
) -> dict[str, object]:
    """`top1` and `top5`, and the `constant_top1` of always naming the commonest class. Classes match by name."""
    if picture:
        check_target(Path(picture))
    network, found = ClassNetwork.load(Path(model)), read_classes(Path(data))
    machine, known = Machine(device, progress=progress), network.facts["labels"]
    places = {name.casefold(): place for place, name in enumerate(known)}
    in_model = np.array([places.get(name.casefold(), UNKNOWN) for name in found.names])
    if (in_model == UNKNOWN).all():
        raise UsageError(f"{model} knows none of the classes in {data}. It knows {some_names(known)}.")
    whole = part_to_score(found, Path(model), machine)
    if unknown := [found.names[label] for label in np.unique(whole.labels) if in_model[label] == UNKNOWN]:
        machine.progress.note(f"The model does not know {some_names(unknown)}. Those pictures count as wrong.")
    test, probabilities = predictions(network, whole, machine)
    hits = np.argsort(-probabilities, kind="stable")[:, :5] == in_model[test.labels, None]

    def lines(row: int) -> list[Line]:
        best, right = probabilities[row].argmax(), bool(hits[row, 0])
        truth: list[Line] = [] if right else [(f"is {found.names[test.labels[row]]}", None)]
        return [(f"{probabilities[row, best]:.2f} {known[best]}", right), *truth]

    if picture and machine.is_first:
        draw_verdicts(test, hits[:, 0], lines, Path(picture))
    return {
        "top1": float(hits[:, 0].mean()),
        "top5": float(hits.any(1).mean()),
        "constant_top1": float(np.bincount(test.labels).max() / len(test)),
        "images": len(test),
        "skipped": len(whole) - len(test),
    }
