"""Detecting a pair: find its object, then let the composed classifiers judge each find."""

from dataclasses import replace

import torch
from detectron2.structures import Instances
from torch import Tensor
from torchvision.ops import nms

from ..modeling.scorers.base import SCORER_REGISTRY
from ..modeling.scorers.prototype.scorer import Prototypes, PrototypeScorer
from ..modeling.scorers.prototype.second_look import look_at
from ..modeling.structures import Encoder, Examples, Features
from .composer import Composer, pooled
from .pairs import Pair

_MOST_LOOKS = 48
_WEAKEST = 0.05
# Classifiers that learned from whole photos are shown some of a find's surroundings too.
_CONTEXT = 1.4


@SCORER_REGISTRY.register()
class ComposedScorer(PrototypeScorer):
    """Each class is a pair, and its supports are photos of the pair's object."""

    classifiers: Tensor
    wanted: Tensor

    def set_pairs(self, composer: Composer, pairs: list[Pair]) -> None:
        self.register_buffer("classifiers", composer.classifiers.flatten(0, 1))
        self.register_buffer("wanted", composer.numbers(pairs))
        self.side, self.context = composer.side, 1.0 if composer.cropped else _CONTEXT

    def fit(self, examples: Examples, encode: Encoder) -> Prototypes:
        # The classifiers tell the pairs apart, so the decoder gives each object one box.
        fitted = super().fit(examples, encode)
        return replace(
            fitted, kinds=fitted.kinds * (torch.arange(len(fitted.kinds)) >= len(examples.classes))
        )

    def _second_look(self, *_: object) -> None:
        return None

    def refine(
        self, found: Instances, photo: Features, supports: Prototypes, encode: Encoder, floor: float
    ) -> Instances:
        found = super().refine(found, photo, supports, encode, floor)
        found = found[found.scores >= max(_WEAKEST, floor)]
        found = found[nms(found.pred_boxes.tensor, found.scores, 0.45)[:_MOST_LOOKS]]
        image = photo.image
        if not len(found) or image is None:
            return found
        corners = found.crops.view(-1, 2, 2)
        corners = corners.mean(1, keepdim=True).lerp(corners, self.context).clamp(0, 1)
        crops = look_at(lambda: image, corners.flatten(1), self.side, photo.cache, encode)
        logits = pooled(torch.stack(crops)) @ self.classifiers[:, :-1].T + self.classifiers[:, -1]
        shares = logits.softmax(1)[:, self.wanted].sqrt()
        pairs = found[torch.arange(len(found)).repeat_interleave(len(self.wanted))]
        pairs.scores = pairs.scores * shares.flatten()
        pairs.pred_classes = torch.arange(len(self.wanted)).repeat(len(found))
        return pairs
