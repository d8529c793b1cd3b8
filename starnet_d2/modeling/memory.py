"""What `starnet-d2 train` keeps of many photos: each class's size, and a sample of cells."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .masks import object_masks
from .scale import Extent
from .structures import WHOLE, Candidates, Features, Objects, Shown, View

#: A class's cells are laid out as this many pictures, whose left half is an object of this side.
_PICTURES, _SIDE = 8, 8
_LEFT_HALF = (0, 0, 0.5, 1)
#: Such a picture teaches as much as this many supports.
_WEIGHT = 2.0


class Memory(nn.Module):
    cells: Tensor  # (C, pictures, side, 2 * side, D)
    extents: Tensor  # (C, 2), as `Extent` has them

    def __init__(self, names: Sequence[str], channels: int) -> None:
        super().__init__()
        self.names, count = list(names), len(names)
        cells = torch.zeros(count, _PICTURES, _SIDE, 2 * _SIDE, channels, dtype=torch.half)
        self.register_buffer("cells", cells, bool(names))
        self.register_buffer("extents", torch.ones(count, 2), bool(names))

    def known(self, names: Sequence[str]) -> dict[int, int]:
        """For those of these classes that it holds, their labels and their rows."""
        rows = {name.casefold(): row for row, name in enumerate(self.names)}
        rows |= {name: row for row, name in enumerate(self.names)}
        found = (rows.get(name, rows.get(name.casefold())) for name in names)
        return {label: row for label, row in enumerate(found) if row is not None}

    def keep(self, row: int, photos: Sequence[Shown], extent: Extent) -> None:
        """From the photos of the class in `row`, which is its label in them too."""
        cells, on, off = [], [], []
        for views, (boxes, labels, weights), _ in photos:
            for view in views:
                masks = object_masks(view, view.from_photo(boxes)).cpu()
                cells.append(view.features.cells.flatten(0, 1))
                on.append((weights * (labels == row)) @ F.normalize(masks, p=1))
                off.append((1 - masks.sum(0)).clamp(min=1e-3) ** 2 / masks.shape[1])
        seeded, pool = torch.Generator().manual_seed(0), torch.cat(cells)
        for half, odds in zip(self.cells[row].split(_SIDE, 2), (on, off)):
            count = half.shape[:3].numel()
            drawn = torch.multinomial(torch.cat(odds) + 1e-12, count, True, generator=seeded)
            half.copy_(pool[drawn].view(half.shape))
        self.extents[row] = torch.tensor(extent)

    def extent(self, row: int) -> Extent:
        return Extent(*self.extents[row].tolist())

    def shown(self, known: dict[int, int]) -> Iterator[Shown]:
        box = torch.tensor([_LEFT_HALF])
        voters = F.pad(torch.full((_SIDE, _SIDE), _SIDE**-2), (0, _SIDE)).view(1, -1)
        found = Candidates(*(part.to(self.cells.device) for part in (box, voters, torch.ones(1))))
        for label, row in known.items():
            for cells in self.cells[row]:
                yield Shown([View(WHOLE, Features(cells), found)], Objects.of(box, label, _WEIGHT))
