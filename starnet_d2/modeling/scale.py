"""Choosing the scale to look at a photo with, and the windows where one pass is too coarse."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_area

from ..data.mapper import PhotoMapper
from ..data.photos import Size
from .structures import WHOLE, Box

#: The steps by which a photo may be enlarged. Few, so that sets of supports share their passes.
_ZOOMS = (1, 1.5, 2, 3, 4)
#: Enlarging a photo beyond its own pixels shows nothing new. It is done, within these bounds, only
#: until objects measure this many.
_UPSCALING, _ENOUGH_PIXELS = (1.1, 1.5), 56
# In cells: the most along one side of a whole photo, and of a window, and windows' overlap.
_LONGEST, _WINDOW, _OVERLAP = 48, 40, 8


class Scale(NamedTuple):
    """How large a class's objects are in the supports."""

    share: float = 1.0  # Of their photos' long side.
    pixels: float = math.inf

    @classmethod
    def of(cls, photos: Iterable[tuple[Tensor, Size]]) -> "Scale":
        """The median of (B, 4) boxes in photos of these sizes."""
        sides = [
            (side / max(size), side)
            for boxes, size in photos
            for side in (box_area(boxes) * math.prod(size)).sqrt().tolist()
        ]
        return cls(*np.median(sides, 0).tolist())

    @classmethod
    def least(cls, scales: Iterable["Scale"]) -> "Scale":
        return cls(*map(min, zip(cls(), *scales)))

    def side(self, size: Tensor, base: int, least_share: float) -> Tensor:
        """The long side at which such objects cover `least_share` of `base` in a photo of `size`.

        They may keep their share of the photo, or else their size in pixels, as in a wider view.
        """
        wanted = least_share / (self.pixels / size.max()).clamp(1e-6, max(self.share, 1e-6))
        zooms = torch.tensor(_ZOOMS, dtype=torch.double)
        upscaling = float(np.clip(_ENOUGH_PIXELS / max(self.pixels, 1), *_UPSCALING))
        most = (zooms * (zooms * base <= upscaling * size.max())).max().clamp(min=1)
        return (base * torch.where(zooms >= wanted, zooms, most).min().clamp(max=most)).round()


class Plan(NamedTuple):
    """The passes over one photo, in pixels. They are tensors, so that an export can plan too."""

    shape: Tensor  # (2,): what the photo is scaled to
    window: Tensor  # (2,): all of `shape`, if one pass will do
    corners: Tensor  # (V, 2): each window's top and left
    #: (2,): where there are several windows, the whole photo is seen at this shape as well
    overview: Tensor

    @classmethod
    def of(cls, mapper: PhotoMapper, size: Tensor, side: Tensor | float) -> "Plan":
        shape, cell = mapper.scaled(size, side), mapper.multiple
        cells = shape / cell
        split = (cells > _WINDOW) & (cells.max() > (_LONGEST if cell > 1 else math.inf))
        counts = ((cells - _OVERLAP) / (_WINDOW - _OVERLAP) * split).ceil().clamp(min=1)
        window = ((cells + (counts - 1) * _OVERLAP) / counts).ceil()
        total: Any = (counts[0] * counts[1]).long()
        number, across = torch.arange(total), counts[1].long()
        steps = torch.stack([number // across, number % across], 1)
        corners = (steps * (cells - window) / (counts - 1).clamp(min=1)).round()
        overview = mapper.scaled(size, min(mapper.long_side, _WINDOW * cell))
        return cls(shape, window * cell, corners * cell, overview)

    @property
    def places(self) -> Tensor:
        """(V, 4): the windows, as boxes."""
        ends = self.corners / self.shape, (self.corners + self.window) / self.shape
        return torch.cat([end.flip(1) for end in ends], 1)


@lru_cache(1024)
def long_side(scale: Scale, size: Size, base: int, least_share: float) -> int:
    return int(scale.side(torch.tensor(size, dtype=torch.double), base, least_share))


@lru_cache(1024)
def passes(mapper: PhotoMapper, size: Size, side: int) -> list[tuple[Size, Box]]:
    """Each pass's shape of the whole photo and window on it. The first is of the whole photo."""
    plan = Plan.of(mapper, torch.tensor(size, dtype=torch.double), side)
    windows: list[Any] = [
        (tuple(plan.shape.int().tolist()), tuple(p)) for p in plan.places.tolist()
    ]
    return [(tuple(plan.overview.int().tolist()), WHOLE), *windows] if windows[1:] else windows
