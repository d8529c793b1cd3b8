"""The objects that the user left without a box, in photos that they fixed but did not check.

They are no examples, as nobody vouched for them. But a fix must not hide them either: they are no
background, and the threshold does not rise past them.
"""

from collections.abc import Iterable

import torch
from detectron2.structures import Boxes, pairwise_ioa
from torch import Tensor
from torchvision.ops import box_iou

from .masks import SAME_OBJECT
from .structures import Found, Objects

#: A find counts from this share of a usual object's score. It is low, since the heat that finds it
#: has just learned it as background.
_LEAST_SCORE = 0.25
#: The share of those photos' objects, boxed or not, that stays above the threshold,
_KEPT = 0.9
#: if lowering the threshold to this share of itself is enough.
_LOWEST = 0.65


def lenient(midpoints: Tensor) -> Tensor:
    """The midpoints to look for them with. A midpoint is about the square of a usual score."""
    return _LEAST_SCORE * midpoints.sqrt()


def besides(known: Objects, found: Found) -> Objects:
    """The finds that are no known object, nor a part or a group of one, with weight 0."""
    first, second = Boxes(known.boxes), Boxes(found.boxes)
    nested = pairwise_ioa(first, second).maximum(pairwise_ioa(second, first).T)
    left = Objects(found.boxes, found.classes, torch.zeros_like(found.scores))
    return left.where((nested < SAME_OBJECT).all(0))


def keeping(midpoints: Tensor, boxed: int, photos: Iterable[tuple[Objects, Found]]) -> Tensor:
    """The midpoints, lowered if need be. Each photo has what was left alone in it, and its finds
    with the decoder's own scores.
    """
    scores = [
        max(found.scores[row > SAME_OBJECT].tolist(), default=0)
        for left, found in photos
        for row in box_iou(left.boxes, found.boxes)
    ]
    needed = int(_KEPT * (boxed + len(scores))) - boxed
    if needed < 1:
        return midpoints
    return midpoints.minimum((_LOWEST * midpoints).clamp(min=sorted(scores)[-needed]))
