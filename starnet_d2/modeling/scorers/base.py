"""What every scorer does."""

from collections.abc import Sequence
from typing import Any

import torch
from detectron2.structures import Instances
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from ...data.mapper import Inputs
from ..structures import Encoder, Examples, Features, Heatmaps
from ..support import Located, Support

SCORER_REGISTRY = Registry("SCORER")


class Scorer(nn.Module):
    def remember(self, photo: Features) -> Support:
        """What to keep of a support photo."""
        return Support.of(photo)

    def fit(self, examples: Examples, encode: Encoder) -> Any:
        """The value that photos are matched against."""
        raise NotImplementedError

    def zoom(self, supports: Any) -> float:
        """How much to enlarge the photos by, given what the supports show."""
        return 1.0

    def score(self, photos: Sequence[Features], supports: Any) -> list[Heatmaps]:
        """Heatmaps for photos whose grids have one shape."""
        raise NotImplementedError

    def refine(
        self, found: Instances, photo: Features, supports: Any, encode: Encoder, floor: float
    ) -> Instances:
        """The last word on the decoder's boxes. Those scoring below `floor` need no care."""
        return found

    def embed(self, cells: Tensor, supports: Any) -> Tensor:
        """Cells, on the CPU, in the space that they are compared in."""
        return cells.cpu().float()

    def locate(self, examples: Examples, supports: Any) -> list[list[Located]]:
        """What is taken for the object in each support."""
        return [[photo.located(photo.odds.softmax(0)) for photo in c] for c in examples.classes]

    def losses(self, photos: Sequence[Features], episode: Inputs) -> dict[str, Tensor]:
        """The losses of one episode, whose supports come before its queries in `photos`."""
        raise NotImplementedError


def split_episode(photos: Sequence[Features], episode: Inputs) -> tuple[Examples, list[Features]]:
    labels = episode["support_labels"].tolist()
    ways = range(len(episode["classes"]))
    supports = [[photo for photo, label in zip(photos, labels) if label == way] for way in ways]
    return Examples(supports), list(photos[len(labels) :])


def rival_cross_entropy(logits: Tensor, episode: Inputs, smoothing: float) -> Tensor:
    """Cross-entropy in which no class that a query shows is its negative."""
    rivals, labels = (
        episode[key].to(logits.device, non_blocking=True) for key in ("rivals", "query_labels")
    )
    log_probabilities = logits.masked_fill(~rivals, -torch.inf).log_softmax(1)
    own = log_probabilities.gather(1, labels[:, None])[:, 0]
    spread = log_probabilities.masked_fill(~rivals, 0).sum(1) / rivals.sum(1)
    return -((1 - smoothing) * own + smoothing * spread).mean()
