"""From records to the model's inputs. Nothing but the photo and its labels passes."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from PIL import Image, ImageEnhance

from .episodes import Episode
from .photos import Size, read_photo
from .records import Record

Inputs = dict[str, Any]


def _tensor(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


@dataclass(frozen=True)
class PhotoMapper:
    """Gives `image` (3, H, W) in RGB, with the `height` and `width` of the photo as displayed."""

    long_side: int
    keep_aspect: bool
    multiple: int

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "PhotoMapper":
        return cls(cfg.INPUT.SIZE, cfg.INPUT.KEEP_ASPECT, cfg.INPUT.SIZE_MULTIPLE)

    def shape(self, size: Size) -> Size:
        if not self.keep_aspect:
            return self.long_side, self.long_side
        steps = self.long_side / max(size) / self.multiple
        height, width = (max(2, round(side * steps)) * self.multiple for side in size)
        return height, width

    def from_image(self, image: Image.Image, size: Size) -> Inputs:
        resized = image.resize(self.shape(size)[::-1], Image.Resampling.BICUBIC, reducing_gap=3)
        return {"image": _tensor(resized), "height": size[0], "width": size[1]}

    def __call__(self, record: Record) -> Inputs:
        inputs = self.from_image(*read_photo(record["file_name"], self.shape))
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
        return _tensor(image)

    def __call__(self, episode: Episode, rng: np.random.Generator) -> Inputs:
        photos = episode.supports + episode.queries
        return {
            "images": torch.stack([self.augment(record, rng) for record in photos]),
            "classes": torch.tensor(episode.classes),
            "support_labels": torch.tensor(episode.support_labels),
            "query_labels": torch.tensor(episode.query_labels),
            "rivals": torch.from_numpy(episode.rivals()),
        }
