"""The controls of the paper's Table 1, which train the same backbone without the star head."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ...data.mapper import Inputs
from ...errors import InputError
from ..structures import Features, Heatmaps, Shown
from .base import SCORER_REGISTRY, Scorer, object_grids, peaking_at, rival_cross_entropy
from .star import StarScorer


def _pooled(photos: Sequence[Features]) -> Tensor:
    return torch.stack([photo.cells.float().mean((0, 1)) for photo in photos])


@dataclass(frozen=True)
class Means:
    vectors: Tensor  # (C, D)

    @classmethod
    def of(cls, grids: Sequence[Features], labels: Tensor, classes: int) -> "Means":
        pooled = F.normalize(_pooled(grids))
        return cls(F.normalize(F.one_hot(labels, classes).T.to(pooled) @ pooled))


@SCORER_REGISTRY.register()
class LinearlyTrainedStarScorer(StarScorer):
    """Trains as an ordinary classifier of all training classes, and tests with the star head."""

    @configurable
    def __init__(self, *, classifier: nn.Linear, **star: Any) -> None:
        super().__init__(**star)
        self.classifier = classifier

    @classmethod
    def from_config(cls, cfg: CfgNode, channels: int) -> dict[str, Any]:
        classifier = nn.Linear(channels, cfg.MODEL.STARNET.LINEAR_CLASSES)
        return {**super().from_config(cfg, channels), "classifier": classifier}

    def losses(self, photos: Sequence[Features], episode: Inputs) -> dict[str, Tensor]:
        labels = episode["classes"][torch.cat([episode["support_labels"], episode["query_labels"]])]
        if labels.max() >= self.classifier.out_features:
            raise InputError("MODEL.STARNET.LINEAR_CLASSES is below the number of classes.")
        logits = self.classifier(_pooled(photos))
        loss = F.cross_entropy(logits, labels.to(logits.device), label_smoothing=self.smoothing)
        return {"loss_linear": loss}


@SCORER_REGISTRY.register()
class GradCAMScorer(Scorer):
    """A prototype classifier on pooled cells, whose heatmaps are Grad-CAM's."""

    Value = Means

    @configurable
    def __init__(self, *, smoothing: float) -> None:
        super().__init__()
        self.smoothing = smoothing
        self.log_scale = nn.Parameter(torch.tensor(math.log(10.0)))

    @classmethod
    def from_config(cls, cfg: CfgNode, channels: int) -> dict[str, Any]:
        return {"smoothing": cfg.MODEL.STARNET.LABEL_SMOOTHING}

    def fit(self, photos: Sequence[Shown], classes: int) -> Means:
        return Means.of(*object_grids(photos), classes)

    def _logits(self, pooled: Tensor, prototypes: Tensor) -> Tensor:
        return self.log_scale.exp() * F.normalize(pooled, dim=-1) @ prototypes.T

    def score(self, photos: Sequence[Features], supports: Means) -> list[Heatmaps]:
        heatmaps = []
        for photo, logits in zip(photos, self._logits(_pooled(photos), supports.vectors)):
            # With the pooled length held fixed, a logit's gradient at every cell is its prototype.
            maps = F.linear(photo.cells.float(), supports.vectors).relu().permute(2, 0, 1)
            heatmaps.append(Heatmaps(peaking_at(maps, logits.softmax(0)), logits))
        return heatmaps

    def losses(self, photos: Sequence[Features], episode: Inputs) -> dict[str, Tensor]:
        labels = episode["support_labels"]
        means = Means.of(photos[: len(labels)], labels, len(episode["classes"]))
        logits = self._logits(_pooled(photos[len(labels) :]), means.vectors)
        return {"loss_prototype": rival_cross_entropy(logits, episode, self.smoothing)}
