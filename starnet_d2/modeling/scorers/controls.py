"""The controls of the paper's Table 1, which train the same backbone without the star head."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ...data.mapper import Inputs
from ...errors import InputError
from ..structures import Encoder, Examples, Features, Heatmaps
from ..support import Support
from .base import SCORER_REGISTRY, Scorer, rival_cross_entropy, split_episode
from .star import StarScorer


def _pooled(photos: Sequence[Features]) -> Tensor:
    return torch.stack([photo.cells.float().mean((0, 1)) for photo in photos])


def _prototypes(classes: Iterable[Tensor]) -> Tensor:
    return F.normalize(torch.stack([F.normalize(pooled).mean(0) for pooled in classes]))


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

    @configurable
    def __init__(self, *, smoothing: float) -> None:
        super().__init__()
        self.smoothing = smoothing
        self.log_scale = nn.Parameter(torch.tensor(math.log(10.0)))

    @classmethod
    def from_config(cls, cfg: CfgNode, channels: int) -> dict[str, Any]:
        return {"smoothing": cfg.MODEL.STARNET.LABEL_SMOOTHING}

    def remember(self, photo: Features) -> Support:
        # Pooling needs the cells' lengths, which a support drops, so it keeps the result.
        return replace(Support.of(photo), second=_pooled([photo]).cpu())

    def fit(self, examples: Examples, encode: Encoder) -> Tensor:
        pooled = (torch.cat([photo.second for photo in photos]) for photos in examples.classes)
        return _prototypes(pooled).to(self.log_scale.device)

    def _logits(self, pooled: Tensor, prototypes: Tensor) -> Tensor:
        return self.log_scale.exp() * F.normalize(pooled, dim=-1) @ prototypes.T

    def score(self, photos: Sequence[Features], supports: Tensor) -> list[Heatmaps]:
        heatmaps = []
        for photo, logits in zip(photos, self._logits(_pooled(photos), supports)):
            # With the pooled length held fixed, a logit's gradient at every cell is its prototype.
            maps = F.linear(photo.cells.float(), supports).relu().permute(2, 0, 1)
            heatmaps.append(Heatmaps(maps, logits.softmax(0), logits))
        return heatmaps

    def losses(self, photos: Sequence[Features], episode: Inputs) -> dict[str, Tensor]:
        examples, queries = split_episode(photos, episode)
        logits = self._logits(_pooled(queries), _prototypes(map(_pooled, examples.classes)))
        return {"loss_prototype": rival_cross_entropy(logits, episode, self.smoothing)}
