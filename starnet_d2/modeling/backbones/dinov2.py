"""A frozen DINOv2 from timm, which also says which cells attend to which."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from safetensors.torch import load_file
from torch import Tensor

from ...errors import InputError
from ...files import load_tensors
from ..precision import compute_dtype

_NAMES = [f"vit_{size}_patch14_reg4_dinov2.lvd142m" for size in ("small", "base", "large")]


def _download(name: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(f"timm/{name}", "model.safetensors")
    try:
        return (
            cached
            if isinstance(cached, str)
            else hf_hub_download(f"timm/{name}", "model.safetensors")
        )
    except Exception as error:  # The hub's client raises its HTTP library's errors as they come.
        raise InputError(
            f"The backbone could not be downloaded ({type(error).__name__}). Check the network, or "
            f"fetch model.safetensors from https://huggingface.co/timm/{name} and give its path "
            "with --backbone-weights (MODEL.DINOV2.WEIGHTS in a config)."
        ) from None


def _load_vit(name: str, weights: str) -> Any:
    import timm  # Slow to import, and the paper's model does without it.
    from timm.models.vision_transformer import checkpoint_filter_fn

    if name not in _NAMES:
        raise InputError(f"MODEL.DINOV2.NAME is {name!r}. Choose from {', '.join(_NAMES)}.")
    with torch.device("meta"):
        vit: Any = timm.create_model(name, dynamic_img_size=True)
    path = str(Path(weights).expanduser()) if weights else _download(name)
    try:
        state = load_file(path) if path.endswith(".safetensors") else load_tensors(path)
        vit.load_state_dict(checkpoint_filter_fn(state, vit), assign=True)
    except Exception as error:  # Another model's file can fail at any step.
        cause = "does not exist" if not Path(path).exists() else f"is damaged, or is not {name}"
        raise InputError(
            f"The backbone file {path} {cause}. Fetch model.safetensors again from "
            f"https://huggingface.co/timm/{name}."
        ) from error
    return vit.requires_grad_(False).eval()


@BACKBONE_REGISTRY.register()
class DINOv2(Backbone):
    """Besides `cells`, gives `attention`: (B, N, N) among the N cells, summed over the heads of
    `attention_layers`.
    """

    #: Its weights are fetched, never trained, and so are left out of checkpoints.
    pretrained = True

    @configurable
    def __init__(
        self,
        *,
        name: str,
        weights: str,
        attention_layers: Sequence[int],
        mirror: bool,
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        self.vit = _load_vit(name, weights).to(dtype)
        self.attention_layers, self.mirror, self.dtype = attention_layers, mirror, dtype
        self._out_features = ["cells"]
        self._out_feature_channels = {"cells": self.vit.embed_dim}
        self._out_feature_strides = {"cells": 14}

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return {
            "name": cfg.MODEL.DINOV2.NAME,
            "weights": cfg.MODEL.DINOV2.WEIGHTS,
            "attention_layers": cfg.MODEL.DINOV2.ATTENTION_LAYERS,
            "mirror": cfg.MODEL.DINOV2.MIRROR,
            "dtype": compute_dtype(cfg.MODEL.PRECISION, cfg.MODEL.DEVICE),
        }

    def _attend(self, layer: Any, tokens: Tensor, total: Tensor | None) -> Tensor:
        """One attention layer, whose weights are added to `total` if there is one."""
        qkv = layer.qkv(tokens).unflatten(2, (3, layer.num_heads, -1))
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4)
        # On a CPU, PyTorch's fused kernel gains nothing from bfloat16, but its products do.
        if total is None and (tokens.is_cuda or self.dtype == torch.float32):
            heads = list(F.scaled_dot_product_attention(queries, keys, values).unbind(1))
        else:
            heads = []
            for query, key, value in zip(
                *(t.unbind(1) for t in (queries * layer.scale, keys, values))
            ):
                weights = (query @ key.mT).softmax(-1)
                heads.append(weights @ value)
                if total is not None:
                    total += weights
        return layer.proj(torch.cat(heads, -1))

    def _pass(self, x: Tensor) -> tuple[Tensor, Tensor]:
        vit = self.vit
        with torch.autocast(x.device.type, enabled=False):
            patches = vit.patch_embed(x.to(self.dtype))
            tokens = vit._pos_embed(patches)
            total = tokens.new_zeros(len(x), tokens.shape[1], tokens.shape[1])
            for index, block in enumerate(vit.blocks):
                kept = total if index in self.attention_layers else None
                tokens.addcmul_(
                    self._attend(block.attn, block.norm1(tokens), kept), block.ls1.gamma
                )
                tokens.addcmul_(block.mlp(block.norm2(tokens)), block.ls2.gamma)
            first = vit.num_prefix_tokens
            cells = vit.norm(tokens[:, first:]).unflatten(1, patches.shape[1:3]).permute(0, 3, 1, 2)
        return cells, total[:, first:, first:]

    @torch.no_grad()
    def forward(self, x: Tensor) -> dict[str, Tensor]:
        cells, attention = self._pass(x)
        if self.mirror:
            other_cells, other_attention = self._pass(x.flip(3))
            order = torch.arange(attention.shape[1], device=x.device).view(cells.shape[2:])
            order = order.flip(1).flatten()
            cells = (cells + other_cells.flip(3)) / 2
            attention = attention + other_attention[:, order][:, :, order]
        return (
            {"attention": attention, "cells": cells} if self.attention_layers else {"cells": cells}
        )
