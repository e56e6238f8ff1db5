"""The ViTs of transformers, as timm shapes and names them."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from roadsift.models.vit import Shape

_TYPES = ("vit", "vit_mae", "vit_msn", "deit", "ijepa", "dinov2", "clip", "siglip")
_ACTIVATIONS = {"gelu_pytorch_tanh": "gelu_tanh", "gelu_new": "gelu_tanh"}
# Applied in order.
_NAMES = {
    r"^(vit|deit|ijepa|dinov2\w*|vision_model)\.": "",
    r"^embeddings\.(cls_token|class_embedding)": "cls_token",
    r"^embeddings\.(register_tokens|distillation_token)": "reg_token",
    r"^embeddings\.position_embedding(s|\.weight)": "pos_embed",
    r"^embeddings\.patch_embedding(s\.projection)?": "patch_embed.proj",
    r"^pre_layrnorm": "norm_pre",
    r"^(post_)?layernorm": "norm",
    r"^(encoder\.)?layers?\.": "blocks.",
    r"^decoder\.": "",
    r"^decoder_layers": "decoder_blocks",
    r"\.(attention\.output\.dense|(self_attn|attention)\.o(ut)?_proj)": ".attn.proj",
    r"\.(attention\.attention|self_attn|attention)\.([qkv])\w+": r".attn.\2",
    r"\.intermediate\.dense": ".mlp.fc1",
    r"\.output\.dense": ".mlp.fc2",
    r"\.(layernorm_before|layer_norm1)": ".norm1",
    r"\.(layernorm_after|layer_norm2)": ".norm2",
    r"\.layer_scale(\d)\.lambda1": r".ls\1.gamma",
}


def plain_shape(width: int, depth: int, heads: int, patch: int) -> Shape:
    sizes = {"embed_dim": width, "depth": depth, "num_heads": heads, "patch_size": patch}
    return {"model_name": "vit_base_patch16_224", **sizes}


def from_transformers(config: Mapping[str, Any], saved: Mapping[str, Tensor]) -> tuple[Shape, dict[str, Tensor]]:
    kind = re.sub(r"_(vision_model|with_registers)$", "", config["model_type"])
    if kind not in _TYPES or config.get("use_swiglu_ffn"):
        raise ValueError(f"its type is {kind}{' with SwiGLU' * (kind in _TYPES)}, and not one of {', '.join(_TYPES)}.")
    # Importing transformers takes seconds, but only it knows the defaults that a saved config leaves out.
    from transformers import AutoConfig

    whole = AutoConfig.for_model(**config)
    vision = getattr(whole, "vision_config", whole)
    weights = {_renamed(name): value for name, value in saved.items() if not name.startswith("text_model.")}
    for name in [name for name in weights if ".attn.q." in name]:
        parts = [weights.get(name.replace(".q.", f".{one}.")) for one in "qkv"]
        if all(part is not None for part in parts):
            weights[name.replace(".q.", ".qkv.")] = torch.cat(parts)  # type: ignore[arg-type]
    width = vision.hidden_size
    if kind in ("siglip", "ijepa"):  # They have no class token, so fine-tuning starts one from nothing.
        weights["cls_token"] = torch.zeros(width)
    weights |= {name: weights[name].reshape(1, -1, width) for name in ("cls_token", "pos_embed") if name in weights}
    return plain_shape(width, vision.num_hidden_layers, vision.num_attention_heads, vision.patch_size) | {
        "mlp_ratio": getattr(vision, "mlp_ratio", None) or (vision.intermediate_size + 0.5) / width,
        "act_layer": _ACTIVATIONS.get(vision.hidden_act, vision.hidden_act),
        "qkv_bias": getattr(vision, "qkv_bias", True),
        "init_values": 1.0 if kind == "dinov2" else None,
        "reg_tokens": getattr(vision, "num_register_tokens", int(kind == "deit")),
        "pre_norm": kind == "clip",
        "eps": vision.layer_norm_eps,
    }, weights


def _renamed(name: str) -> str:
    for pattern, replacement in _NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name
