"""Run any trained model on pictures."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy.special import softmax

from roadsift.datasets.keypoints import ORIENTATIONS
from roadsift.files import as_text, replacing
from roadsift.inference.pixels import resized
from roadsift.matching.vectors import unit
from roadsift.models.base import TrainedNetwork
from roadsift.models.trained import load_trained
from roadsift.progress import Progress
from roadsift.training.applying.inputs import Input, Inputs, Results
from roadsift.training.machine import Machine
from roadsift.training.parts.drawing import PALETTE, mask_of
from roadsift.training.running import run_batch

_BATCH = 16


def predict(
    model: Path,
    paths: Iterable[Path],
    out: Path | None = None,
    *,
    device: str = "auto",
    progress: Progress | None = None,
) -> Results:
    """A row for each picture. The folder `out` gets masks, translations, embeddings.npz or predictions.csv."""
    network, machine = load_trained(Path(model)), Machine(device, "float32", progress)
    inputs = Inputs(paths, out, machine.progress)
    machine.place(network)
    for batch in inputs.batches(network.preprocessing.size, _BATCH):
        outputs = run_batch(network, machine, np.stack([one.pixels for one in batch]))
        for one, *own in zip(batch, *outputs, strict=True):
            inputs.results.rows.append({"path": str(one.path), **_answer(network, one, own, inputs, out)})
    rows = inputs.results.rows
    if out and rows and "embedding" in rows[0]:
        with replacing(Path(out, "embeddings.npz")) as path:
            np.savez(path, paths=[row["path"] for row in rows], embeddings=[row["embedding"] for row in rows])
    if out and rows and "probabilities" in rows[0]:
        _write_table(rows, Path(out, "predictions.csv"))
    return inputs.results


def chosen(network: TrainedNetwork, probabilities: np.ndarray) -> list[int]:
    """The labels that hold, likeliest first: all that pass the network's threshold, or with none the best."""
    order = np.argsort(-probabilities, kind="stable")
    return (
        order[probabilities[order] > network.facts["threshold"]] if "threshold" in network.facts else order[:1]
    ).tolist()


def labels_of(network: TrainedNetwork) -> list[str]:
    return list(ORIENTATIONS) if network.task == "orientation" else network.facts.get("labels", [])


def _answer(
    network: TrainedNetwork, one: Input, outputs: list[np.ndarray], inputs: Inputs, out: Path | None
) -> dict[str, Any]:
    labels = labels_of(network)

    def named(probabilities: np.ndarray) -> dict[str, Any]:
        return {
            "labels": [labels[number] for number in chosen(network, probabilities)],
            "probabilities": dict(zip(labels, probabilities.tolist(), strict=True)),
        }

    match network.task:
        case "attributes" | "classify":
            return named(outputs[0])
        case "orientation":
            return named(softmax(outputs[1])) | {"points": (outputs[2] * [one.width, one.height]).round(1).tolist()}
        case "parts":
            mask = Image.fromarray(mask_of(outputs[0], one.height, one.width))
            shares = np.array(mask.histogram()) / (one.height * one.width)
            mask.putpalette(PALETTE.tobytes())
            found = {
                labels[number]: float(shares[number]) for number in np.argsort(-shares) if number and shares[number]
            }
            return {"parts": found} | ({"file": inputs.save(mask, one.path, "mask", out)} if out else {})
        case "translate":
            picture = Image.fromarray(resized(outputs[0].round().clip(0, 255).astype(np.uint8), one.height, one.width))
            return {"file": inputs.save(picture, one.path, "translated", out or Path("translated"))}
        case _:
            return {"embedding": unit(outputs[0])}


def _write_table(rows: list[dict[str, Any]], out: Path) -> None:
    with replacing(out) as path, path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "labels", *map(as_text, rows[0]["probabilities"])])
        for row in rows:
            probabilities = (f"{value:.4f}" for value in row["probabilities"].values())
            writer.writerow([as_text(row["path"]), as_text("; ".join(row["labels"])), *probabilities])
