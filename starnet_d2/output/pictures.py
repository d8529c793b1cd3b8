"""Still pictures of boxes and heatmaps."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
from detectron2.structures import Instances
from matplotlib import colormaps, get_data_path
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from ..errors import printable

_TILE = (320, 260)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(f"{get_data_path()}/fonts/ttf/DejaVuSans.ttf", size)


def _fitted(photo: Image.Image) -> Image.Image:
    return ImageOps.contain(photo, _TILE)


def _write(picture: Image.Image, corner: Sequence[float], text: str, colour: Any) -> None:
    """Above the corner, or as near to that as the picture has room."""
    draw, font = ImageDraw.Draw(picture), _font(max(12, max(picture.size) // 70))
    text = f" {printable(text)} "
    width, height = font.getlength(text), 1.2 * font.size
    x, y = max(0, min(corner[0], picture.width - width)), max(0, corner[1] - height)
    draw.rectangle((x, y, x + width, y + height), colour)
    draw.text((x, y), text, "black", font)


def draw_boxes(
    picture: Image.Image,
    found: Iterable[tuple[Sequence[float], int, float | None]],
    classes: Sequence[str],
) -> Image.Image:
    """Draw each box, label and score on the picture, the first on top."""
    for box, label, score in reversed(list(found)):
        colour = f"hsl({(120 + 137 * label) % 360}, 100%, 65%)"
        ImageDraw.Draw(picture).rectangle(list(box), None, colour, max(2, max(picture.size) // 400))
        if text := classes[label] + ("" if score is None else f" {score:.2f}"):
            _write(picture, box, text, colour)
    return picture


def with_boxes(
    photo: Image.Image, found: Instances, classes: Sequence[str], title: str = ""
) -> Image.Image:
    picture = _fitted(photo).copy()
    scale = np.tile(np.divide(picture.size, found.image_size[::-1]), 2)
    boxes = (found.pred_boxes.tensor.numpy() * scale).tolist()
    scores = found.scores.tolist() if found.has("scores") else [None] * len(boxes)
    draw_boxes(picture, zip(boxes, found.pred_classes.tolist(), scores), classes)
    if title:
        _write(picture, (0, picture.height), title, "white")
    return picture


def with_heatmap(photo: Image.Image, heat: Tensor) -> Image.Image:
    picture = _fitted(photo)
    colours = colormaps["inferno"]((heat / heat.max()).cpu().numpy(), bytes=True)[..., :3]
    overlay = Image.fromarray(colours).resize(picture.size, Image.Resampling.BICUBIC)
    return Image.blend(picture, overlay, 0.7)


def contact_sheet(rows: Sequence[Sequence[Image.Image]]) -> Image.Image:
    tiles = [[np.asarray(ImageOps.pad(tile, _TILE, color="white")) for tile in r] for r in rows]
    return Image.fromarray(np.vstack([np.hstack(row) for row in tiles]))
