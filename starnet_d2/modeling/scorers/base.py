"""What every scorer does."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from ...data.mapper import Inputs
from ..structures import REJECTED, Features, Heatmaps, Shown

SCORER_REGISTRY = Registry("SCORER")


class Scorer(nn.Module):
    #: The dataclass of tensors that `fit` gives, by which a saved one is rebuilt.
    Value: type

    def embed(self, cells: Tensor) -> Tensor:
        """(..., D) cells as the unit vectors that objects are compared by."""
        return nn.functional.normalize(cells.float(), dim=-1)

    def fit(self, photos: Sequence[Shown], classes: int) -> Any:
        """The value that pictures are matched against. A photo without objects is not wanted."""
        raise NotImplementedError

    def score(self, pictures: Sequence[Features], supports: Any) -> list[Heatmaps]:
        """Heatmaps for pictures whose grids have one shape."""
        raise NotImplementedError

    def losses(self, pictures: Sequence[Features], episode: Inputs) -> dict[str, Tensor]:
        """The losses of one episode, whose supports come before its queries in `pictures`."""
        raise NotImplementedError


def object_grids(photos: Sequence[Shown]) -> tuple[list[Features], Tensor]:
    """The cells of each photo's surest object of each class, and their labels."""
    grids, labels = [], []
    for views, objects, _ in photos:
        cells, second, _ = views[0].features
        for label in (
            objects.labels[(objects.weights > 0) & (objects.labels != REJECTED)].unique().tolist()
        ):
            box = views[0].from_photo(objects.boxes[objects.labels == label])[0].clamp(0, 1)
            box = box * torch.tensor(cells.shape[1::-1] * 2)
            (x0, y0), (x1, y1) = (
                (box[:2] + 1e-3).int().tolist(),
                (box[2:] - 1e-3).ceil().clamp(min=1).int().tolist(),
            )
            place = slice(min(y0, y1 - 1), max(y1, y0 + 1)), slice(min(x0, x1 - 1), max(x1, x0 + 1))
            grids.append(Features(cells[place], None if second is None else second[place]))
            labels.append(label)
    return grids, torch.tensor(labels)


def peaking_at(maps: Tensor, peaks: Tensor) -> Tensor:
    """(..., H, W) maps, scaled to have these maxima."""
    return maps * (peaks / maps.amax((-2, -1)).clamp(min=1e-30))[..., None, None]


def rival_cross_entropy(logits: Tensor, episode: Inputs, smoothing: float) -> Tensor:
    """Cross-entropy in which no class that a query shows is its negative."""
    rivals, labels = (
        episode[key].to(logits.device, non_blocking=True) for key in ("rivals", "query_labels")
    )
    log_probabilities = logits.masked_fill(~rivals, -torch.inf).log_softmax(1)
    own = log_probabilities.gather(1, labels[:, None])[:, 0]
    spread = log_probabilities.masked_fill(~rivals, 0).sum(1) / rivals.sum(1)
    return -((1 - smoothing) * own + smoothing * spread).mean()
