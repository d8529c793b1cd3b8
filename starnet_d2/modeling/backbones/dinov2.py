"""A frozen DINOv2 from timm, which also gives the layers that the vote head reads."""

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
from ..products import dot_products, frozen_linear, normed_linear, uses_onednn
from ..statistics import ASSETS

_NAMES = [f"vit_{size}_patch14_reg4_dinov2.lvd142m" for size in ("small", "base", "large")]
#: The blocks that the vote head reads, counted from the end.
_TAPS = (-9, -5, -3, -1)
_KNOWN_GRIDS = 32


def ranges_file(name: str) -> Path:
    return ASSETS / f"{name}.ranges.safetensors"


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
    """Besides `cells`, gives `layers`: the outputs of `_TAPS`, stacked along the channels."""

    #: Its weights are fetched, never trained, and so are left out of checkpoints.
    pretrained = True

    @configurable
    def __init__(self, *, name: str, weights: str, dtype: torch.dtype, int8: bool = False) -> None:
        super().__init__()
        self.vit = _load_vit(name, weights).to(dtype)
        self.dtype, self.taps = dtype, len(_TAPS)
        ranges = load_file(ranges_file(name)) if int8 and ranges_file(name).exists() else {}
        self._ranges = {self.vit.get_submodule(norm): ends for norm, ends in ranges.items()}
        self._known: dict[object, Tensor] = {}
        self._out_features = ["cells"]
        self._out_feature_channels = {"cells": self.vit.embed_dim}
        self._out_feature_strides = {"cells": 14}

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return {
            "name": cfg.MODEL.DINOV2.NAME,
            "weights": cfg.MODEL.DINOV2.WEIGHTS,
            "dtype": compute_dtype(cfg.MODEL.PRECISION, cfg.MODEL.DEVICE),
            "int8": cfg.MODEL.PRECISION == "auto",
        }

    def _normed(self, norm: Any, layer: Any, tokens: Tensor, gelu: bool = False) -> Tensor:
        return normed_linear(norm, layer, tokens, self._ranges.get(norm), gelu)

    def _attend(self, block: Any, tokens: Tensor, total: Tensor | None) -> Tensor:
        """One attention layer, whose weights are added to `total` if there is one."""
        layer = block.attn
        qkv = self._normed(block.norm1, layer.qkv, tokens)
        qkv = qkv.view(*tokens.shape[:2], 3, layer.num_heads, -1)
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4).unbind()
        # On a CPU, PyTorch's fused kernel is slower than oneDNN's products.
        if total is None and not uses_onednn(tokens):
            attended = F.scaled_dot_product_attention(queries, keys, values)
            return frozen_linear(layer.proj, attended.transpose(1, 2).flatten(2))
        heads = []
        for query, key, value in zip(*(t.unbind(1) for t in (queries * layer.scale, keys, values))):
            weights = dot_products(query, key).softmax(-1)
            heads.append(dot_products(weights, value.mT))
            if total is not None:
                total += weights
        return frozen_linear(layer.proj, torch.cat(heads, -1))

    def _positions(self, rows: int, columns: int) -> Tensor:
        """(1, N, D): the position embedding, resampled as timm does it."""
        side = self.vit.patch_embed.grid_size[0]
        grid = self.vit.pos_embed.float().view(1, side, side, -1).permute(0, 3, 1, 2)
        grid = F.interpolate(grid, (rows, columns), mode="bicubic", antialias=True)
        return grid.flatten(2).transpose(1, 2).to(self.dtype).contiguous()

    def _tokens(self, patches: Tensor) -> Tensor:
        vit, key = self.vit, (*patches.shape[1:3], patches.device)
        positions: Tensor | None
        if torch.jit.is_tracing():
            positions = self._positions(*patches.shape[1:3])
        elif (positions := self._known.get(key)) is None:
            positions = self._known[key] = self._positions(*patches.shape[1:3])
            self._known = dict(list(self._known.items())[-_KNOWN_GRIDS:])
        first = torch.cat([vit.cls_token, vit.reg_token], 1).expand(patches.shape[0], -1, -1)
        return torch.cat([first, patches.flatten(1, 2) + positions], 1)

    @torch.no_grad()
    def _pass(self, x: Tensor, attended: Sequence[int] = ()) -> tuple[list[Tensor], Tensor | None]:
        vit, layers = self.vit, []
        first = vit.num_prefix_tokens
        with torch.autocast(x.device.type, enabled=False):
            patches = vit.patch_embed(x.to(self.dtype))
            tokens = self._tokens(patches)
            total = tokens.new_zeros(len(x), *[tokens.shape[1]] * 2) if attended else None
            for index, block in enumerate(vit.blocks, -len(vit.blocks)):
                kept = total if index in attended else None
                attention = self._attend(block, tokens, kept)
                tokens = tokens.addcmul(attention, block.ls1.gamma)
                hidden = self._normed(block.norm2, block.mlp.fc1, tokens, gelu=True)
                tokens = tokens.addcmul(frozen_linear(block.mlp.fc2, hidden), block.ls2.gamma)
                if index in _TAPS:
                    layers.append(vit.norm(tokens[:, first:]).view_as(patches))
        return layers, None if total is None else total[:, first:, first:]

    def attention(self, x: Tensor, blocks: Sequence[int]) -> tuple[Tensor, Tensor]:
        """(B, H, W, D) cells, and the (B, N, N) attention among them, summed over all the heads
        of `blocks`, which count from the end.
        """
        layers, total = self._pass(x, blocks)
        assert total is not None
        return layers[-1], total

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        layers = self._pass(x)[0]
        return {"layers": torch.cat(layers, 3).movedim(3, 1), "cells": layers[-1].movedim(3, 1)}
