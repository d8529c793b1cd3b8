"""The values that pass from the backbone to a scorer, and from there to the box decoder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from PIL import Image
from torch import Tensor

from ..data.mapper import PhotoMapper
from ..data.photos import Size
from .regions import Regions


@dataclass(frozen=True)
class Features:
    """One photo, encoded. The grids cover the whole photo."""

    cells: Tensor  # (H, W, D)
    size: Size  # The photo as displayed.
    second: Tensor | None = None  # (H, W, D), from stage two's own backbone
    regions: Regions | None = None  # Where the backbone gives its attention.
    image: Image.Image | None = None  # The photo at a moderate size, to crop and to show.
    #: What has been derived from the photo, which other support sets may need again.
    cache: dict[Any, Any] = field(default_factory=dict, compare=False, repr=False)


@dataclass
class Examples:
    """What the user showed, each photo as `Scorer.remember` keeps it."""

    classes: list[list[Any]]
    unwanted: list[Any] = field(default_factory=list)
    unlabelled: list[Any] = field(default_factory=list)


class Fitted(NamedTuple):
    """Supports, encoded once. Every photo is matched against such a value."""

    examples: Examples
    value: Any  # The scorer's.
    mapper: PhotoMapper  # Photos are to be sized as the supports were.


class Heatmaps(NamedTuple):
    """What a scorer makes of one photo. Maps past the user's classes show what is not wanted."""

    maps: Tensor  # (C, H, W)
    presence: Tensor  # (C,): a factor on the scores of each class's boxes
    #: (C,): which class is it, if it is one of them? None: that of the best box.
    logits: Tensor | None = None
    #: The share of the photo that an object usually has.
    usual_area: float = 1.0
    #: From 0 to 1: how far the photos are of one scene, in which that area can be relied on.
    sameness: float = 0.0
    #: (C,): classes of one kind compete for each object, which gets one box. None: each its own.
    kinds: Tensor | None = None


#: Encodes square pictures of one size, to (B, H, W, D).
Encoder = Callable[[Sequence[Image.Image]], Tensor]
