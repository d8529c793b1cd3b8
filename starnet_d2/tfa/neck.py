"""The layers that TFA trains between a frozen backbone and its heads."""

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from detectron2.modeling.backbone.resnet import BottleneckBlock
from torch import Tensor, nn

from ..modeling.statistics import Prior, Whitener


class Neck(Backbone):
    """From (B, D, H, W) cells, gives `neck`, and the cells `whitened` as our default has them."""

    mean: Tensor
    matrix: Tensor

    def __init__(self, cfg: CfgNode, cells: ShapeSpec) -> None:
        super().__init__()
        width = cfg.MODEL.TFA.NECK_WIDTH
        self.layers = nn.Sequential(
            nn.Dropout2d(cfg.MODEL.TFA.NECK_DROPOUT),
            nn.Conv2d(cells.channels, width, 1, bias=False),
            nn.BatchNorm2d(width),
            *(
                BottleneckBlock(width, width, bottleneck_channels=width // 2, dilation=dilation)
                for dilation in cfg.MODEL.TFA.NECK_DILATIONS
            ),
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        prior = Prior.load(cfg.MODEL.PROTOTYPE.STATISTICS, cfg.MODEL.DINOV2.NAME, cells.channels)
        whitener = prior.whitener()
        self.register_buffer("mean", whitener.mean)
        self.register_buffer("matrix", whitener.matrix.contiguous())
        self._out_features = ["neck", "whitened"]
        self._out_feature_channels = {"neck": width, "whitened": cells.channels}
        self._out_feature_strides = dict.fromkeys(self._out_features, cells.stride)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        cells = x.permute(0, 2, 3, 1).contiguous()
        whitened = Whitener(self.mean, self.matrix)(F.normalize(cells, dim=-1))
        whitened *= cells.any(-1, keepdim=True)  # Padding stays empty.
        return {
            "neck": self.layers(cells.permute(0, 3, 1, 2)),
            "whitened": whitened.permute(0, 3, 1, 2),
        }
