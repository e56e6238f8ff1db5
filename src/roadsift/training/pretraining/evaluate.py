"""Score a pre-trained model."""

from pathlib import Path

import numpy as np
from torch import Tensor

from roadsift.datasets.unlabelled import read_unlabelled
from roadsift.models.mae import MaskedAutoencoder
from roadsift.progress import Progress
from roadsift.training.batches import seed_randomness
from roadsift.training.machine import Machine
from roadsift.training.pictures import Pictures
from roadsift.training.pretraining import probes
from roadsift.training.running import outputs

_MOST_PICTURES = 5000


def evaluate(
    data: Path,
    model: Path,
    *,
    probe: Path | None = None,
    match: Path | None = None,
    device: str = "auto",
    progress: Progress | None = None,
) -> dict[str, object]:
    """`reconstruction` is the squared error of hidden, normalised pixels, on the test part if there is one.

    `probe` and `match` name data sets of classes and of identities, on which to judge the frozen encoder.
    """
    network, (others, tested) = MaskedAutoencoder.load(Path(model)), read_unlabelled(Path(data))
    machine, paths = Machine(device, progress=progress), (tested if len(tested) else others).paths
    paths = paths[np.linspace(0, len(paths) - 1, min(len(paths), _MOST_PICTURES)).round().astype(int)]
    listed = Pictures(paths)
    pictures = listed.only(listed.readable(machine))

    def errors(pixels: Tensor) -> tuple[Tensor, ...]:
        order = network.shuffle(normalised := network.normalise(pixels))
        return (network.errors(normalised, order, network.decode(normalised, order)[1]),)

    seed_randomness(0)
    return {
        "reconstruction": float(outputs(network, pictures.__getitem__, len(pictures), machine, errors)[0].mean()),
        **(probes.probe(network, Path(probe), machine) if probe else {}),
        **(probes.match(network, Path(match), machine) if match else {}),
        "images": len(pictures),
        "skipped": len(paths) - len(pictures),
    }
