"""Still pictures of boxes and heatmaps."""

from collections.abc import Sequence

import numpy as np
from detectron2.structures import Instances
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

_TILE = (320, 260)


def with_boxes(photo: Image.Image, found: Instances, classes: Sequence[str]) -> Image.Image:
    picture = photo.resize(_TILE)
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
    scale = np.tile(np.divide(_TILE, found.image_size[::-1]), 2)
    for box, score, label in zip(found.pred_boxes.tensor.numpy(), found.scores, found.pred_classes):
        corners, text = (box * scale).tolist(), f"{classes[label]} {score:.2f}"
        draw.rectangle(corners, outline="lime", width=3)
        draw.rectangle(draw.textbbox(corners[:2], f" {text} ", font), "lime")
        draw.text(corners[:2], f" {text} ", "black", font)
    return picture


def with_heatmap(photo: Image.Image, heat: Tensor) -> Image.Image:
    colours = colormaps["inferno"]((heat / heat.max()).cpu().numpy(), bytes=True)[..., :3]
    overlay = Image.fromarray(colours).resize(_TILE, Image.Resampling.BICUBIC)
    return Image.blend(photo.resize(_TILE), overlay, 0.7)


def contact_sheet(rows: Sequence[Sequence[Image.Image]]) -> Image.Image:
    return Image.fromarray(
        np.vstack([np.hstack([np.asarray(tile.resize(_TILE)) for tile in row]) for row in rows])
    )
