"""A classifier of whole candidates, fitted to the user's boxes.

Heat judges each cell alone. This sees where in a box its cells lie, so it tells an object from its
parts, and classes that share their parts from one another.
"""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_iou

from ..masks import SAME_OBJECT
from ..scorers.logistic import Cells, fit_logistic
from ..structures import REJECTED, Shown, View, grid_of

#: A box has this many bins along each side, and each bin this many of the cells' principal axes.
_BINS, _AXES = 3, 128
#: A candidate with less IoU than this with every object is an example of no class.
_APART = 0.35
#: About how many boxes of a class, and how many cells, a fit samples.
_BOXES, _CELLS = 2000, 8000
_PENALTY, _BACKGROUND, _STEPS = 0.005, 0.5, 60
#: Its say grows with the boxes past this many, against the supports that have none.
_FEW_BOXES = 5


def _bins(low: Tensor, high: Tensor, count: int) -> Tensor:
    """(..., K, bins, count): each cell's share of each bin, which is at least a cell wide."""
    step = ((high - low) / _BINS)[..., None, None]
    middles = low[..., None, None] + step * (torch.arange(_BINS, device=low.device)[:, None] + 0.5)
    distances = (torch.arange(count, device=low.device) + 0.5 - middles).abs()
    shares = ((step.clamp(min=1) + 1) / 2 - distances).clamp(0, 1)
    return shares / (shares.sum(-1, keepdim=True) + 1e-9)


def _examples(view: View, shown: Shown, marked: bool, classes: int, most: int) -> Iterator[Cells]:
    """Up to `most` boxes in the view for each label, of which `classes` is for none.

    Only where the user `marked` the objects is any other candidate known to be none.
    """
    boxes, _, quality = view.candidates
    own, labels, weights = (part.to(boxes.device) for part in view.objects(shown.objects))
    labels, overlaps = torch.where(labels == REJECTED, classes, labels), box_iou(boxes, own)
    rows, nearest = (overlaps > SAME_OBJECT).nonzero().unbind(1)
    apart = (overlaps < _APART).all(1) & marked
    examples = Cells.join(
        [
            Cells(own, labels, weights),
            Cells(boxes[rows], labels[nearest], weights[nearest]),
            Cells(boxes, labels.new_full(apart.shape, classes), quality * apart),
        ]
    )
    for label in examples.labels.unique():
        yield examples.where(((examples.labels == label) * examples.weights).nonzero()[:most, 0])


class BoxClassifier(nn.Module):
    mean: Tensor  # (D,)
    axes: Tensor  # (D, D): the cells' principal axes, partly whitened
    weights: Tensor  # (F + 1, C + 1), as from `fit_logistic`
    say: Tensor  # (): its share in a candidate's class, beside the heat. Up to 0.5.

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def _describe(self, cells: Tensor, boxes: Tensor) -> Tensor:
        """(..., K, F), from (..., H, W, D) and (..., K, 4): a box's mean cell, and each bin's."""
        x0, y0, x1, y1 = (boxes * grid_of(cells)).unbind(-1)
        rows, columns = _bins(y0, y1, cells.shape[-3]), _bins(x0, x1, cells.shape[-2])
        cells = F.normalize(cells.float(), dim=-1) - self.mean
        covered = rows.mean(-2)[..., None] * columns.mean(-2)[..., None, :]
        means = covered.flatten(-2) @ cells.flatten(-3, -2) @ self.axes
        reduced = cells @ self.axes[:, :_AXES]
        strips = rows.flatten(-3, -2) @ reduced.flatten(-2)
        bins = columns[..., None, :, :] @ strips.view(*rows.shape[:-1], *reduced.shape[-2:])
        return torch.cat([F.normalize(v, dim=-1) for v in (means, bins.flatten(-3))], -1) / 2**0.5

    def forward(self, heat: Tensor, cells: Tensor, boxes: Tensor) -> Tensor:
        """The boxes' (..., K, C) `heat`, revised. What has little of any class stays low, so that
        unrelated and unwanted things do.
        """
        logits = self._describe(cells, boxes) @ self.weights[:-1] + self.weights[-1]
        own = logits.softmax(-1)[..., :-1] * heat.sum(-1, keepdim=True)
        return heat ** (1 - self.say) * own**self.say

    @classmethod
    def fit(
        cls, marked: Sequence[Shown], others: Sequence[Shown], classes: int
    ) -> "BoxClassifier | None":
        """None from a few boxes, as it would know those alone."""
        drawn = sum(int(((s.objects.weights > 0) & (s.objects.labels >= 0)).sum()) for s in marked)
        if drawn <= _FEW_BOXES:
            return None
        pictures = [
            (view, shown, number < len(marked))
            for number, shown in enumerate([*marked, *others])
            for view in shown.views
        ]
        grids = (view.features.cells.flatten(0, 1) for view, *_ in pictures)
        sample = torch.cat([one[:: 1 + len(one) * len(pictures) // _CELLS] for one in grids])
        sample = F.normalize(sample.float())
        spreads, axes = torch.linalg.eigh(sample.double().T.cov(correction=0))
        axes = (axes * (spreads + 4 * spreads.mean() + 1e-9).rsqrt()).flip(1).float()
        say = axes.new_tensor((drawn - _FEW_BOXES) / (drawn + len(others)) / 2)
        fitted, parts = cls(mean=sample.mean(0), axes=axes, say=say), []
        most = max(3, _BOXES // len(pictures))
        for view, shown, is_marked in pictures:
            one = Cells.join(_examples(view, shown, is_marked, classes, most))
            if len(one.labels):
                parts.append(one._replace(vectors=fitted._describe(view.features.cells, one[0])))
        found = Cells.join(parts)
        objects, none = found.where(found.labels < classes), found.where(found.labels == classes)
        found = Cells.join([objects.balanced().weighing(1), none.weighing(_BACKGROUND)])
        weights = fit_logistic(found, classes + 1, _PENALTY / max(5, classes), _STEPS)
        fitted.register_buffer("weights", weights)
        return fitted
