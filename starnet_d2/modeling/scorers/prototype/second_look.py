"""Telling look-alike classes apart: crop each find, enlarge it, and star-match it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.structures import Instances
from PIL import Image
from torch import Tensor
from torchvision.ops import box_iou, nms

from ...star import StarHead, StarSupports
from ...structures import Encoder
from .statistics import Whitener

MOST_SUPPORTS = 10
_MOST_LOOKS = 48
_MOST_RIVALS = 12
_SAME_FIND = 0.45
_WEAKEST = 0.25
_SHARPNESS = 3


def look_at(
    image: Callable[[], Image.Image],
    boxes: Tensor,
    side: int,
    cache: dict[Any, Any],
    encode: Encoder,
) -> list[Tensor]:
    """The (H, W, D) cells of crops. `boxes` are in shares of the photo's width and height."""
    keys = [("look", *box) for box in boxes.tolist()]
    for key in keys:
        if key not in cache:  # One at a time, so that a result never depends on its batch.
            photo = image()
            box = tuple(min(1.0, share) * pixels for share, pixels in zip(key[1:], photo.size * 2))
            cache[key] = encode([photo.resize((side, side), Image.Resampling.BICUBIC, box)])[0]
    return [cache[key] for key in keys]


@dataclass(frozen=True)
class SecondLook:
    head: StarHead
    whitener: Whitener
    classes: Tensor  # (A,): the classes that have a look-alike
    crops: Sequence[Tensor]  # For each, its supports' objects, whitened: (S, H, W, D).
    means: Tensor  # (A, D)

    def _shares(self, cells: Tensor) -> Tensor:
        """(A,): each class's votes (Eq. 6) against the winner's."""
        cells = self.whitener(cells).float()
        rivals = (self.means @ cells.mean((0, 1))).topk(min(len(self.means), _MOST_RIVALS)).indices
        grids = torch.cat([self.crops[rival] for rival in rivals])
        counts = torch.tensor([len(self.crops[rival]) for rival in rivals])
        means = torch.eye(len(rivals)).repeat_interleave(counts, 1) / counts[:, None]
        votes = self.head.vote(cells[None], StarSupports(grids, grids, None, means))[1]
        scores = means @ votes[0].flatten(1).amax(1)
        return torch.zeros(len(self.means)).index_put((rivals,), scores / scores.max())

    def __call__(
        self, found: Instances, look: Callable[[Tensor], list[Tensor]], least: float
    ) -> Instances:
        """Finds of look-alike classes that score at least `least` get their class anew."""
        boxes, scores = found.pred_boxes.tensor, found.scores
        alike = torch.isin(found.pred_classes, self.classes)
        doubtful = (alike & (scores >= max(least, _WEAKEST * float(scores.max())))).nonzero()[:, 0]
        chosen = doubtful[nms(boxes[doubtful], scores[doubtful], _SAME_FIND)[:_MOST_LOOKS]]
        if not len(chosen):
            return found
        shares = torch.stack([self._shares(cells) for cells in look(found.crops[chosen])])
        shares, best = F.normalize(shares**_SHARPNESS, p=1).topk(min(3, len(self.classes)))
        again = found[chosen.repeat_interleave(best.shape[1])]
        again.scores, again.pred_classes = (
            again.scores * shares.flatten(),
            self.classes[best].flatten(),
        )
        rest = found[~alike | (box_iou(boxes, boxes[chosen]).amax(1) <= _SAME_FIND)]
        # Without a second look, a find's class is a guess among its look-alikes.
        rest.scores = (
            torch.where(torch.isin(rest.pred_classes, self.classes), 0.5, 1.0) * rest.scores
        )
        return Instances.cat([again, rest])
