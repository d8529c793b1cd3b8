"""Boxes from learned votes. Votes that agree are one object, and its voters are its evidence."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import Backbone
from safetensors.torch import load_file
from torch import Tensor
from torchvision.ops import batched_nms, box_iou, nms

from ...errors import InputError
from ..statistics import ASSETS
from ..structures import Candidates, Evidence, Features, Found, Heatmaps, Shown, View, grid_of
from .base import Decoder, Scored, best_first, rescored
from .box_classifier import BoxClassifier
from .tuning import tune
from .vote_head import VoteHead

_MOST_CANDIDATES = 400
_MOST_OBJECTS = 2000
#: A candidate is dropped below this share of the quality of its picture's best.
_FAINTEST = 0.02
#: Each object is offered as this many classes. All but the likeliest are second opinions.
_CLASSES_PER_OBJECT = 3
#: An object's cells fill about this share of its box. Votes that fill less are of lower quality.
_USUAL_FILL = 0.7
#: Below this many shots, supports score far better than queries do.
_ENOUGH_SHOTS = 5
#: Where a support has many objects, this quantile of their scores stands for its clear one.
_CLEAR = 0.85


def head_file(cfg: CfgNode) -> Path:
    backbone = cfg.MODEL.BACKBONE.NAME
    if cfg.MODEL.VOTES.WEIGHTS == "distilled":
        return ASSETS / "ResNet12-distilled.votes.safetensors"
    name = cfg.MODEL.DINOV2.NAME if backbone == "DINOv2" else backbone
    return Path(cfg.MODEL.VOTES.WEIGHTS or ASSETS / f"{name}.votes.safetensors").expanduser()


def new_head(backbone: Backbone, seed: int = 0) -> VoteHead:
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        channels = list(backbone.output_shape().values())[-1].channels
        return VoteHead(getattr(backbone, "taps", 1), channels)


def _overlaps(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The (..., B, B) areas that (..., B, 4) boxes share, and their (..., B) own."""
    x0, y0, x1, y1 = boxes.unbind(-1)

    def spans(low: Tensor, high: Tensor) -> Tensor:
        ends = high[..., None].minimum(high[..., None, :])
        return ends.sub_(low[..., None].maximum(low[..., None, :])).relu_()

    return spans(x0, x1).mul_(spans(y0, y1)), (x1 - x0).relu() * (y1 - y0).relu() + 1e-9


def _picked(rows: Tensor, order: Tensor) -> Tensor:
    """Of (V, N, ...), the (V, K) given."""
    return rows[torch.arange(order.shape[0], device=order.device)[:, None], order]


class VoteDecoder(Decoder):
    #: The head is read from its own file, and so is left out of checkpoints.
    pretrained = True

    @configurable
    def __init__(self, *, head: VoteHead, settings: CfgNode, most: int) -> None:
        super().__init__()
        self.head, self.settings, self.most = head.requires_grad_(False), settings, most
        head.margin = settings.MARGIN
        self.classifier: BoxClassifier | None = None

    @classmethod
    def from_config(cls, cfg: CfgNode, backbone: Backbone) -> dict[str, Any]:
        head = new_head(backbone)
        try:
            head.load_state_dict(load_file(head_file(cfg)))
        except Exception:  # The file is missing, damaged or of something else.
            raise InputError(
                f"{head_file(cfg)} holds no vote head for this backbone. Train one with "
                "tools/make_vote_head.py, and name the file in MODEL.VOTES.WEIGHTS."
            ) from None
        return {"head": head, "settings": cfg.MODEL.VOTES, "most": cfg.TEST.DETECTIONS_PER_IMAGE}

    def candidates(self, layers: Tensor) -> Candidates:
        """From (V, H, W, L, D): as many for each picture, best first, filled up with quality 0."""
        votes, fit, objectness = self.head(*self.head.describe(layers))
        grid, overlap = grid_of(layers[:, :, :, 0]), self.settings.OVERLAP
        shared, areas = _overlaps(votes)
        agreement = shared / (areas[..., None] + areas[:, None]).sub_(shared)
        agreement = agreement.sub_(overlap).mul_(2 / (1 - overlap)).clamp_(0, 1)
        strengths = fit.sigmoid() * objectness.sigmoid().sqrt()
        weights = agreement * strengths[:, None]
        total, count = weights.sum(2, keepdim=True) + 1e-9, agreement.sum(2)
        boxes = (weights @ votes / total).relu().minimum(grid)
        width, height = (boxes[..., 2:] - boxes[..., :2]).relu().unbind(2)
        fill = (count / (width * height).clamp(min=1) / _USUAL_FILL).clamp(max=1)
        side = (width * height).sqrt()
        quality = total[..., 0] / (count + 1) * fill.sqrt() * side / (side + self.settings.SMALL)
        pictures = torch.ones_like(quality).cumsum(0).flatten().long()
        kept = batched_nms(boxes.flatten(0, 1), quality.flatten(), pictures, overlap)
        quality = quality * torch.zeros_like(quality.flatten()).index_fill(0, kept, 1).view_as(side)
        quality = quality * (quality > _FAINTEST * quality.amax(1, keepdim=True))
        order = quality.argsort(dim=1, descending=True, stable=True)[:, :_MOST_CANDIDATES]
        voters = _picked(weights, order) / _picked(total, order)
        return Candidates(_picked(boxes, order) / grid, voters, _picked(quality, order))

    def propose(self, pictures: Sequence[Features]) -> list[Candidates]:
        found = self.candidates(torch.stack([picture.layers for picture in pictures]))  # type: ignore[misc]
        counts = found.quality.count_nonzero(1).clamp(min=1).tolist()
        return [
            Candidates(*(part[number, :count].clone() for part in found))
            for number, count in enumerate(counts)
        ]

    def tuned(self, pictures: Iterable[Shown], strength: float) -> Decoder:
        if not self.settings.TUNING_STEPS:
            return self
        other = copy.deepcopy(self)
        tune(other.head, pictures, self.settings.TUNING_STEPS, strength)
        return other

    def knowing(self, marked: Sequence[Shown], others: Sequence[Shown], classes: int) -> Decoder:
        other = copy.deepcopy(self)
        other.classifier = BoxClassifier.fit(marked, others, classes)
        return other

    def restored(self, state: dict[str, Tensor]) -> Decoder:
        other, device = copy.deepcopy(self), self.head.cell.weight.device
        names = (name for name in state if name.startswith("classifier."))
        if own := {name.removeprefix("classifier."): state[name] for name in names}:
            other.classifier = BoxClassifier(**own).to(device)
        other.load_state_dict(state)
        return other

    def rated(self, maps: Tensor, view: View) -> tuple[Tensor, Tensor]:
        """A view's candidates: (K, 4) boxes in the photo, and (K, C) heat times quality.

        A class's heat is the geometric mean over the voters, as a share among all classes and none.
        """
        heat = torch.cat([maps, 1 - maps.sum(-3, keepdim=True)], -3).flatten(-2).clamp(min=1e-6)
        boxes, voters, quality = view.candidates
        shares = (voters @ heat.log().transpose(-1, -2)).softmax(-1)[..., :-1]
        if self.classifier is not None:
            shares = self.classifier(shares, view.features.cells, boxes)
        return view.to_photo(boxes), shares * (quality * view.is_whole(boxes))[..., None]

    def _objects(self, heatmaps: Sequence[Heatmaps], views: Sequence[View]) -> Iterator[Tensor]:
        return map(torch.cat, zip(*(self.rated(one.maps, v) for one, v in zip(heatmaps, views))))

    def midpoint(self, supports: Iterable[Scored], shots: float) -> float:
        """Where the supports' own objects score low, queries' score lower still: so the square."""
        own = []
        for heatmaps, (views, objects, _) in islice(supports, 200):
            boxes, scores = (part.cpu() for part in self._objects(heatmaps, views))
            objects = objects.where((objects.weights > 0) & (objects.labels >= 0))
            matching = box_iou(boxes, objects.boxes) > self.settings.OVERLAP
            own.append(float((scores[:, objects.labels] * matching).amax(0).quantile(_CLEAR)))
        usual = median([score for score in own if score > 0] or [0.5])
        return self.settings.MIDPOINT * usual**2 * math.sqrt(min(1, shots / _ENOUGH_SHOTS))

    def chosen(
        self, boxes: Tensor, raw: Tensor, midpoints: Tensor, floor: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Of what `rated` gives: each find's candidate, score and class, best first.

        Each object's first box alone can pass 0.5. Second opinions get half their score: other
        classes, and the parts of a better box or a group around one.
        """
        opinions, floor = min(_CLASSES_PER_OBJECT, len(midpoints)), max(floor, 1e-3)
        raw, classes = raw.topk(opinions)
        scores = rescored(raw, midpoints.to(raw)[classes])
        kept = best_first(raw[:, 0] * (scores.amax(1) >= floor), 0, _MOST_OBJECTS, 1)
        kept = kept[nms(boxes[kept], raw[:, 0][kept], self.settings.OVERLAP)]  # Windows overlap.
        scores, classes = scores[kept], classes[kept]
        shared, areas = _overlaps(boxes[kept])
        nested = (shared > self.settings.NESTING * areas.minimum(areas[:, None])) & (
            classes[:, :1] == classes[:, 0]
        )
        is_part = nested.float().triu(1).amax(0)[:, None] > 0
        second = is_part | (torch.arange(opinions, device=kept.device) > 0)
        scores = torch.where(second, scores / 2, scores).flatten()
        order = best_first(scores, floor, self.most)
        return kept[order // opinions], scores[order], classes.flatten()[order]

    def forward(
        self, heatmaps: Sequence[Heatmaps], views: Sequence[View], midpoints: Tensor, floor: float
    ) -> Found:
        boxes, raw = self._objects(heatmaps, views)
        rows, scores, classes = self.chosen(boxes, raw, midpoints, floor)
        cells = [
            Evidence(voters, view.place)
            for view in views
            for voters in view.candidates.voters.unflatten(1, view.features.cells.shape[:2])
        ]
        evidence = [cells[index] for index in rows.tolist()]
        return Found(boxes[rows].cpu(), scores.cpu(), classes.cpu(), evidence)
