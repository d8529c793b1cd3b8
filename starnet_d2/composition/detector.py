"""Detecting a pair: find its object, then let the composed classifiers judge each find."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.structures import Instances
from PIL import Image
from torch import Tensor
from torchvision.ops import nms

from ..data.mapper import PHOTO_SIDE
from ..modeling import StarNet
from ..modeling.fitting import Fitted
from ..modeling.photo import Examples, Photo
from .composer import Composer, pooled
from .pairs import Pair

_MOST_LOOKS = 48
_WEAKEST = 0.1
# Classifiers that learned from whole photos are shown some of a find's surroundings too.
_CONTEXT = 1.4


@META_ARCH_REGISTRY.register()
class ComposedStarNet(StarNet):
    """Each class is a pair, and its supports are photos of the pair's object."""

    classifiers: Tensor
    wanted: Tensor

    def set_pairs(self, composer: Composer, pairs: list[Pair]) -> None:
        self.register_buffer("classifiers", composer.classifiers.flatten(0, 1).to(self.device))
        self.register_buffer("wanted", composer.numbers(pairs), False)
        self.crop_side, self.context = composer.side, 1.0 if composer.cropped else _CONTEXT
        objects = [pair.object for pair in pairs]
        self.firsts = sorted(set(map(objects.index, objects)))  # The first pair of each object.
        self.objects = [self.firsts.index(objects.index(name)) for name in objects]

    def fit(self, examples: Examples, advance: Callable[[], object] = lambda: None) -> Fitted:
        once = examples._replace(classes=[examples.classes[pair] for pair in self.firsts])
        fitted = super().fit(once, advance)
        return fitted._replace(examples=examples, located=[fitted.located[n] for n in self.objects])

    def _shares(self, photo: Photo, found: Instances) -> Tensor:
        """(B, pairs): the root of each pair's probability."""
        image = photo.decode(PHOTO_SIDE)
        corners = found.pred_boxes.tensor.view(-1, 2, 2) / torch.tensor(photo.size[::-1])
        corners = corners.mean(1, keepdim=True).lerp(corners, self.context).clamp(0, 1)
        square = (self.crop_side, self.crop_side), Image.Resampling.BICUBIC
        # One at a time, so that a result never depends on its batch.
        crops = [
            self.encode_crops([image.resize(*square, tuple(box))])
            for box in (corners * torch.tensor(image.size)).flatten(1).tolist()
        ]
        weights = self.classifiers.cpu()
        logits = pooled(torch.cat(crops)) @ weights[:, :-1].T + weights[:, -1]
        return logits.softmax(1)[:, self.wanted].sqrt()

    @torch.no_grad()
    def detect(
        self, photos: Sequence[Photo], fitted: Fitted, boxes: bool = True, floor: float = 0
    ) -> list[dict[str, Any]]:
        outputs = super().detect(photos, fitted, True, max(floor, _WEAKEST))
        count = len(self.objects)
        for photo, output in zip(photos, outputs):
            found = output["instances"]
            rows = nms(found.pred_boxes.tensor, found.scores, 0.45)[:_MOST_LOOKS]
            shares = self._shares(photo, found[rows]) if len(rows) else torch.zeros(0, count)
            scores, order = (found.scores[rows, None] * shares).flatten().sort(descending=True)
            scores, order = scores[scores >= floor], order[scores >= floor]
            rows, classes = rows[order // count], order % count
            output["instances"] = Instances(
                photo.size, pred_boxes=found.pred_boxes[rows], scores=scores, pred_classes=classes
            )
            output["evidence"] = [output["evidence"][row] for row in rows.tolist()]
            output["heatmaps"] = output["heatmaps"][self.objects]
            best = torch.zeros(count).scatter_reduce(0, classes, scores, "amax")
            output["logits"] = 2 * best.logit(1e-7)
        return outputs
