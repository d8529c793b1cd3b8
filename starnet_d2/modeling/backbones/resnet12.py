"""The ResNet-12 of few-shot learning, with a stride to choose for each block."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ...errors import InputError
from ..products import rounded_conv
from ..statistics import ASSETS

_SLOPE = 0.1
#: In a convolution of fewer weights, rounding its input takes as long as int8 saves.
_WORTH_INT8 = 30_000
_DISTILLED = ASSETS / "ResNet12-distilled.safetensors"


def packed(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """A quarter of the size: each filter as 8-bit levels, and a scale."""
    small = {key: value.cpu().contiguous() for key, value in state.items()}
    for key in [key for key, value in small.items() if value.ndim == 4]:
        small[f"{key}.scale"] = scale = small[key].abs().amax((1, 2, 3), keepdim=True) / 127 + 1e-12
        small[key] = (small[key] / scale).round().to(torch.int8)
    return small


def _unpacked(small: dict[str, Tensor]) -> dict[str, Tensor]:
    kept = (key for key in small if not key.endswith(".scale"))
    return {key: small[key] * small.get(f"{key}.scale", 1) for key in kept}


class ConvNorm(nn.Module):
    """A convolution and its batch norm, which inference folds into one."""

    def __init__(self, inputs: int, outputs: int, kernel: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        nn.init.kaiming_normal_(self.conv.weight, _SLOPE, "fan_out")
        self._folded: tuple[object, Tensor, Tensor] | None = None
        self.int8 = False

    def forward(self, x: Tensor) -> Tensor:
        if self.training or (torch.is_grad_enabled() and self.conv.weight.requires_grad):
            self._folded = None
            return self.norm(self.conv(x))
        tensors = [*self.parameters(), *self.buffers()]
        state = (x.dtype, x.device, [tensor._version for tensor in tensors])
        if self._folded is None or self._folded[0] != state:
            norm = self.norm
            assert norm.running_mean is not None and norm.running_var is not None
            statistics = norm.running_mean, norm.running_var, norm.eps
            weight, bias = fuse_conv_bn_weights(
                self.conv.weight, None, *statistics, norm.weight, norm.bias
            )
            self._folded = state, weight.data.to(x.dtype), bias.data.to(x.dtype)
        if self.int8:
            return rounded_conv(self, x, *self._folded[1:])
        return F.conv2d(x, *self._folded[1:], padding=self.conv.padding)


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.body = nn.Sequential(
            ConvNorm(inputs, width, 3),
            nn.LeakyReLU(_SLOPE, inplace=True),
            ConvNorm(width, width, 3),
            nn.LeakyReLU(_SLOPE, inplace=True),
            ConvNorm(width, width, 3),
        )
        self.shortcut = ConvNorm(inputs, width, 1)
        # Pooling and a rising function commute, and pooling first leaves less to activate.
        self.tail = nn.Sequential(
            nn.MaxPool2d(stride) if stride > 1 else nn.Identity(),
            nn.LeakyReLU(_SLOPE, inplace=True),
            nn.Dropout(dropout),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.tail(self.body(x).add_(self.shortcut(x)))


@BACKBONE_REGISTRY.register()
class ResNet12(Backbone):
    @configurable
    def __init__(
        self,
        *,
        widths: Sequence[int],
        strides: Sequence[int],
        dropout: float,
        projection: int,
        weights: str,
        frozen: int,
        int8: bool = False,
    ) -> None:
        super().__init__()
        inputs = [3, *widths]
        blocks: list[nn.Module] = [Block(*sizes, dropout) for sizes in zip(inputs, widths, strides)]
        if projection:
            blocks.append(nn.Conv2d(widths[-1], projection, 1))
        self.blocks = nn.Sequential(*blocks).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._out_features = ["cells"]
        self._out_feature_channels = {"cells": projection or widths[-1]}
        self._out_feature_strides = {"cells": int(torch.tensor(strides).prod())}
        self._frozen, self._int8 = frozen, int8
        self.blocks[:frozen].requires_grad_(False)
        if weights:
            file = _DISTILLED if weights == "distilled" else Path(weights)
            try:
                self.load_state_dict(_unpacked(load_file(file.expanduser())))
            except Exception:  # The file is missing, damaged or of something else.
                raise InputError(
                    f"{file} holds no ResNet-12 of these widths. Make one with "
                    'tools/distil_resnet12.py, or set MODEL.RESNET12.WEIGHTS to "" for none.'
                ) from None

    def train(self, mode: bool = True) -> "ResNet12":
        super().train(mode)
        self.blocks[: self._frozen].eval()
        for layer in self.modules():
            if isinstance(layer, ConvNorm):
                layer.int8 = self._int8 and not mode and layer.conv.weight.numel() >= _WORTH_INT8
        return self

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        settings = {key.lower(): value for key, value in cfg.MODEL.RESNET12.items()}
        return {**settings, "int8": cfg.MODEL.PRECISION == "auto"}

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        return {"cells": self.blocks(x.contiguous(memory_format=torch.channels_last))}
