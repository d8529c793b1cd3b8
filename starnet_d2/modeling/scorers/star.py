"""The paper's scorer: the star head, its fusion (Eq. 11) and its losses."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from ...data.mapper import Inputs
from ...errors import InputError
from ..precision import compute_dtype
from ..star import StarHead, StarMatch, StarSupports
from ..structures import Features, Heatmaps, Shown
from .base import SCORER_REGISTRY, Scorer, object_grids, peaking_at, rival_cross_entropy

# Matches held at once. Blocks that fit the processor's cache are also the fastest.
_MATCHES_PER_BLOCK = 1_500_000
_MOST_MATCHES = 200_000_000
_SHARPNESS = 8


def star_head_from_config(cfg: CfgNode) -> StarHead:
    star = cfg.MODEL.STARNET
    eta = star.NMS_ETA if star.ITERATIVE_NMS else None
    return StarHead(star.SIGMA_F, star.SIGMA_G, eta, star.ATTEND, star.DETACH_EVIDENCE)


def _by_self_similarity(maps: Tensor, cells: Tensor) -> Tensor:
    """Spread (Q, C, I, J) evidence to like cells, and fade it on those like the photo's border."""
    units = F.normalize(cells.flatten(1, 2), dim=-1)
    likeness = units @ units.mT
    border = torch.ones(cells.shape[1:3], dtype=torch.bool, device=cells.device)
    border[1:-1, 1:-1] = False
    to_border = likeness[:, border.flatten()]
    unlike = (1 - to_border.topk(max(1, to_border.shape[1] // 4), dim=1).values.mean(1)).clamp(
        min=1e-6
    )
    spread = maps.flatten(2) @ (10 * likeness).softmax(1)
    return (spread.sqrt() * unlike[:, None]).view(maps.shape)


def _class_shares(cells: Tensor, supports: StarSupports, level: float) -> Tensor:
    """(Q, C, I, J): stage two for each cell by itself. "None" has a cosine of `level`."""
    sums = supports.pooled_cells.sum((1, 2))
    counts = 1 if supports.valid is None else supports.valid.sum((1, 2))[:, None]
    means = F.normalize(supports.class_means @ (sums / counts))
    cosines = F.normalize(cells, dim=-1) @ means.T
    return (_SHARPNESS * F.pad(cosines, (0, 1), value=level)).softmax(-1)[..., :-1].movedim(3, 1)


@SCORER_REGISTRY.register()
class StarScorer(Scorer):
    Value = StarSupports

    @configurable
    def __init__(
        self,
        *,
        head: StarHead,
        stages: Sequence[int],
        smoothing: float,
        self_similarity: bool,
        cell_level: float,
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        if not stages or not set(stages) <= {1, 2}:
            raise InputError(f"MODEL.STARNET.STAGES is {stages}. Use (1,), (2,) or (1, 2).")
        self.head, self.stages, self.smoothing, self.dtype = head, stages, smoothing, dtype
        self.self_similarity, self.cell_level = self_similarity, cell_level
        self.log_scales = nn.Parameter(torch.full((2,), math.log(20.0)))
        # The softmaxes cannot say "none of these". A logistic fit to stage two's distance can.
        self.presence = nn.Parameter(torch.tensor([1.0, 0.0]))

    @classmethod
    def from_config(cls, cfg: CfgNode, channels: int) -> dict[str, Any]:
        return {
            "head": star_head_from_config(cfg),
            "stages": cfg.MODEL.STARNET.STAGES,
            "smoothing": cfg.MODEL.STARNET.LABEL_SMOOTHING,
            "self_similarity": cfg.MODEL.STARNET.SELF_SIMILARITY,
            "cell_level": cfg.MODEL.STARNET.CELL_LEVEL,
            "dtype": compute_dtype(cfg.MODEL.PRECISION, cfg.MODEL.DEVICE),
        }

    def supports(self, grids: Sequence[Features], labels: Tensor, classes: int) -> StarSupports:
        return StarSupports.of(
            [grid.cells.float() for grid in grids],
            labels.to(self.presence.device, non_blocking=True),
            classes,
            [grid.second.float() for grid in grids if grid.second is not None] or None,
            self.dtype,
        )

    def fit(self, photos: Sequence[Shown], classes: int) -> StarSupports:
        return self.supports(*object_grids(photos), classes)

    def match(self, photos: Sequence[Features], supports: StarSupports) -> StarMatch:
        cells = torch.stack([photo.cells for photo in photos]).float()
        seconds = [photo.second for photo in photos if photo.second is not None]
        per_query = cells.shape[1:3].numel() * supports.cells.shape[:3].numel()
        if per_query > _MOST_MATCHES:
            raise InputError(
                f"One photo makes {per_query:,} matches with the supports, over the star head's "
                f"limit of {_MOST_MATCHES:,}. Lower the size, or use fewer supports."
            )
        step = max(1, (_MOST_MATCHES if cells.is_cuda else _MATCHES_PER_BLOCK) // per_query)
        blocks = cells.split(step)
        second = torch.stack(seconds).float().split(step) if seconds else [None] * len(blocks)
        matches = [self.head(block, supports, other) for block, other in zip(blocks, second)]
        return StarMatch(*map(torch.cat, zip(*matches)))

    def _logits(self, match: StarMatch) -> dict[int, Tensor]:
        # As a share of all the query's votes, Eq. 6 means the same for any grid and any shots.
        shots = match.votes.shape[1] / match.stage_one.shape[1]
        share = match.stage_one * shots / match.query_evidence.shape[2:].numel()
        first, second = self.log_scales.exp()
        logits = {1: first * share, 2: second * match.stage_two}
        return {stage: logits[stage] for stage in self.stages}

    def _presence_logits(self, match: StarMatch) -> Tensor:
        distances = (self.log_scales[1].exp() * match.stage_two).detach()
        return self.presence[0] * distances + self.presence[1]

    def score(self, photos: Sequence[Features], supports: StarSupports) -> list[Heatmaps]:
        match = self.match(photos, supports)
        fused = torch.stack([s.log_softmax(1) for s in self._logits(match).values()]).mean(0)
        presence = (fused.exp() * self._presence_logits(match).sigmoid()).sqrt()
        maps = torch.einsum("cs,qsij->qcij", supports.class_means, match.query_evidence)
        cells = torch.stack([photo.cells for photo in photos]).float()
        maps = peaking_at(
            _by_self_similarity(maps, cells) if self.self_similarity else maps, presence
        )
        if self.cell_level:
            pooled = [photo.cells if photo.second is None else photo.second for photo in photos]
            maps = (
                maps * _class_shares(torch.stack(pooled).float(), supports, self.cell_level)
            ).sqrt()
        return list(map(Heatmaps, maps, fused))

    def losses(self, photos: Sequence[Features], episode: Inputs) -> dict[str, Tensor]:
        labels = episode["support_labels"]
        supports = self.supports(photos[: len(labels)], labels, len(episode["classes"]))
        match = self.match(photos[len(labels) :], supports)
        losses = {
            f"loss_stage{stage}": rival_cross_entropy(logits, episode, self.smoothing)
            for stage, logits in self._logits(match).items()
        }
        logits = self._presence_logits(match)
        shown = F.one_hot(episode["query_labels"], logits.shape[1]).to(logits, non_blocking=True)
        rivals = episode["rivals"].to(logits, non_blocking=True)
        losses["loss_presence"] = F.binary_cross_entropy_with_logits(logits, shown, rivals)
        return losses
