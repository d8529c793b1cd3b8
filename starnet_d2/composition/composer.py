"""A composer: a linear classifier for every pair of its attributes and objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..modeling.photo import Support
from .pairs import Pair, known_pair


def pooled(cells: Tensor) -> Tensor:
    """What the classifiers see of (..., H, W, D) cells."""
    return cells.float().mean((-3, -2)).cpu()


@dataclass(frozen=True)
class Composer:
    settings: list[Any]  # Of the backbone, as `KEY, VALUE, ...`.
    side: int  # Photos and crops are encoded as squares of this side.
    cropped: bool  # Whether it learned from boxes' crops, or else from whole photos.
    attributes: list[str]
    objects: list[str]
    classifiers: Tensor  # (A, O, D + 1): weights on pooled cells, then a bias
    examples: list[list[Support]]  # A few of each object, to find it by in a photo.

    def pair(self, name: str) -> Pair:
        return known_pair(name, self.attributes, self.objects)

    def numbers(self, pairs: Sequence[Pair]) -> Tensor:
        """(P,): each pair's row among the flattened classifiers."""
        rows = (
            self.attributes.index(a) * len(self.objects) + self.objects.index(o) for a, o in pairs
        )
        return torch.tensor(list(rows))
