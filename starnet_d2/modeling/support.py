"""A support photo as a detector keeps it: enough to fit again without the file."""

import hashlib
import io
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..data.photos import Size
from .structures import Features


def packed_bits(members: Tensor) -> Tensor:
    return torch.from_numpy(np.packbits(members.bool().numpy(), axis=1))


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
    bits: Tensor  # Their `members`, packed.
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
            packed_bits(torch.ones(1, rows * columns)),
            torch.tensor([[0.0, 0, columns, rows]]),
            torch.zeros(1),
        )

    @property
    def members(self) -> Tensor:
        """(K, H * W): 1 for the cells of each region."""
        count = self.cells.shape[:2].numel()
        return torch.from_numpy(np.unpackbits(self.bits.numpy(), axis=1, count=count))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.jpeg or self.cells.numpy().tobytes()).hexdigest()

    def open(self) -> Image.Image:
        return Image.open(io.BytesIO(self.jpeg), formats=["JPEG"])

    def located(self, choice: Tensor) -> Located:
        """From probabilities over the regions."""
        rows, columns = self.cells.shape[:2]
        best, members = choice.argmax(), self.members.float()
        box = self.boxes[best] / torch.tensor([columns, rows] * 2)
        heat = (choice @ members).view(rows, columns)
        return Located(box, heat, float(members[best].mean()))
