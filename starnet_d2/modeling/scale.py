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
_ZOOMS = (1, 1.5, 2, 3, 4, 6)
#: Enlarging a photo beyond its own pixels shows nothing new. It is done, within these bounds, only
#: until objects measure this many.
_UPSCALING, _ENOUGH_PIXELS = (1.1, 1.5), 56
# In cells: the most along one side of a whole photo, and of a window, and windows' overlap.
_LONGEST, _WINDOW, _OVERLAP = 48, 40, 8


class Extent(NamedTuple):
    """How large a class's objects are in the supports."""

    share: float  # Of their photos' long side.
    pixels: float

    @classmethod
    def of(cls, photos: Iterable[tuple[Tensor, Size]]) -> "Extent":
        """The median over photos of these sizes, of the median of each one's (B, 4) boxes."""
        sides = [(float((box_area(b) * math.prod(s)).sqrt().median()), max(s)) for b, s in photos]
        return cls(*np.median([(side / longest, side) for side, longest in sides], 0).tolist())


class Scale(NamedTuple):
    """At what size a photo is seen, so that each class's objects cover `least_share` of `base`."""

    base: int
    least_share: float
    extents: tuple[Extent, ...] = ()

    def _zooms(self, size: Tensor) -> Tensor:
        """(C,). Objects may keep their share of the photo, or their pixels, as in a wider view."""
        shares, pixels = torch.tensor(self.extents or [(1, 1e9)], dtype=torch.double).unbind(1)
        wanted = self.least_share / shares.minimum(pixels / size.max()).clamp(min=1e-6)
        upscaling = (_ENOUGH_PIXELS / pixels.min()).clamp(*_UPSCALING)
        zooms = torch.tensor(_ZOOMS, dtype=torch.double)
        most = (zooms * (zooms * self.base <= upscaling * size.max())).max().clamp(min=1)
        return torch.where(zooms >= wanted[:, None], zooms, most).amin(1).minimum(most)

    def corrected(self, extents: Iterable[Extent]) -> "Scale":
        """A closer look may show that a class is smaller than it seemed. The side stays."""
        first = np.array(self.extents)
        second = np.clip(list(extents), first.min(0), first)
        return self._replace(extents=tuple(map(Extent._make, second.tolist())))

    def side(self, size: Tensor) -> Tensor:
        return (self.base * self._zooms(size).max()).round()

    def sought_closely(self, size: Tensor) -> Tensor:
        """(C, 1, 1): 0 for a class that needs no enlarged view, where parts would pass for it."""
        zooms = self._zooms(size)
        return ((zooms > 1) | (zooms.max() == 1)).float()[:, None, None]


class Plan(NamedTuple):
    """The passes over one photo, in pixels. They are tensors, so that an export can plan too."""

    shape: Tensor  # (2,): what the photo is scaled to
    window: Tensor  # (2,): all of `shape`, if one pass will do
    corners: Tensor  # (V, 2): each window's top and left
    #: (2,): a photo that is enlarged or split is seen whole at this shape too. Otherwise 0.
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
        return cls(
            shape,
            window * cell,
            corners * cell,
            overview * ((total > 1) | (shape.max() > mapper.long_side + cell)),
        )

    @property
    def places(self) -> Tensor:
        """(V, 4): the windows, as boxes."""
        ends = self.corners / self.shape, (self.corners + self.window) / self.shape
        return torch.cat([end.flip(1) for end in ends], 1)


@lru_cache(1024)
def long_side(scale: Scale, size: Size) -> int:
    return int(scale.side(torch.tensor(size, dtype=torch.double)))


@lru_cache(1024)
def passes(mapper: PhotoMapper, size: Size, side: int) -> list[tuple[Size, Box]]:
    """Each pass's shape of the whole photo and window on it. The first is of the whole photo."""
    plan = Plan.of(mapper, torch.tensor(size, dtype=torch.double), side)
    windows: list[Any] = [
        (tuple(plan.shape.int().tolist()), tuple(p)) for p in plan.places.tolist()
    ]
    return [(tuple(plan.overview.int().tolist()), WHOLE), *windows][not plan.overview.any() :]
