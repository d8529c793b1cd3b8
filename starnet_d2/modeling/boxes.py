"""From heatmaps to boxes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from scipy import ndimage
from torch import Tensor
from torchvision.ops import box_iou, nms

from .regions import Regions
from .structures import Features, Heatmaps

_FINENESS = 4
_WITHIN_A_MAP = np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0)))
_MOST_CLASSES = 20
_REGIONS_PER_BOX = 6

_VOTE_SHARPNESS = 3.3


class Found(NamedTuple):
    boxes: Tensor  # (B, 4), in cells
    crops: Tensor  # (B, 4): the same before shrinking or polishing
    scores: Tensor
    classes: Tensor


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
    polish: bool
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
        shrunk = corners.mean(1, keepdim=True).lerp(corners, self.shrink)
        return Found(
            shrunk.flatten(1), corners.flatten(1), (mass / largest[classes]).float(), classes
        )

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

    def _polished(self, regions: Regions, chosen: Tensor, ratings: Tensor, maps: Tensor) -> Tensor:
        """Boxes finer than cells, for B chosen regions with (B, K) ratings and (B, H, W) maps."""
        boxes = regions.boxes[chosen]
        if not self.polish:
            return boxes
        # Regions that overlap the chosen one vote on its edges.
        rivals = (_VOTE_SHARPNESS * ratings).masked_fill(
            box_iou(boxes, regions.boxes) < 0.5, -torch.inf
        )
        # A cool row or column at the edge is only partly on the object.
        heat = regions.members[chosen].view(maps.shape) * maps
        mean = heat.sum((1, 2)) / regions.cells[chosen]
        covers = [(heat.amax(axis) / mean[:, None]).clamp(max=1) ** 2 for axis in (1, 2)]
        starts = [(1 - cover.cummax(1).values).sum(1) for cover in covers]
        ends = [cover.flip(1).cummax(1).values.sum(1) for cover in covers]
        moved = rivals.softmax(1) @ regions.boxes + torch.stack(starts + ends, 1) - boxes
        moved = moved.clamp(min=0).minimum(torch.tensor([maps.shape[2], maps.shape[1]] * 2))
        return torch.where((moved[:, 2:] - moved[:, :2] >= 0.5).all(1, keepdim=True), moved, boxes)

    def _pick(self, heatmaps: Heatmaps, regions: Regions) -> Found:
        maps = heatmaps.maps.cpu()
        classes = maps.amax((1, 2)).topk(min(len(maps), _MOST_CLASSES)).indices
        ratings = self._rate(
            maps[classes].flatten(1), regions, heatmaps.usual_area, heatmaps.sameness
        )
        kinds = classes if heatmaps.kinds is None else heatmaps.kinds[classes]
        kinds = kinds.unique(return_inverse=True)[1]
        index = kinds[:, None].expand_as(ratings)
        best_of_kind = ratings.scatter_reduce(0, index, ratings, "amax", include_self=False)[kinds]
        offered = ratings.masked_fill(ratings < best_of_kind, -torch.inf).flatten()
        scores, best = offered.topk(min(len(offered), _REGIONS_PER_BOX * self.most))
        rows, chosen = best // ratings.shape[1], best % ratings.shape[1]
        apart = kinds[rows, None] * (regions.boxes.max() + 1)
        kept = nms(regions.boxes[chosen] + apart, scores, self.overlap)[: self.most]
        scores, rows, chosen = scores[kept], rows[kept], chosen[kept]
        # A part of a better region, or a group around one, is the same find again.
        starts, ends = regions.starts[chosen], regions.starts[chosen] + regions.cells[chosen]
        nested = (starts < ends[:, None]) & (ends > starts[:, None])
        again = (nested & (kinds[rows] == kinds[rows, None])).triu(1).any(0)
        boxes = self._polished(regions, chosen, ratings[rows], maps[classes[rows]])
        return Found(
            boxes, regions.boxes[chosen], scores.exp() * self.nesting**again, classes[rows]
        )

    def __call__(self, heatmaps: Heatmaps, photo: Features) -> Instances:
        """Boxes in the photo's own pixels, best first, on the CPU.

        `crops` holds the whole cells that each came from, in shares of the photo.
        """
        maps = heatmaps.maps.cpu()
        if photo.regions is None:
            # Blank maps are skipped, unless all are: PyTorch cannot enlarge an empty stack.
            present = (maps.flatten(1).any(1) | ~maps.any()).nonzero()[:, 0]
            found = self._cut(maps[present])
            found = found._replace(classes=present[found.classes])
        else:
            found = self._pick(heatmaps, photo.regions)
        grid = torch.tensor([maps.shape[2], maps.shape[1]] * 2)
        instances = Instances(
            photo.size,
            pred_boxes=Boxes(found.boxes / grid * torch.tensor(photo.size[::-1] * 2)),
            scores=found.scores * heatmaps.presence.cpu()[found.classes],
            pred_classes=found.classes,
            crops=found.crops / grid,
        )
        return self.best(instances)

    def best(self, found: Instances) -> Instances:
        order = found.scores.argsort(descending=True, stable=True)[: self.most]
        return found[order[found.scores[order] > 0]]
