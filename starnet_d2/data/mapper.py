"""From records to the model's inputs. Nothing but the photo and its labels passes."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image, ImageEnhance, ImageOps
from torch import Tensor
from torchvision.transforms.functional import to_pil_image

from ..errors import InputError
from .episodes import Episode
from .photos import Size, read_photo
from .records import Record

Inputs = dict[str, Any]

#: Photos are decoded with at least this long side, for crops and the report.
PHOTO_SIDE = 896
#: Attention takes memory by the fourth power of the side.
MIN_SIDE, MAX_SIDE = 28, 1120
_MEAN_COLOUR = (124, 116, 104)


def image_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


@dataclass(frozen=True)
class PhotoMapper:
    """Gives `image` (3, H, W) in RGB, a larger `photo`, and the displayed `height` and `width`."""

    long_side: int
    keep_aspect: bool
    multiple: int
    #: The order of the channels in an `image` that comes from another mapper.
    bgr: bool = False

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "PhotoMapper":
        if not MIN_SIDE <= cfg.INPUT.SIZE <= MAX_SIDE:
            raise InputError(
                f"The size is {cfg.INPUT.SIZE}. Choose one from {MIN_SIDE} to {MAX_SIDE}."
            )
        return cls(
            cfg.INPUT.SIZE,
            cfg.INPUT.KEEP_ASPECT,
            cfg.INPUT.SIZE_MULTIPLE,
            cfg.INPUT.FORMAT == "BGR",
        )

    def scaled(self, size: Tensor, side: Tensor | float) -> Tensor:
        """The height and width, in whole multiples, at which a photo has this long side."""
        shares = size / size.max() if self.keep_aspect else torch.ones_like(size)
        return (shares * side / self.multiple).round().clamp(min=2) * self.multiple

    def shape(self, size: Size, side: int) -> Size:
        height, width = self.scaled(torch.tensor(size, dtype=torch.double), side).int().tolist()
        return height, width

    def decoded_shape(self, size: Size, side: int = PHOTO_SIDE) -> Size:
        """The least detail to decode a photo with."""
        share = min(1, max(self.long_side, side) / max(size))
        return round(size[0] * share) or 1, round(size[1] * share) or 1

    def from_image(self, image: Image.Image, size: Size) -> Inputs:
        resized = image.resize(self.shape(size, self.long_side)[::-1], Image.Resampling.BICUBIC)
        return {"image": image_tensor(resized), "photo": image, "height": size[0], "width": size[1]}

    def source(self, inputs: Inputs) -> tuple[Tensor | None, Size, Callable[[int], Image.Image]]:
        """From our inputs or any other mapper's: the image if it is as we want it, the displayed
        size, and a function that gives the photo with so long a side.
        """
        image, photo = inputs["image"], inputs.get("photo")
        size = inputs.get("height", image.shape[1]), inputs.get("width", image.shape[2])
        if photo is None:
            pixels = (
                image.round().clamp(0, 255).byte() if image.is_floating_point() else image.byte()
            )
            foreign = to_pil_image(pixels.flip(0) if self.bgr else pixels)
            return None, size, lambda _: foreign
        file = inputs.get("file_name")

        def decode(side: int) -> Image.Image:
            if not file or max(photo.size) >= min(side, max(size)):
                return photo
            return read_photo(file, lambda size: self.decoded_shape(size, side))[0]

        return image, size, decode

    def __call__(self, record: Record) -> Inputs:
        inputs = self.from_image(*read_photo(record["file_name"], self.decoded_shape))
        return {**inputs, "file_name": record["file_name"], "image_id": record.get("image_id")}


@dataclass(frozen=True)
class EpisodeMapper:
    """Gives a training episode as square, randomly cropped, flipped and tinted photos."""

    side: int
    min_crop_area: float
    colour_jitter: float
    #: Whether a crop keeps its shape, and is padded to the square.
    pad: bool

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "EpisodeMapper":
        side = cfg.INPUT.TRAIN_SIZE or cfg.INPUT.SIZE
        return cls(side, cfg.INPUT.MIN_CROP_AREA, cfg.INPUT.COLOUR_JITTER, cfg.INPUT.KEEP_ASPECT)

    def augment(self, record: Record, rng: np.random.Generator) -> Tensor:
        square = self.side, self.side
        image = record.get("photo") or read_photo(record["file_name"], lambda _: square)[0]
        area, stretch = rng.uniform(self.min_crop_area, 1), math.exp(rng.uniform(-0.2, 0.2))
        extent = np.minimum(np.sqrt([area * stretch, area / stretch]), 1)
        corner = rng.uniform(0, 1 - extent)
        x0, y0, x1, y1 = np.minimum([*corner, *(corner + extent)], 1) * np.tile(image.size, 2)
        shares = np.array([x1 - x0, y1 - y0]) / max(x1 - x0, y1 - y0) if self.pad else np.ones(2)
        size = np.maximum(self.side * shares, 1).round().astype(int).tolist()
        image = image.resize(size, Image.Resampling.BICUBIC, (x0, y0, x1, y1))
        if rng.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = enhancer(image).enhance(1 + self.colour_jitter * rng.uniform(-1, 1))
        return image_tensor(ImageOps.pad(image, square, color=_MEAN_COLOUR))

    def __call__(self, episode: Episode, rng: np.random.Generator) -> Inputs:
        photos = episode.supports + episode.queries
        return {
            "images": torch.stack([self.augment(record, rng) for record in photos]),
            "classes": torch.tensor(episode.classes),
            "support_labels": torch.tensor(episode.support_labels),
            "query_labels": torch.tensor(episode.query_labels),
            "rivals": torch.from_numpy(episode.rivals()),
        }
