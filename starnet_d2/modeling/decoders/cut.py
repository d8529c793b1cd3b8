"""The paper's boxes: each heatmap is cut at a level, and its connected regions are boxed."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor

from ..structures import WHOLE, Candidates, Evidence, Features, Found, Heatmaps, Shown, View
from .base import Decoder, Scored, best_first, rescored

_FINENESS = 4
_WITHIN_A_MAP = np.pad(np.ones((1, 3, 3)), ((1, 1), (0, 0), (0, 0)))


class CutDecoder(Decoder):
    """It sees no object until it is given a class, so its one candidate is the whole picture."""

    @configurable
    def __init__(self, *, blur: float, level: float, shrink: float, most: int) -> None:
        super().__init__()
        self.blur, self.level, self.shrink, self.most = blur, level, shrink, most

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        settings = {key.lower(): cfg.MODEL.BOXES[key] for key in ("BLUR", "LEVEL", "SHRINK")}
        return {**settings, "most": cfg.TEST.DETECTIONS_PER_IMAGE}

    def propose(self, pictures: Sequence[Features]) -> list[Candidates]:
        count, device = pictures[0].cells.shape[:2].numel(), pictures[0].cells.device
        whole = torch.tensor([WHOLE]), torch.full((1, count), 1 / count), torch.ones(1)
        return [Candidates(*(part.to(device) for part in whole))] * len(pictures)

    def tuned(self, pictures: Iterable[Shown], strength: float) -> Decoder:
        return self

    def knowing(self, marked: Sequence[Shown], others: Sequence[Shown], classes: int) -> Decoder:
        return self

    def restored(self, state: dict[str, Tensor]) -> Decoder:
        return self

    def midpoint(self, supports: Iterable[Scored], shots: float) -> float:
        return 0.5

    def forward(
        self, heatmaps: Sequence[Heatmaps], views: Sequence[View], midpoints: Tensor, floor: float
    ) -> Found:
        """A region scores its map's maximum, times its mass against that of the map's largest."""
        from scipy import ndimage  # Slow to import, and the default model does without it.

        heat = heatmaps[0].maps.cpu()
        maps = torch.from_numpy(ndimage.gaussian_filter(heat.numpy(), self.blur, axes=(1, 2)))
        fine = F.interpolate(maps[None], scale_factor=_FINENESS, mode="bilinear")[0].numpy()
        peaks = fine.max((1, 2), keepdims=True)
        regions, count = ndimage.label(fine > self.level * peaks, _WITHIN_A_MAP)
        extents = ndimage.find_objects(regions) if count else []
        classes = torch.tensor([c.start for c, _, _ in extents], dtype=torch.long)
        boxes = torch.tensor([(x.start, y.start, x.stop, y.stop) for _, y, x in extents])
        mass = torch.from_numpy(np.bincount(regions.ravel(), fine.ravel())[1:])
        largest = mass.new_zeros(len(maps)).scatter_reduce(0, classes, mass, "amax")
        corners = boxes.view(-1, 2, 2) / torch.tensor(fine.shape[:0:-1])
        shrunk = corners.mean(1, keepdim=True).lerp(corners, self.shrink)
        scores = (mass / largest[classes]).float() * heat.amax((1, 2))[classes]
        scores = rescored(scores, midpoints[classes])
        kept = best_first(scores, floor, self.most)
        middles = torch.from_numpy(regions)[
            :, _FINENESS // 2 :: _FINENESS, _FINENESS // 2 :: _FINENESS
        ]
        inside = heat[classes[kept]] * (middles[classes[kept]] == kept[:, None, None] + 1)
        evidence = [Evidence(cells, views[0].place) for cells in inside]
        return Found(
            views[0].to_photo(shrunk.flatten(1)[kept]), scores[kept], classes[kept], evidence
        )
