"""The scorer for frozen features: a linear classifier of whitened cells, fitted on the spot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.structures import Boxes, pairwise_ioa
from torch import Tensor, nn

from ...data.mapper import Inputs
from ..masks import SAME_OBJECT, object_masks
from ..precision import compute_dtype
from ..statistics import Prior, Whitener
from ..structures import REJECTED, Features, Heatmaps, Shown, View
from .base import SCORER_REGISTRY, Scorer
from .logistic import Cells, fit_logistic
from .star import StarScorer

_ADAPTER_RANK = 32
# The prior describes the frozen features, so a unit cell may move only this far from them.
_LARGEST_CHANGE = 0.1
# About how many cells a fit samples: on objects, off them, and from the prior.
_OBJECT_CELLS, _BACKGROUND_CELLS, _ORDINARY_CELLS = 6000, 5000, 1024
#: An object in an unwanted photo is learned as such where it would get this much of a class's heat.
_MISTAKEN = 0.05


@dataclass(frozen=True)
class Prototypes:
    """Each has a row for every channel, and then the biases."""

    classes: Tensor  # (D + 1, C + 1): the last column is for none of them
    #: (D + 1, 2): a second classifier, of the classes against what is mistaken for them
    wanted: Tensor


class _Picture(NamedTuple):
    view: View
    shown: Shown
    cells: Tensor  # (N, D), embedded
    masks: Tensor  # (B, N), of the photo's objects


def _logits(cells: Tensor, weights: Tensor) -> Tensor:
    return cells @ weights[:-1] + weights[-1]


def _sampled(cells: Tensor, weights: Tensor, label: int, most: int) -> Cells:
    """Of the cells that weigh anything, every so many, with the whole weight of all."""
    kept = (weights > 0.1 * weights.max()).nonzero()[:, 0]
    kept = kept[:: 1 + len(kept) // most]
    scaled = F.normalize(weights[kept], p=1, dim=0) * weights.sum()
    return Cells(cells[kept], torch.full_like(kept, label), scaled)


@SCORER_REGISTRY.register()
class PrototypeScorer(Scorer):
    """It needs no training. Only the adapter of an early release's weights has any."""

    Value = Prototypes
    mean: Tensor
    matrix: Tensor

    @configurable
    def __init__(
        self, *, prior: Prior, settings: CfgNode, star: StarScorer, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.prior, self.settings, self.star = prior, settings, star
        whitener = prior.whitener()
        self.register_buffer("mean", whitener.mean, False)
        self.register_buffer("matrix", whitener.matrix.to(dtype), False)
        self.adapter: nn.Sequential | None = None
        if settings.ADAPTER:
            down = nn.Linear(len(prior.mean), _ADAPTER_RANK, bias=False)
            up = nn.Linear(_ADAPTER_RANK, len(prior.mean), bias=False)
            nn.init.zeros_(up.weight)
            self.adapter = nn.Sequential(down, up)

    @classmethod
    def from_config(cls, cfg: CfgNode, channels: int) -> dict[str, Any]:
        settings = cfg.MODEL.PROTOTYPE
        return {
            "prior": Prior.load(settings.STATISTICS, cfg.MODEL.DINOV2.NAME, channels),
            "settings": settings,
            "star": StarScorer(cfg, channels),
            "dtype": compute_dtype(cfg.MODEL.PRECISION, cfg.MODEL.DEVICE),
        }

    def embed(self, cells: Tensor) -> Tensor:
        units = super().embed(cells)
        if self.adapter is not None:
            change = self.adapter(units - self.mean)
            change = change * _LARGEST_CHANGE / (1 + change.square().sum(-1, keepdim=True)).sqrt()
            units = super().embed(units + change)
        return Whitener(self.mean, self.matrix)(units)

    def _pictures(self, photos: Sequence[Shown]) -> Iterator[_Picture]:
        for shown in photos:
            for view in shown.views:
                masks = object_masks(view, view.from_photo(shown.objects.boxes))
                yield _Picture(view, shown, self.embed(view.features.cells.flatten(0, 1)), masks)

    def _ordinary(self, label: int) -> Cells:
        """Stand-ins for the cells of any other photo."""
        noise = torch.randn(
            _ORDINARY_CELLS, len(self.mean), generator=torch.Generator().manual_seed(0)
        )
        factor = torch.linalg.cholesky(self.prior.covariance + 1e-6 * torch.eye(len(self.mean)))
        cells = F.normalize((noise @ factor.T).to(self.mean) @ self.matrix.float())
        return _sampled(cells, torch.ones_like(cells[:, 0]), label, 2 * len(cells))

    def _examples(self, photos: Sequence[Shown], classes: int) -> tuple[Cells, Cells]:
        """The objects' cells, with each class's weight the same, and those of the background."""
        objects, background = [], []
        count = sum(len(shown.views) for shown in photos)
        for _, shown, cells, masks in self._pictures(photos):
            _, labels, weights = (part.to(cells.device) for part in shown.objects)
            for label in set(labels[weights > 0].tolist()) - {REJECTED}:
                own = labels == label
                heat = weights[own] @ F.normalize(masks[own], p=1) / own.sum().sqrt()
                if heat.any():
                    objects.append(_sampled(cells, heat, label, max(8, _OBJECT_CELLS // count)))
            rest = (1 - masks[labels != REJECTED].sum(0)).clamp(min=0) ** 2 / len(cells)
            background.append(_sampled(cells, rest, classes, max(4, _BACKGROUND_CELLS // count)))
        return Cells.join(objects).balanced(), Cells.join(background)

    def _mistaken(self, photos: Sequence[Shown], weights: Tensor) -> Iterator[Cells]:
        """The cells of what the user rejected, or of what is taken for a class and is none."""
        for view, shown, cells, masks in self._pictures(photos):
            boxes, voters, quality = view.candidates
            heat = 1 - _logits(voters @ cells, weights).softmax(1)[:, -1]
            wrong = (heat > _MISTAKEN) * shown.checked * heat * quality
            # A part of an object is no mistake of the heat's.
            own = view.from_photo(shown.objects.boxes[shown.objects.labels != REJECTED]).to(boxes)
            wrong *= pairwise_ioa(Boxes(own), Boxes(boxes)).sum(0) < SAME_OBJECT / 5
            rejected = F.normalize(masks[shown.objects.labels == REJECTED], p=1).sum(0)
            if (found := wrong @ voters + rejected).any():
                yield _sampled(cells, found, 1, 200)

    def fit(self, photos: Sequence[Shown], classes: int) -> Prototypes:
        """What is not wanted gets a classifier of its own, so that it lowers nothing else."""
        settings = self.settings
        showing = [shown for shown in photos if (shown.objects.labels != REJECTED).any()]
        objects, background = self._examples(showing, classes)
        parts = [
            objects.weighing(1),
            background.weighing(settings.BACKGROUND),
            self._ordinary(classes).weighing(settings.ORDINARY),
        ]
        weights = fit_logistic(Cells.join(parts), classes + 1, settings.PENALTY / max(5, classes))
        wanted = F.pad(weights.new_tensor([[30.0, 0]]), (0, 0, len(self.mean), 0))
        telling = [s for s in photos if s.checked or (s.objects.labels == REJECTED).any()]
        if mistaken := list(self._mistaken(telling, weights)):
            objects = objects._replace(labels=torch.zeros_like(objects.labels))
            parts = [objects.weighing(1), Cells.join(mistaken).weighing(settings.UNWANTED)]
            wanted = fit_logistic(Cells.join(parts), 2, settings.PENALTY / 50)
        return Prototypes(weights, wanted)

    def heat(self, cells: Tensor, supports: Prototypes) -> Tensor:
        """(B, C, H, W), from (B, H, W, D)."""
        cells = self.embed(cells)
        heat = _logits(cells, supports.classes).softmax(-1)[..., :-1]
        return (heat * _logits(cells, supports.wanted).softmax(-1)[..., :1]).permute(0, 3, 1, 2)

    def score(self, pictures: Sequence[Features], supports: Prototypes) -> list[Heatmaps]:
        maps = self.heat(torch.stack([picture.cells for picture in pictures]), supports)
        return list(map(Heatmaps, maps, 2 * (maps.square().sum((2, 3)) + 1e-12).log()))

    def losses(self, pictures: Sequence[Features], episode: Inputs) -> dict[str, Tensor]:
        return self.star.losses([Features(self.embed(one.cells)) for one in pictures], episode)
