"""Turn a PyTorch network into a compiled OpenVINO model for this processor."""

import json
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch

from roadsift.inference._runtime import CPU_OPTIONS, EXACT, core, ov
from roadsift.inference.quantise import Ranges, quantise
from roadsift.inference.runner import Role
from roadsift.models.choice import ModelRef
from roadsift.models.networks import Network, TextNetwork, load_network
from roadsift.progress import Progress

_AGREEMENT = 0.93
"""The least cosine between the outputs of an INT8 model and of its float original."""


def convert(role: Role, model: ModelRef, weights: Path, ranges: Ranges, folder: Path, progress: Progress) -> None:
    """Write model.blob and facts.json. The model is INT8 if it has ranges and this processor gets it right."""
    with progress.task(f"Preparing the {role} model (once)", 4, "steps") as advance:
        network = load_network(role, model, weights)
        advance(1)
        graph = to_graph(network)
        if isinstance(network, TextNetwork):
            network.tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
            graph = _in_half_precision(graph, folder)
        facts, shape = network.facts, network.example.shape
        del network
        advance(1)
        compiled = core.compile_model(quantise(graph, ranges), "CPU", CPU_OPTIONS) if ranges else None
        if compiled and not _agree(compiled, core.compile_model(graph, "CPU", EXACT), *shape[1:3]):
            progress.note(f"INT8 is inexact on this processor, so the {role} model runs in floating point.")
            compiled = None
        facts["int8"] = compiled is not None
        compiled = compiled or core.compile_model(graph, "CPU", CPU_OPTIONS)
        advance(1)
        (folder / "model.blob").write_bytes(compiled.export_model().getbuffer())
        (folder / "facts.json").write_text(json.dumps(facts))
        advance(1)


def to_graph(network: Network) -> ov.Model:
    """The float OpenVINO graph, for one input at a time."""
    free = dict.fromkeys((1, 2) if network.any_size else (), torch.export.Dim.AUTO)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        graph = ov.convert_model(torch.export.export(network, (network.example,), dynamic_shapes=(free,)))
    graph.reshape([-1 if axis in free else size for axis, size in enumerate(network.example.shape)])
    return graph


def _in_half_precision(graph: ov.Model, scratch: Path) -> ov.Model:
    """Halve the stored weights, which OpenVINO does only on saving. The sums keep their precision."""
    with TemporaryDirectory(dir=scratch) as folder:
        ov.save_model(graph, Path(folder, "half.xml"))
        return core.read_model(Path(folder, "half.xml"), config={"ENABLE_MMAP": False})


def _agree(fast: ov.CompiledModel, exact: ov.CompiledModel, height: int, width: int) -> bool:
    """Without VNNI, 8-bit sums can overflow. Blurred blocks of colour are enough to show that."""
    blocks = np.random.default_rng(0).integers(0, 256, (4, 12, 12, 3), np.uint8)
    pictures = [cv2.resize(block, (width, height), interpolation=cv2.INTER_LINEAR) for block in blocks]
    cosines = []
    for picture in pictures:
        one, other = (np.hstack([*map(np.ravel, model(picture[None]).values())]) for model in (fast, exact))
        cosines.append(one @ other / np.linalg.norm(one) / np.linalg.norm(other))
    return bool(np.mean(cosines) >= _AGREEMENT)
