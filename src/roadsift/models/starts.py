"""Where an encoder's first weights come from: nowhere, a model folder, a checkpoint file, timm or transformers."""

import argparse
import hashlib
import json
import pickle
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from roadsift.errors import UsageError
from roadsift.models import backbones
from roadsift.models.folder import CONFIG, WEIGHTS, ModelConfig, Preprocessing, read_config
from roadsift.models.renaming import from_transformers, plain_shape
from roadsift.models.vit import Encoder, Shape, is_plain_vit
from roadsift.models.weights import fetch, pin, pinned
from roadsift.progress import Progress

SCRATCH = {
    "scratch-base": plain_shape(width=768, depth=12, heads=12, patch=16),
    "scratch-small": plain_shape(width=384, depth=12, heads=6, patch=16),
    "scratch-tiny": plain_shape(width=192, depth=6, heads=3, patch=8),
    "scratch-debug": plain_shape(width=32, depth=2, heads=2, patch=8),
}
_VEHICLE_MEAN, _VEHICLE_STD = [0.446, 0.452, 0.466], [0.277, 0.278, 0.276]
# A file that lacks its last blocks must not pass for a shallower encoder.
_DEPTHS = {768: 12, 1024: 24, 1280: 32}
_NOT_PLAIN = re.compile(r"(reg|register|dist)_token|norm_pre|blocks\.\d+\.(?!norm[12]\.|attn\.(qkv|proj)\.|mlp\.fc)")


@dataclass(frozen=True)
class Start:
    name: str
    revision: str
    shape: Shape
    weights: Mapping[str, Tensor] = field(default_factory=dict, repr=False)
    """With timm's names. Empty from scratch."""
    mean: list[float] = field(default_factory=lambda: _VEHICLE_MEAN)
    std: list[float] = field(default_factory=lambda: _VEHICLE_STD)
    decoder_heads: int | None = None
    """If the weights come with a masked auto-encoder's decoder."""
    config: ModelConfig | None = None
    """If it is a model folder."""
    whole: Mapping[str, Tensor] = field(default_factory=dict, repr=False)
    """That folder's weights, under their own names."""

    def preprocessing(self, size: int) -> Preprocessing:
        """With the nearest size that is a whole number of patches."""
        patch = self.shape["patch_size"]
        return Preprocessing(max(round(size / patch), 2) * patch, self.mean, self.std)

    def fill(self, encoder: Encoder) -> None:
        if self.name not in SCRATCH:
            encoder.fill(self.weights, self.name)


Init = str | Path | Start
"""A start by its name, or one that has been read already."""


def find_start(name: Init, progress: Progress) -> Start:
    if isinstance(name, Start):
        return name
    name, path = str(name), Path(name).expanduser()
    if name.lower() in SCRATCH:
        return Start(name.lower(), name.lower(), SCRATCH[name.lower()])
    if path.name in (CONFIG, WEIGHTS) and path.with_name(CONFIG).exists():
        return _from_model_folder(path.parent)
    if path.is_file():
        return _from_checkpoint(path)
    if (path / CONFIG).exists() or (path / "checkpoints").is_dir():
        return _from_model_folder(path)
    if not path.is_dir() and (name.startswith("timm/") or timm.is_model(name)):
        return _from_timm(name, progress)
    if not path.is_dir() and not re.fullmatch(r"\w[\w.-]*/[\w.-]+(?<!\.pth)(?<!\.pt)(?<!\.safetensors)", name):
        raise UsageError(
            f"'{name}' is no model folder, checkpoint file, timm or Hugging Face name, nor one of {', '.join(SCRATCH)}."
        )
    model = pinned(name)
    folder = fetch(model, progress)
    try:
        config, statistics = (json.loads((folder / f"{one}config.json").read_bytes()) for one in ("", "preprocessor_"))
        files = sorted(folder.glob("*.safetensors")) or [folder / "pytorch_model.bin"]
        shape, weights = from_transformers(config, {k: v for file in files for k, v in read_weights(file).items()})
        mean, std = statistics["image_mean"], statistics["image_std"]
    except (OSError, ValueError, KeyError) as error:
        raise UsageError(f"{name} is not a plain ViT in transformers' layout: {error}") from error
    return Start(name, model.revision, shape, weights, mean, std, config.get("decoder_num_attention_heads"))


def read_weights(file: Path) -> dict[str, Tensor]:
    """The tensors in a safetensors or PyTorch file, bare or under `model` or `student`. No code in it is run."""
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):
            saved = load_file(file) if file.suffix == ".safetensors" else torch.load(file, "cpu", weights_only=True)
        inner: Any = next((saved[key] for key in ("model", "student", "state_dict") if key in saved), saved)
        return {
            re.sub(r"^(module\.)?(backbone\.)?", "", name): value
            for name, value in inner.items()
            if isinstance(value, Tensor)
        }
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, OSError, EOFError, LookupError) as error:
        raise UsageError(f"{file} is damaged, or holds more than weights and settings, so it is not opened.") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(f"{file} holds no named weights.") from error


def _from_checkpoint(file: Path) -> Start:
    weights = read_weights(file)
    if getattr(weights.get("patch_embed.proj.weight"), "ndim", 0) != 4:
        raise UsageError(f"{file} is not a whole encoder. It lacks patch_embed.proj.weight.")
    width, _, patch, _ = weights["patch_embed.proj.weight"].shape
    depth = max(count_blocks(weights, "blocks"), _DEPTHS.get(width, 1))
    shape = plain_shape(width, depth, heads=min(max(width // 64, 1), 16), patch=patch)
    if odd := [name for name in weights if _NOT_PLAIN.match(name)]:
        raise UsageError(f"{file} is not a plain ViT: it has {odd[0]}. Give the model's name instead.")
    with file.open("rb") as content:
        revision = hashlib.file_digest(content, "sha256").hexdigest()[:40]
    return Start(str(file), revision, shape, weights, decoder_heads=16)


def count_blocks(weights: Mapping[str, Tensor], prefix: str) -> int:
    return 1 + max((int(found[1]) for name in weights if (found := re.match(rf"{prefix}\.(\d+)\.", name))), default=-1)


def _from_model_folder(folder: Path) -> Start:
    config = read_config(folder)
    if "encoder" not in config.network:
        raise UsageError(f"{folder} holds a model for {config.task} that has no ViT encoder to start from.")
    whole = read_weights(folder / WEIGHTS)
    # A head may have a layer of the same name as one of the encoder's, such as VTB's `norm`.
    weights = whole | {name.removeprefix("encoder."): one for name, one in whole.items() if name.startswith("encoder.")}
    statistics = config.preprocessing.mean, config.preprocessing.std
    shape, heads = config.network["encoder"], config.network.get("decoder_heads")
    return Start(str(folder), pin(str(folder)).revision, shape, weights, *statistics, heads, config, whole)


def _from_timm(name: str, progress: Progress) -> Start:
    mean, std = backbones.statistics(name)
    name = name.removeprefix("timm/")
    with torch.device("meta"):
        model = timm.create_model(name)
    if not is_plain_vit(model):
        raise UsageError(f"{name} is not a plain ViT. Names look like vit_small_patch16_224.dino.")
    weights = {key.replace("fc_norm", "norm"): value for key, value in backbones.pretrained(name, progress).items()}
    if model.cls_token is None:
        weights["cls_token"] = torch.zeros(1, 1, model.embed_dim)
    shape = {"model_name": name, "patch_size": model.patch_embed.patch_size[0]}  # type: ignore[union-attr,index]
    return Start(name, name, shape, weights, mean, std)
