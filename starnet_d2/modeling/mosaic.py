"""A class's objects side by side in one picture.

DINOv2 describes an object that stands alone otherwise than one among many. Supports mostly show
the first, and the mosaic shows the second.
"""

from collections.abc import Sequence
from itertools import cycle, product

import torch
from PIL import Image, ImageOps
from torchvision.ops import box_area

from .photo import Photo
from .structures import Objects

_ACROSS = 3
#: A tile shows at least this many times its object's side.
_CONTEXT = 1.4


def mosaic(shown: Sequence[tuple[Photo, Objects, int]], side: int) -> tuple[Photo, Objects]:
    """From photos, their objects, and the long side that they are seen at. Each tile is centred on
    a photo's first object, which keeps that size if it fits.
    """
    tile, parts = side // _ACROSS, []
    sheet = Image.new("RGB", (_ACROSS * tile,) * 2)
    places = product(range(_ACROSS), repeat=2)
    for (column, row), (photo, objects, seen) in zip(places, cycle(shown)):
        image = photo.decode(seen)
        size = torch.tensor(image.size)
        corners = objects.boxes.view(-1, 2, 2) * size
        wanted = max(_CONTEXT * float(corners[0].diff(dim=0).max()), tile * max(image.size) / seen)
        extent = size.clamp(max=round(wanted) or 1)
        low = (corners[0].mean(0) - extent / 2).relu().minimum(size - extent).int()
        crop = image.crop((*low.tolist(), *(low + extent).tolist())).resize((tile, tile))
        whole = (corners - low) / extent
        if (column + row) % 2:
            crop, whole[:, :, 0] = ImageOps.mirror(crop), 1 - whole[:, :, 0].flip(1)
        sheet.paste(crop, (column * tile, row * tile))
        inside = whole.clamp(0, 1)
        shares = box_area(inside.flatten(1)) / box_area(whole.flatten(1))
        boxes = ((inside + torch.tensor([column, row])) / _ACROSS).flatten(1)
        weights = objects.weights * (shares > 0.5)
        parts.append(Objects(boxes, objects.labels, weights).where(shares > 0))
    return Photo(sheet.size, lambda _: sheet), Objects.join(parts)
