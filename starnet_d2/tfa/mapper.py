"""From records to TFA's inputs, which carry boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from PIL import Image
from torch import Tensor

from ..data.mapper import Inputs, PhotoMapper, image_tensor
from ..data.photos import Size, read_photo
from ..data.records import Record


@dataclass(frozen=True)
class BoxMapper:
    """Detectron2's resizing and flipping, with the draws taken from a generator that is given."""

    short_sides: Sequence[int]
    long_side: int
    multiple: int
    bgr: bool

    @classmethod
    def from_config(cls, cfg: CfgNode, training: bool = False) -> "BoxMapper":
        given = cfg.INPUT
        if given.KEEP_ASPECT:  # Sized as StarNet's photos are.
            side = PhotoMapper.from_config(cfg).long_side
            return cls((side,), side, given.SIZE_MULTIPLE, given.FORMAT == "BGR")
        short = tuple(given.MIN_SIZE_TRAIN) if training else (given.MIN_SIZE_TEST,)
        long = given.MAX_SIZE_TRAIN if training else given.MAX_SIZE_TEST
        return cls(short, long, given.SIZE_MULTIPLE, given.FORMAT == "BGR")

    def _shape(self, short_side: int, size: Size) -> Size:
        steps = min(short_side / min(size), self.long_side / max(size)) / self.multiple
        height, width = (max(2, round(side * steps)) * self.multiple for side in size)
        return height, width

    def _pixels(self, file: str, short_side: int, mirrored: bool) -> tuple[Tensor, Size]:
        photo, size = read_photo(file, lambda size: self._shape(short_side, size))
        image = image_tensor(
            photo.resize(self._shape(short_side, size)[::-1], Image.Resampling.BICUBIC)
        )
        return image.flip([0] * self.bgr + [2] * mirrored).contiguous(), size

    def __call__(self, record: Record) -> Inputs:
        image, (height, width) = self._pixels(record["file_name"], self.short_sides[0], False)
        return {"image": image, "height": height, "width": width}

    def view(self, record: Record, short_side: int, mirrored: bool) -> Inputs:
        """A training photo. `view` names its pixels and boxes."""
        image, (height, width) = _recent_pixels(self, record["file_name"], short_side, mirrored)
        objects = [one for one in record["annotations"] if not one.get("iscrowd")]
        corners = torch.tensor([one["bbox"] for one in objects]).view(-1, 4)
        if mirrored:
            corners[:, [0, 2]] = width - corners[:, [2, 0]]
        boxes = Boxes(corners)
        boxes.scale(image.shape[2] / width, image.shape[1] / height)
        labels = torch.tensor([one["category_id"] for one in objects], dtype=torch.int64)
        return {
            "image": image,
            "instances": Instances(tuple(image.shape[1:]), gt_boxes=boxes, gt_classes=labels),
            "view": (record["file_name"], short_side, mirrored, repr(objects)),
        }


#: Fine-tuning shows the same few photos again and again.
_recent_pixels = lru_cache(256)(BoxMapper._pixels)


@dataclass(frozen=True)
class BoxBatches:
    """Each epoch shows every photo once. Wide and tall photos go apart, to save padding."""

    records: Sequence[Record]
    mapper: BoxMapper
    per_step: int
    ranks: int

    @cached_property
    def _is_wide(self) -> np.ndarray:
        return np.array([record["width"] >= record["height"] for record in self.records])

    @cached_property
    def _epochs(self) -> dict[tuple[int, int], np.ndarray]:
        return {}

    def _epoch(self, seed: int, number: int) -> np.ndarray:
        """(steps, photos of all ranks), filled up with the epoch's first photos."""
        if (seed, number) not in self._epochs:
            rng = np.random.default_rng([seed, number])
            order = rng.permutation(len(self.records))
            order = order[np.argsort(self._is_wide[order], kind="stable")]
            size = -(-self.per_step // self.ranks) * self.ranks
            self._epochs.clear()
            self._epochs[seed, number] = rng.permutation(
                np.resize(order, (-(-len(order) // size), size))
            )
        return self._epochs[seed, number]

    def __call__(self, seed: int, step: int, rank: int) -> list[Inputs]:
        size = -(-self.per_step // self.ranks) * self.ranks
        number, place = divmod(step, -(-len(self.records) // size))
        rng = np.random.default_rng([seed, step, rank, 1])
        return [
            self.mapper.view(
                self.records[index], int(rng.choice(self.mapper.short_sides)), rng.random() < 0.5
            )
            for index in self._epoch(seed, number)[place, rank :: self.ranks]
        ]
