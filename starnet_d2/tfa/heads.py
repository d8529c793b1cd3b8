"""What TFA adds to `StandardROIHeads`: a choice of predictor, and a box head for frozen cells."""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import ROI_HEADS_REGISTRY, StandardROIHeads
from detectron2.modeling.roi_heads import FastRCNNOutputLayers
from detectron2.structures import Boxes
from torch import Tensor, nn

from ..errors import InputError

_FEATURE_SCALE = 8  # A cosine ignores it, but box regression would learn slowly from unit vectors.


class CosineScores(nn.Linear):
    """As published, its rows are reset to unit length on each pass, outside the gradient."""

    def __init__(self, channels: int, rows: int, reset: bool) -> None:
        super().__init__(channels, rows, bias=False)
        nn.init.normal_(self.weight, std=0.01)
        self.reset = reset

    def forward(self, input: Tensor) -> Tensor:
        rows = F.normalize(self.weight, dim=1)
        if self.reset and self.training:
            self.weight.data, rows = rows.detach(), self.weight
        return F.normalize(input, dim=1) @ rows.T


class Predictor(FastRCNNOutputLayers):
    """Scores and box offsets, always in float32."""

    scale: float | Tensor

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(x.device.type, enabled=False):
            scores, offsets = super().forward(x.float())
        return self.scale * scores, offsets


def build_predictor(cfg: CfgNode, shape: ShapeSpec) -> Predictor:
    predictor, heads = Predictor(cfg, shape), cfg.MODEL.ROI_HEADS
    if heads.OUTPUT_LAYER in ("CosineSimOutputLayers", "FreeCosineOutputLayers"):
        rows, channels = predictor.cls_score.weight.shape
        published = heads.OUTPUT_LAYER == "CosineSimOutputLayers"
        predictor.cls_score = CosineScores(channels, rows, published)
        learned = heads.COSINE_SCALE == -1
        predictor.scale = nn.Parameter(torch.tensor([20.0])) if learned else heads.COSINE_SCALE
    elif heads.OUTPUT_LAYER == "FastRCNNOutputLayers":
        predictor.scale = 1
    else:
        raise InputError(
            f"MODEL.ROI_HEADS.OUTPUT_LAYER is {heads.OUTPUT_LAYER!r}. Use CosineSimOutputLayers, "
            "FreeCosineOutputLayers or FastRCNNOutputLayers."
        )
    return predictor


def _sums(cells: Tensor, boxes: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """The sum of (D, H, W) cells under (R, 4) boxes scaled about their centres, and their areas."""
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) * scale
    low, high = centres - sides / 2, centres + sides / 2
    across, down = (
        (high[:, axis, None] - edges).clamp(0, 1) - (low[:, axis, None] - edges).clamp(0, 1)
        for axis in (0, 1)
        for edges in [torch.arange(cells.shape[2 - axis], device=cells.device)]
    )
    weights = (down[:, :, None] * across[:, None]).flatten(1)
    return weights @ cells.flatten(1).T, sides.prod(1, keepdim=True).clamp(min=1e-3)


class _CellPooler(nn.Module):
    """Pools the neck as usual, and averages the frozen cells inside each box and around it."""

    def __init__(self, pooler: nn.Module, stride: int) -> None:
        super().__init__()
        self.pooler, self.stride = pooler, stride

    def forward(self, features: list[Tensor], boxes: list[Boxes]) -> tuple[Tensor, Tensor]:
        neck, whitened = features
        boxes = [Boxes(own.tensor / self.stride) for own in boxes]
        means = []
        for cells, own in zip(whitened, boxes):
            (inner, inside), (whole, area), (outer, around) = (
                _sums(cells, own.tensor, scale) for scale in (0.8, 1, 1.4)
            )
            ring = (outer.float() - whole) / (around - area).clamp(min=1e-3)
            means.append(torch.cat([inner / inside, 0.5 * ring], 1))
        return self.pooler([neck], boxes), torch.cat(means)


class _CellHead(nn.Module):
    """Layers trained on the base classes lose what tells novel ones apart: the cells go round."""

    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, pooled: tuple[Tensor, Tensor]) -> Tensor:
        trained = F.normalize(self.head(pooled[0]).float(), dim=1)
        return _FEATURE_SCALE * torch.cat([trained, pooled[1]], 1)


@ROI_HEADS_REGISTRY.register()
class TFAROIHeads(StandardROIHeads):
    @classmethod
    def _init_box_head(cls, cfg: CfgNode, input_shape: dict[str, ShapeSpec]) -> dict[str, Any]:
        cells = input_shape.get("whitened")
        if cells:  # ROIPooler's strides are powers of 2, so it is given boxes in cells.
            input_shape = {"neck": ShapeSpec(channels=input_shape["neck"].channels, stride=1)}
        parts = super()._init_box_head(cfg, input_shape)
        shape = parts["box_head"].output_shape
        if cells:
            parts["box_in_features"] = [*parts["box_in_features"], "whitened"]
            parts["box_pooler"] = _CellPooler(parts["box_pooler"], cells.stride)
            parts["box_head"] = _CellHead(parts["box_head"])
            shape = ShapeSpec(channels=shape.channels + 2 * cells.channels)
        return {**parts, "box_predictor": build_predictor(cfg, shape)}

    def box_features(self, features: dict[str, Tensor], boxes: Boxes) -> Tensor:
        """(R, D): what the predictor is given for one photo's boxes."""
        return self.box_head(self.box_pooler([features[f] for f in self.box_in_features], [boxes]))
