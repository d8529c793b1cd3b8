"""Still pictures of boxes and heatmaps."""

from collections.abc import Sequence

import numpy as np
from detectron2.structures import Instances
from matplotlib import colormaps
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

_TILE = (320, 260)


def _fitted(photo: Image.Image) -> Image.Image:
    return ImageOps.contain(photo, _TILE)


def with_boxes(
    photo: Image.Image, found: Instances, classes: Sequence[str], title: str = ""
) -> Image.Image:
    picture = _fitted(photo).copy()
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(14)

    def write(place: Sequence[float], text: str, colour: str) -> None:
        draw.rectangle(draw.textbbox((place[0], place[1]), f" {text} ", font), colour)
        draw.text((place[0], place[1]), f" {text} ", "black", font)

    scale = np.tile(np.divide(picture.size, found.image_size[::-1]), 2)
    for number, label in enumerate(found.pred_classes):
        corners = (found.pred_boxes.tensor[number].numpy() * scale).tolist()
        draw.rectangle(corners, outline="lime", width=3)
        score = f" {found.scores[number]:.2f}" if found.has("scores") else ""
        write(corners, classes[label] + score, "lime")
    if title:
        write((0, picture.height - 18), title, "white")
    return picture


def with_heatmap(photo: Image.Image, heat: Tensor) -> Image.Image:
    picture = _fitted(photo)
    colours = colormaps["inferno"]((heat / heat.max()).cpu().numpy(), bytes=True)[..., :3]
    overlay = Image.fromarray(colours).resize(picture.size, Image.Resampling.BICUBIC)
    return Image.blend(picture, overlay, 0.7)


def contact_sheet(rows: Sequence[Sequence[Image.Image]]) -> Image.Image:
    tiles = [[np.asarray(ImageOps.pad(tile, _TILE, color="white")) for tile in r] for r in rows]
    return Image.fromarray(np.vstack([np.hstack(row) for row in tiles]))
