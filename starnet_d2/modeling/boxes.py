"""From heatmaps to boxes."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from scipy import ndimage
from torch import Tensor
from torchvision.ops import nms

from .regions import Regions
from .structures import Features, Heatmaps

_FINENESS = 4
_WITHIN_A_MAP = np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0)))
_MOST_CLASSES = 20
_REGIONS_PER_BOX = 6

Found = tuple[Tensor, Tensor, Tensor]  # Boxes in cells, scores, classes.


@dataclass(frozen=True)
class BoxDecoder:
    """Picks among a photo's regions where it has them, and else cuts the maps at a level."""

    blur: float
    level: float
    shrink: float
    closure: float
    spread: float
    small: float
    oversize: float
    rivalry: float
    overlap: float
    nesting: float
    most: int

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "BoxDecoder":
        settings = {key.lower(): value for key, value in cfg.MODEL.BOXES.items()}
        return cls(**settings, most=cfg.TEST.DETECTIONS_PER_IMAGE)

    def _cut(self, maps: Tensor) -> Found:
        """The paper's boxes: connected regions, each scored by its mass against the largest's."""
        maps = torch.from_numpy(ndimage.gaussian_filter(maps.numpy(), self.blur, axes=(1, 2)))
        fine = F.interpolate(maps[None], scale_factor=_FINENESS, mode="bilinear")[0].numpy()
        peaks = fine.max((1, 2), keepdims=True)
        regions, count = ndimage.label(fine > self.level * peaks, _WITHIN_A_MAP)
        extents = ndimage.find_objects(regions) if count else []
        classes = torch.tensor([c.start for c, _, _ in extents], dtype=torch.long)
        boxes = torch.tensor([(x.start, y.start, x.stop, y.stop) for _, y, x in extents])
        mass = torch.from_numpy(np.bincount(regions.ravel(), fine.ravel())[1:])
        largest = mass.new_zeros(len(maps)).scatter_reduce(0, classes, mass, "amax")
        corners = boxes.view(-1, 2, 2) / _FINENESS
        corners = corners.mean(1, keepdim=True).lerp(corners, self.shrink)
        return corners.flatten(1), (mass / largest[classes]).float(), classes

    def _rate(self, maps: Tensor, regions: Regions, usual_area: float, sameness: float) -> Tensor:
        """(C, K): the log of each region's score as one whole instance of each class."""
        heat = regions.mean(maps).log()
        oversize = (regions.cells / (usual_area * maps.shape[1])).log().clamp(min=0)
        return (
            heat
            + self.rivalry * (heat - heat.amax(0))
            + self.closure * (1 - sameness / 2) * regions.closure(maps).log()
            + (regions.cells / (regions.cells + self.small)).log()
            - self.spread * regions.spread
            - self.oversize * sameness * oversize
        )

    def _pick(self, heatmaps: Heatmaps, regions: Regions) -> Found:
        maps = heatmaps.maps.cpu().flatten(1)
        classes = maps.amax(1).topk(min(len(maps), _MOST_CLASSES)).indices
        ratings = self._rate(maps[classes], regions, heatmaps.usual_area, heatmaps.sameness)
        kinds = classes if heatmaps.kinds is None else heatmaps.kinds[classes]
        kinds = kinds.unique(return_inverse=True)[1]
        index = kinds[:, None].expand_as(ratings)
        best_of_kind = ratings.scatter_reduce(0, index, ratings, "amax", include_self=False)[kinds]
        ratings = ratings.masked_fill(ratings < best_of_kind, -torch.inf)
        scores, best = ratings.flatten().topk(min(ratings.numel(), _REGIONS_PER_BOX * self.most))
        rows, chosen = best // ratings.shape[1], best % ratings.shape[1]
        apart = kinds[rows, None] * (regions.boxes.max() + 1)
        kept = nms(regions.boxes[chosen] + apart, scores, self.overlap)[: 2 * self.most]
        scores, rows, chosen = scores[kept], rows[kept], chosen[kept]
        # A part of a better region, or a group around one, is the same find again.
        starts, ends = regions.starts[chosen], regions.starts[chosen] + regions.cells[chosen]
        nested = (starts < ends[:, None]) & (ends > starts[:, None])
        again = (nested & (kinds[rows] == kinds[rows, None])).triu(1).any(0)
        return regions.boxes[chosen], scores.exp() * self.nesting**again, classes[rows]

    def __call__(self, heatmaps: Heatmaps, photo: Features) -> Instances:
        """Boxes in the photo's own pixels, best first, on the CPU."""
        maps = heatmaps.maps.cpu()
        if photo.regions is None:
            boxes, scores, classes = self._cut(maps)
        else:
            boxes, scores, classes = self._pick(heatmaps, photo.regions)
        grid = torch.tensor([maps.shape[2], maps.shape[1]] * 2)
        found = Instances(
            photo.size,
            pred_boxes=Boxes(boxes / grid * torch.tensor(photo.size[::-1] * 2)),
            scores=scores * heatmaps.presence.cpu()[classes],
            pred_classes=classes,
        )
        return self.best(found)

    def best(self, found: Instances) -> Instances:
        order = found.scores.argsort(descending=True, stable=True)[: self.most]
        return found[order[found.scores[order] > 0]]
