"""From heatmaps to boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from scipy import ndimage

from .structures import Features, Heatmaps

_FINENESS = 4
_WITHIN_A_MAP = np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0)))


@dataclass(frozen=True)
class BoxDecoder:
    levels: Sequence[float]
    most: int

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "BoxDecoder":
        return cls(cfg.MODEL.BOXES.LEVELS, cfg.TEST.DETECTIONS_PER_IMAGE)

    def __call__(self, heatmaps: Heatmaps, photo: Features) -> Instances:
        maps = F.interpolate(heatmaps.maps[None].cpu(), scale_factor=_FINENESS, mode="bilinear")[0]
        maps = (maps / maps.amax((1, 2), keepdim=True).clamp(min=1e-30)).numpy()
        regions, _ = ndimage.label(maps >= self.levels[0], _WITHIN_A_MAP)
        found = ndimage.find_objects(regions)
        classes = torch.tensor([c.start for c, _, _ in found], dtype=torch.long)
        boxes = torch.tensor([(x.start, y.start, x.stop, y.stop) for _, y, x in found]).view(-1, 4)
        mass = torch.from_numpy(np.bincount(regions.ravel(), maps.ravel())[1:]).float()
        top = torch.zeros(len(maps)).scatter_reduce(0, classes, mass, "amax")
        scores = heatmaps.presence.cpu()[classes] * mass / top[classes]
        scale = torch.tensor([photo.size[1] / maps.shape[2], photo.size[0] / maps.shape[1]] * 2)
        out = Instances(
            photo.size, pred_boxes=Boxes(boxes * scale), scores=scores, pred_classes=classes
        )
        return out[scores.argsort(descending=True)[: self.most]]
