"""The values that pass between the stages: backbone, locator, scorer and decoder.

Axes: (H, W) cells, N = H * W of them, D channels, C classes, K candidates and B boxes. Boxes are
x0, y0, x1, y1, in shares of the width and height of the view or photo that holds them.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_area

Box = tuple[float, float, float, float]
WHOLE: Box = (0.0, 0.0, 1.0, 1.0)
#: The label of a box that is known to hold none of the classes.
REJECTED = -1


def grid_of(cells: Tensor) -> Tensor:
    """Columns, rows, columns, rows of (..., H, W, D). An export keeps them variable."""
    rows, columns = (torch.ones((), device=cells.device) * count for count in cells.shape[-3:-1])
    return torch.stack([columns, rows, columns, rows])


class Features(NamedTuple):
    """What the backbone makes of one picture."""

    cells: Tensor  # (H, W, D)
    #: (H, W, D), from stage two's own backbone
    second: Tensor | None = None
    #: (H, W, L, D): the layers that a vote head reads
    layers: Tensor | None = None


class Candidates(NamedTuple):
    """The objects that a decoder sees in a picture, whatever their class."""

    boxes: Tensor  # (K, 4)
    voters: Tensor  # (K, N): each cell's share of the votes for each
    quality: Tensor  # (K,), from 0 to 1


class View(NamedTuple):
    """A photo at one scale, or a window on it."""

    #: For a batch of windows, whose other parts then have a first axis too, it is (V, 1, 4).
    place: Any
    features: Features
    candidates: Candidates

    def _frame(self, like: Tensor) -> tuple[Tensor, Tensor]:
        low, high = torch.as_tensor(self.place).to(like).split(2, -1)
        return torch.cat([low, low], -1), torch.cat([high - low] * 2, -1)

    def to_photo(self, boxes: Tensor) -> Tensor:
        corner, extent = self._frame(boxes)
        return corner + boxes * extent

    def from_photo(self, boxes: Tensor) -> Tensor:
        corner, extent = self._frame(boxes)
        return (boxes - corner) / extent

    def objects(self, of_photo: "Objects") -> "Objects":
        """Those that lie mostly in the view, cut to it."""
        whole = self.from_photo(of_photo.boxes)
        inside = whole.clamp(0, 1)
        return of_photo._replace(boxes=inside).where(box_area(inside) > box_area(whole) / 2)

    def is_whole(self, boxes: Tensor) -> Tensor:
        """(B,): False for a box at an edge of the window that the photo goes on beyond."""
        cells, edges = grid_of(self.features.cells), boxes.new_tensor(WHOLE)
        inner = (self.from_photo(edges) - edges).abs() * cells > 0.99
        return ~(inner & ((boxes - edges).abs() * cells < 0.5)).any(-1)


class Objects(NamedTuple):
    """What is taken for the objects in a photo, the surest of each class first."""

    boxes: Tensor  # (B, 4)
    labels: Tensor  # (B,), or REJECTED
    #: (B,): how much each teaches. One of weight 0 is neither an example nor background.
    weights: Tensor

    @staticmethod
    def of(boxes: Tensor, label: int, weights: Tensor | float = 1.0) -> "Objects":
        return Objects(boxes, torch.full((len(boxes),), label), torch.ones(len(boxes)) * weights)

    @staticmethod
    def join(parts: Iterable["Objects"] = ()) -> "Objects":
        return Objects(*map(torch.cat, zip(Objects.of(torch.zeros(0, 4), 0), *parts)))

    def mirrored(self) -> "Objects":
        return self._replace(boxes=(self.boxes[:, [2, 1, 0, 3]] - torch.tensor([1, 0, 1, 0])).abs())

    def where(self, kept: Tensor) -> "Objects":
        return Objects(*(part[kept] for part in self))


class Shown(NamedTuple):
    """A photo that the scorer learns from. Its first view is of the whole photo."""

    views: list[View]
    objects: Objects
    #: Whether it is known to hold no other object of the classes.
    checked: bool = False


class Heatmaps(NamedTuple):
    """What a scorer makes of one picture."""

    maps: Tensor  # (C, H, W), from 0 to 1, and low for a class that is absent
    #: (C,): which class is it, if it is one of them?
    logits: Tensor


class Evidence(NamedTuple):
    cells: Tensor  # (H, W): how much each had to say for a box
    place: Box  # The part of the photo that they cover.


class Found(NamedTuple):
    """What a decoder makes of a photo: best first, and on the CPU."""

    boxes: Tensor  # (B, 4)
    scores: Tensor
    classes: Tensor
    evidence: list[Evidence]
