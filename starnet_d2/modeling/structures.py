"""The values that pass from the backbone to a scorer, and from there to the box decoder."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from ..data.photos import Size


@dataclass(frozen=True)
class Features:
    """One photo, encoded. The grids cover the whole photo."""

    cells: Tensor  # (H, W, D)
    size: Size  # The photo as displayed.
    second: Tensor | None = None  # (H, W, D), from stage two's own backbone


@dataclass
class Examples:
    """What the user showed: the encoded supports of each class."""

    classes: list[list[Features]] = field(default_factory=list)


class Heatmaps(NamedTuple):
    """What a scorer makes of one photo."""

    maps: Tensor  # (C, H, W)
    presence: Tensor  # (C,), from 0 to 1: is the class in the photo at all?
    logits: Tensor  # (C,): which class is it, if it is one of them?
