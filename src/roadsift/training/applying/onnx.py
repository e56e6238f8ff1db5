"""A trained model as one ONNX file."""

import json
import logging
import warnings
from pathlib import Path

import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass

from roadsift.errors import UsageError
from roadsift.files import replacing
from roadsift.models.trained import OUTPUTS, load_trained
from roadsift.training.applying.predict import labels_of

_MOST_BYTES = 2**31 - 2**26
_PREPROCESSING = (
    "Turn the picture upright, as uint8 RGB. Stretch it to size x size with OpenCV's resize: INTER_AREA if it has "
    "over twice as many pixels, else INTER_CUBIC. The input is (batch, size, size, 3); the graph normalises it."
)

# It warns of optional packages that these networks have no use for.
logging.getLogger("torch.onnx").setLevel(logging.ERROR)


def export_onnx(model: Path, out: Path) -> dict[str, object]:
    """The batch may have any length. The file's metadata says how to prepare a picture and to read the outputs."""
    if Path(out).suffix.lower() != ".onnx":
        raise UsageError(f"The file's name must end in .onnx, unlike {out}.")
    network = load_trained(Path(model))
    if sum(one.nbytes for one in network.state_dict().values()) > _MOST_BYTES:
        raise UsageError(f"{model} is too large for one ONNX file, which holds 2 GB.")
    names = OUTPUTS[type(network)]
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            (network.example.repeat(2, 1, 1, 1),),  # A batch of one would be taken as fixed.
            input_names=["pixels"],
            output_names=names,
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            verbose=False,
        )
    assert program is not None
    # The exporter notes each node's place in the source, with this machine's paths.
    ClearMetadataAndDocStringPass()(program.model)
    facts = network.facts | {"size": network.preprocessing.size, "labels": labels_of(network)}
    program.model.metadata_props.update(
        {"task": network.task, "preprocessing": _PREPROCESSING},
        **{name: json.dumps(value) for name, value in facts.items() if value},
    )
    with replacing(Path(out)) as path:
        path.write_bytes(program.model_proto.SerializeToString())
    return {"file": str(out), "task": network.task, "size": network.preprocessing.size, "outputs": names}
