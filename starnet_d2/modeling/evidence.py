"""Why a box was found: the star head's back-projections, on the box and on a support."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from detectron2.structures import Instances
from torch import Tensor

from .star import StarHead, StarSupports
from .star.votes import back_project, find_peaks
from .structures import Features, Fitted
from .support import Located

#: Boxes of any size are matched as grids of this side, which makes the votes free of scale.
SIDE = 8
_MOST_SUPPORTS = 20


class Evidence(NamedTuple):
    support: int  # Which of its class's supports matched best.
    on_query: Tensor  # (SIDE, SIDE), over the box
    on_support: Tensor  # (SIDE, SIDE), over that support's object


def _resampled(cells: Tensor, boxes: Tensor) -> Tensor:
    """(H, W, D) cells in (B, 4) boxes, given in shares of the grid, as (B, SIDE, SIDE, D)."""

    def overlaps(low: Tensor, high: Tensor, count: int) -> Tensor:
        edges = count * low[:, None, None].lerp(
            high[:, None, None], torch.linspace(0, 1, SIDE + 1)[:, None]
        )
        cell = torch.arange(count)
        return (edges[:, 1:].minimum(cell + 1) - edges[:, :-1].maximum(cell)).clamp(min=0).to(cells)

    rows = overlaps(boxes[:, 1], boxes[:, 3], cells.shape[0])
    columns = overlaps(boxes[:, 0], boxes[:, 2], cells.shape[1])
    strips = (rows @ cells.flatten(1)).unflatten(2, cells.shape[1:])
    return F.normalize((columns[:, None] @ strips).float(), dim=-1)


class Explainer:
    def __init__(
        self,
        head: StarHead,
        embed: Callable[[Tensor], Tensor],
        fitted: Fitted,
        located: list[list[Located]],
    ) -> None:
        self._head, self._embed, self._classes = head, embed, fitted.examples.classes
        self.located = located
        self._supports: dict[int, StarSupports] = {}

    def _supports_of(self, label: int) -> StarSupports:
        if label not in self._supports:
            pairs = list(zip(self._classes[label], self.located[label]))[:_MOST_SUPPORTS]
            grids = [self._embed(photo.cells) for photo, _ in pairs]
            objects = [_resampled(grid, find.box[None])[0] for grid, (_, find) in zip(grids, pairs)]
            stacked = torch.stack(objects).to(grids[0].dtype)
            self._supports[label] = StarSupports(stacked, stacked, None, torch.ones(1, len(pairs)))
        return self._supports[label]

    def __call__(self, photo: Features, found: Instances) -> list[Evidence]:
        if not len(found):
            return []
        boxes = found.pred_boxes.tensor / torch.tensor(photo.size[::-1] * 2)
        grids = _resampled(self._embed(photo.cells), boxes)
        evidence: dict[int, Evidence] = {}
        for label in found.pred_classes.unique().tolist():
            own = (found.pred_classes == label).nonzero()[:, 0]
            ratios, votes = self._head.vote(grids[own], self._supports_of(label))
            best = votes.flatten(2).amax(2).argmax(1)
            pairs = torch.arange(len(own)), best
            peaks = find_peaks(votes[pairs][:, None], self._head.eta)
            on_query, on_support = back_project(ratios[pairs][:, None], peaks, self._head.sigma_g)
            explained = map(Evidence, best.tolist(), on_query[:, 0], on_support[:, 0])
            evidence.update(zip(own.tolist(), explained))
        return [evidence[index] for index in range(len(found))]
