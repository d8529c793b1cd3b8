"""From records to the model's inputs. Nothing but the photo and its labels passes."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image, ImageEnhance

from ..errors import InputError
from .episodes import Episode
from .photos import Size, read_photo
from .records import Record

Inputs = dict[str, Any]

#: The long side of the copy that crops and thumbnails are made from.
PHOTO_SIDE = 896
#: Attention takes memory by the fourth power of the side.
MIN_SIDE, MAX_SIDE = 28, 1120


def image_tensor(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


@dataclass(frozen=True)
class PhotoMapper:
    """Gives `image` (3, H, W) in RGB, a larger `photo`, and the displayed `height` and `width`."""

    long_side: int
    keep_aspect: bool
    multiple: int

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "PhotoMapper":
        if not MIN_SIDE <= cfg.INPUT.SIZE <= MAX_SIDE:
            raise InputError(
                f"The size is {cfg.INPUT.SIZE}. Choose one from {MIN_SIDE} to {MAX_SIDE}."
            )
        return cls(cfg.INPUT.SIZE, cfg.INPUT.KEEP_ASPECT, cfg.INPUT.SIZE_MULTIPLE)

    def zoomed(self, zoom: float) -> "PhotoMapper":
        side = min(round(self.long_side * zoom), PHOTO_SIDE)
        return replace(self, long_side=max(side, self.long_side))

    def shape(self, size: Size) -> Size:
        if not self.keep_aspect:
            return self.long_side, self.long_side
        steps = self.long_side / max(size) / self.multiple
        height, width = (max(2, round(side * steps)) * self.multiple for side in size)
        return height, width

    def decoded_shape(self, size: Size) -> Size:
        """The least detail to decode a photo with."""
        share = min(1, max(self.long_side, PHOTO_SIDE) / max(size))
        return round(size[0] * share) or 1, round(size[1] * share) or 1

    def from_image(self, image: Image.Image, size: Size) -> Inputs:
        photo = image.resize(
            self.decoded_shape(size)[::-1], Image.Resampling.BICUBIC, reducing_gap=2
        )
        resized = photo.resize(self.shape(size)[::-1], Image.Resampling.BICUBIC)
        return {"image": image_tensor(resized), "photo": photo, "height": size[0], "width": size[1]}

    def __call__(self, record: Record) -> Inputs:
        inputs = self.from_image(*read_photo(record["file_name"], self.decoded_shape))
        return {**inputs, "file_name": record["file_name"], "image_id": record.get("image_id")}


@dataclass(frozen=True)
class EpisodeMapper:
    """Gives a training episode as square, randomly cropped, flipped and tinted photos."""

    side: int
    min_crop_area: float
    colour_jitter: float

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "EpisodeMapper":
        side = cfg.INPUT.TRAIN_SIZE or cfg.INPUT.SIZE
        return cls(side, cfg.INPUT.MIN_CROP_AREA, cfg.INPUT.COLOUR_JITTER)

    def augment(self, record: Record, rng: np.random.Generator) -> torch.Tensor:
        image, _ = read_photo(record["file_name"], lambda _: (self.side, self.side))
        area, stretch = rng.uniform(self.min_crop_area, 1), math.exp(rng.uniform(-0.2, 0.2))
        extent = np.minimum(np.sqrt([area * stretch, area / stretch]), 1)
        corner = rng.uniform(0, 1 - extent)
        x0, y0, x1, y1 = np.minimum([*corner, *(corner + extent)], 1) * np.tile(image.size, 2)
        image = image.resize((self.side, self.side), Image.Resampling.BICUBIC, (x0, y0, x1, y1))
        if rng.random() < 0.5:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = enhancer(image).enhance(1 + self.colour_jitter * rng.uniform(-1, 1))
        return image_tensor(image)

    def __call__(self, episode: Episode, rng: np.random.Generator) -> Inputs:
        photos = episode.supports + episode.queries
        return {
            "images": torch.stack([self.augment(record, rng) for record in photos]),
            "classes": torch.tensor(episode.classes),
            "support_labels": torch.tensor(episode.support_labels),
            "query_labels": torch.tensor(episode.query_labels),
            "rivals": torch.from_numpy(episode.rivals()),
        }
