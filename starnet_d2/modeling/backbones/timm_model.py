"""Any of timm's models, frozen, under a 1x1 projection of its last stages that training fits."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from torch import Tensor, nn

from ...errors import InputError


class _Fetched(nn.Module):
    #: Its weights are fetched, never trained, and so are left out of checkpoints.
    pretrained = True

    def __init__(self, name: str, stages: int) -> None:
        import timm  # Slow to import.

        super().__init__()
        if not timm.is_model(name):  # A name from a stored file must not point at another source.
            raise InputError(f"MODEL.TIMM.NAME is {name!r}, which timm.list_models() lacks.")
        try:
            self.model: Any = timm.create_model(
                name, True, features_only=True, out_indices=range(-stages, 0)
            )
        except (
            Exception
        ) as error:  # The hub's client raises its HTTP library's errors as they come.
            raise InputError(
                f"timm could not load {name} ({error}). Check the network, and MODEL.TIMM.STAGES."
            ) from None
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "_Fetched":
        return super().train(False)

    def forward(self, x: Tensor) -> list[Tensor]:
        grids = self.model(x.contiguous(memory_format=torch.channels_last))
        last = str(getattr(self.model, "output_fmt", "")).endswith("NHWC")
        return [grid.movedim(3, 1) if last else grid for grid in grids]


@BACKBONE_REGISTRY.register()
class Timm(Backbone):
    """Its cells are those of the first of these stages."""

    @configurable
    def __init__(self, *, name: str, stages: int, projection: int) -> None:
        super().__init__()
        self.trunk = _Fetched(name, stages)
        about = self.trunk.model.feature_info
        channels = sum(about.channels())
        self.projection = nn.Sequential(
            nn.BatchNorm2d(channels, affine=False), nn.Conv2d(channels, projection, 1)
        )
        self._out_features = ["cells"]
        self._out_feature_channels = {"cells": projection}
        self._out_feature_strides = {"cells": about.reduction()[0]}

    @classmethod
    def from_config(cls, cfg: CfgNode, input_shape: ShapeSpec) -> dict[str, Any]:
        return {key.lower(): value for key, value in cfg.MODEL.TIMM.items()}

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        grids = self.trunk(x)
        stacked = [F.interpolate(grid, grids[0].shape[2:], mode="bilinear") for grid in grids]
        return {"cells": self.projection(torch.cat(stacked, 1))}
