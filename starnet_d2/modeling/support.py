"""A support photo as a detector keeps it: enough to fit again without the file."""

import hashlib
import io
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor

from ..data.photos import Size
from .structures import Features


class Located(NamedTuple):
    """What was taken for the object in a support."""

    box: Tensor  # (4,), in shares of the width and height
    heat: Tensor  # (H, W), from 0 to 1
    area: float  # Its share of the photo.


@dataclass(frozen=True)
class Support:
    size: Size
    jpeg: bytes = field(repr=False)
    #: (H, W, D), each cell scaled to fill int8. Only a cell's direction is ever used.
    cells: Tensor
    second: Tensor | None
    # K regions, one of which is the object.
    members: Tensor  # (K, H * W), bool
    boxes: Tensor  # (K, 4), in cells
    odds: Tensor  # (K,), as logs
    name: str = ""
    cache: dict[Any, Any] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, photo: Features) -> "Support":
        """With the whole photo as its one region."""

        def packed(cells: Tensor) -> Tensor:
            cells = cells.float().cpu()
            peak = cells.abs().amax(-1, keepdim=True).clamp(min=1e-12)
            return (cells * (127 / peak)).round().to(torch.int8).contiguous()

        jpeg = io.BytesIO()
        if photo.image is not None:
            photo.image.save(jpeg, "JPEG", quality=90)
        rows, columns = photo.cells.shape[:2]
        return cls(
            photo.size,
            jpeg.getvalue(),
            packed(photo.cells),
            None if photo.second is None else packed(photo.second),
            torch.ones(1, rows * columns, dtype=torch.bool),
            torch.tensor([[0.0, 0, columns, rows]]),
            torch.zeros(1),
        )

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.jpeg or self.cells.numpy().tobytes()).hexdigest()

    def open(self) -> Image.Image:
        return Image.open(io.BytesIO(self.jpeg), formats=["JPEG"])

    def located(self, choice: Tensor) -> Located:
        """From probabilities over the regions."""
        rows, columns = self.cells.shape[:2]
        best = choice.argmax()
        box = self.boxes[best] / torch.tensor([columns, rows] * 2)
        heat = (choice @ self.members.float()).view(rows, columns)
        return Located(box, heat, float(self.members[best].float().mean()))
