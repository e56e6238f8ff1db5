"""Turn a PyTorch network into a compiled OpenVINO model for this processor."""

import json
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch

from roadsift.inference._runtime import CPU_OPTIONS, EXACT, core, ov
from roadsift.inference.quantise import Ranges, quantise, quantise_by_token
from roadsift.inference.runner import Role
from roadsift.inference.tokens import TEMPLATES, Tokens
from roadsift.models.choice import ModelRef
from roadsift.models.networks import Network, TextNetwork, load_network
from roadsift.progress import Progress

_AGREEMENT, _TEXT_AGREEMENT = 0.93, 0.995
"""The least cosine between the outputs of an INT8 model and of its float original."""
_PHRASES = ("a white van", "a red double-decker bus with an advert on its side")


def convert(role: Role, model: ModelRef, weights: Path, ranges: Ranges, folder: Path, progress: Progress) -> None:
    """Write model.blob and facts.json. A model of text, or with ranges, is INT8 if this processor gets that right."""
    with progress.task(f"Preparing the {role} model (once)", 4, "steps") as advance:
        network = load_network(role, model, weights)
        advance(1)
        graph = to_graph(network)
        facts = network.facts
        if isinstance(network, TextNetwork):
            network.tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
            tokens = Tokens(network.tokenizer, facts["length"], facts["pad"])
            trials, least = [tokens(*pair) for pair in zip(_PHRASES, TEMPLATES, strict=True)], _TEXT_AGREEMENT
            quantiser: Callable[[ov.Model], ov.Model] | None = quantise_by_token
        else:
            trials, least = _blocks_of_colour(*network.example.shape[1:3]), _AGREEMENT
            quantiser = partial(quantise, ranges=ranges) if ranges else None
        del network
        advance(1)
        compiled = core.compile_model(quantiser(graph), "CPU", CPU_OPTIONS) if quantiser else None
        if compiled and _agreement(compiled, core.compile_model(graph, "CPU", EXACT), trials) < least:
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


def _blocks_of_colour(height: int, width: int) -> list[np.ndarray]:
    blocks = np.random.default_rng(0).integers(0, 256, (4, 12, 12, 3), np.uint8)
    return [cv2.resize(block, (width, height), interpolation=cv2.INTER_LINEAR) for block in blocks]


def _agreement(fast: ov.CompiledModel, exact: ov.CompiledModel, trials: list[np.ndarray]) -> float:
    """The mean cosine. Without VNNI, 8-bit sums can overflow, and any input is enough to show that."""
    cosines = []
    for trial in trials:
        one, other = (np.hstack([*map(np.ravel, model(trial[None]).values())]) for model in (fast, exact))
        cosines.append(one @ other / np.linalg.norm(one) / np.linalg.norm(other))
    return float(np.nan_to_num(np.mean(cosines)))
