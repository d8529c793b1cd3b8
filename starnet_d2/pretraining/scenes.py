"""Scenes pasted together from cut-outs and drawn objects, in which every box is known."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from scipy import ndimage

from . import drawn
from .drawn import log_uniform

#: An object with less than this share in view is neither a target nor background.
_LEAST_VISIBLE = 0.35
#: Owners of pixels that no object has: a photo's, which may show unlabelled objects, and bare ones.
UNKNOWN, BARE = 0, 1
_STAIN_MARGIN = 8
_DRAWN = (drawn.pack, drawn.turned, drawn.blob, drawn.streak, drawn.blotch)
# The shares of the drawn kinds, and then of cut-outs. A stain hardly shows on a busy photo.
_ON_BARE = (0.12, 0.1, 0.14, 0.13, 0.13, 0.38)
_ON_PHOTOS = (0.14, 0.09, 0.06, 0.015, 0.015, 0.68)


class Source(NamedTuple):
    """A photo, and the objects that were found in it."""

    pixels: np.ndarray  # (H, W, 3)
    objects: np.ndarray  # (H, W): 0, or an object's number from 1


class Scene(NamedTuple):
    pixels: np.ndarray  # (H, W, 3)
    owners: np.ndarray  # (H, W): UNKNOWN, BARE or an object's number
    boxes: np.ndarray  # (owners, 4): around what shows of each. Zeros where it is no target.
    pasted: np.ndarray  # (owners,): False for an object in its own photo

    def cell_owners(self, rows: int, columns: int) -> np.ndarray:
        """(rows * columns,): each cell's owner. An object smaller than a cell still gets one."""
        fine = cv2.resize(self.owners, (6 * columns, 6 * rows), None, 0, 0, cv2.INTER_NEAREST_EXACT)
        cells = np.arange(rows * columns).reshape(rows, columns).repeat(6, 0).repeat(6, 1)
        count = len(self.boxes)
        pairs = (cells * count + fine).ravel()
        cover = np.bincount(pairs, minlength=rows * columns * count).reshape(-1, count)
        claims = cover / np.maximum(cover.max(0), 1)
        claims[:, : BARE + 1] *= 0.6
        return claims.argmax(1)


def cut_out(source: Source, number: int) -> np.ndarray:
    """One object, as RGBA with a soft edge."""
    mask = (source.objects == number).astype(np.uint8)
    x, y, width, height = cv2.boundingRect(mask)
    alpha = cv2.GaussianBlur(255 * mask, (3, 3), 0)
    return np.dstack([source.pixels, alpha])[y : y + height, x : x + width].copy()


class _Canvas:
    def __init__(self, height: int, width: int) -> None:
        self.pixels = np.zeros((height, width, 3), np.uint8)
        self.owners = np.full((height, width), BARE, np.int32)
        self.areas, self.pasted = [np.inf, np.inf], [False, False]

    def show(self, rng: Generator, source: Source, tile: tuple[slice, slice], zoom: float) -> None:
        """Fill a tile with a view of a photo. At a `zoom` of 1 the photo just covers it."""
        size = np.array(self.owners[tile].shape[::-1])
        extent = np.array(source.objects.shape[::-1])
        scale = zoom * (size / extent).max()
        span = np.minimum(np.maximum(size / scale, 2), extent).astype(int)
        x, y = rng.integers(extent - span + 1)
        view = np.s_[y : y + span[1], x : x + span[0]]
        way = cv2.INTER_AREA if scale < 0.8 else cv2.INTER_LINEAR
        flip = rng.choice([1, -1])
        self.pixels[tile] = cv2.resize(source.pixels[view], size, interpolation=way)[:, ::flip]
        objects = cv2.resize(source.objects[view], size, interpolation=cv2.INTER_NEAREST_EXACT)
        objects = objects[:, ::flip].astype(np.int32)
        self.owners[tile] = np.where(objects, objects + len(self.areas) - 1, UNKNOWN)
        areas = 4 * scale**2 * np.bincount(source.objects[::2, ::2].ravel(), minlength=1)[1:]
        areas = np.pad(areas, (0, max(0, objects.max() - len(areas))), constant_values=np.inf)
        self.areas += list(areas)
        self.pasted += [False] * len(areas)

    def paste(
        self,
        item: np.ndarray,
        centre: np.ndarray,
        size: np.ndarray,
        angle: float,
        shadow: float,
        margin: int,
    ) -> None:
        """Lay an RGBA item at `size` (width, height). A negative width mirrors it.

        It owns a `margin` of pixels around it too: what has no outline is boxed loosely.
        """
        shape = np.maximum(np.abs(size).round().astype(int), 2)
        way = cv2.INTER_AREA if shape[1] < 0.7 * len(item) else cv2.INTER_LINEAR
        item = cv2.resize(item, shape, interpolation=way)
        area = np.count_nonzero(item[..., 3] > item[..., 3].max() // 3)
        cos, sin = np.cos(angle), np.sin(angle)
        turn = np.array([[cos, -sin], [sin, cos]]) * np.sign(size)
        reach = np.abs(turn) @ shape / 2 + 2 + margin
        low = np.maximum(centre - reach, 0).astype(int)
        high = np.minimum(centre + reach, self.owners.shape[::-1]).astype(int)
        if (high - low).min() < 2:
            return
        matrix = np.c_[turn, centre - low - turn @ (shape - 1) / 2]
        colours = cv2.warpAffine(item[..., :3], matrix, high - low, borderMode=cv2.BORDER_REPLICATE)
        alpha = cv2.warpAffine(item[..., 3], matrix, high - low).astype("f") / 255
        place = np.s_[low[1] : high[1], low[0] : high[0]]
        below = self.pixels[place]
        if shadow:
            blur = int(shape.min() / 8) + 2
            dark = shadow * cv2.blur(alpha, (blur, blur), anchor=(blur // 2, blur - 1))
            below = cv2.blendLinear(below, np.zeros_like(below), 1 - dark, dark)
        self.pixels[place] = cv2.blendLinear(colours, below, alpha, 1 - alpha)
        owned = (alpha > item[..., 3].max() / 765).astype(np.uint8)
        owned = cv2.dilate(owned, np.ones((2 * margin + 1,) * 2, np.uint8))
        self.owners[place][owned > 0] = len(self.areas)
        self.areas.append(max(int(area), 1))
        self.pasted.append(True)

    def scene(self, pixels: np.ndarray) -> Scene:
        shown = np.bincount(self.owners.ravel(), minlength=len(self.areas))
        boxes = np.zeros((len(shown), 4), "f")
        for owner, place in enumerate(ndimage.find_objects(self.owners), 1):
            if place and shown[owner] > _LEAST_VISIBLE * self.areas[owner]:
                boxes[owner] = place[1].start, place[0].start, place[1].stop, place[0].stop
        return Scene(pixels, self.owners, boxes, np.array(self.pasted))


def _places(rng: Generator, size: np.ndarray, canvas: np.ndarray, layout: str) -> np.ndarray:
    """(K, 2) centres for objects of `size`, in the order to paste them."""
    room = canvas.prod() / size.prod()
    if layout == "rows":
        step = size * (rng.uniform(0.85, 1.2), rng.uniform(0.95, 1.4))
        fill = np.minimum(canvas / step + 1, 16)
        counts = np.maximum(fill * rng.uniform(0.2, 1.4, 2), (2, 1)).clip(1, fill + 1).astype(int)
        grid = np.stack(np.meshgrid(*map(np.arange, counts)), -1).reshape(-1, 2) - (counts - 1) / 2
        grid = grid + rng.normal(0, 0.06 * rng.random(), grid.shape)
        grid[:, 1] += rng.normal(0, 0.05) * grid[:, 0]
        spare = np.maximum(canvas - counts * step, size / 2)
        return canvas / 2 + rng.uniform(-0.5, 0.5, 2) * spare + grid * step
    count = int(log_uniform(rng, 1, min(80, max(1.5, room)) + 1))
    if layout == "scattered":
        margin = np.minimum(0.3 * size, canvas / 2)
        tries = rng.uniform(margin, canvas - margin, (2 * count, 2))
    else:
        tries = np.tile(canvas * rng.uniform(0.25, 0.75, 2), (2 * count + 2, 1))
        for index in range(1, len(tries)):
            way = rng.normal(0, (1, 0.6))
            step = way / np.hypot(*way) * rng.uniform(0.5, 1.05) * size
            tries[index] = tries[rng.integers(index)] + step
        count += 1
    crowded = np.tril(np.abs((tries[:, None] - tries) / size).max(2) < 0.45, -1).any(1)
    kept = tries[~crowded][:count]
    return kept[kept[:, 1].argsort()]


def _photographed(rng: Generator, pixels: np.ndarray) -> np.ndarray:
    """As through another camera. One treatment of the whole scene also hides the seams."""
    if rng.random() < 0.15:
        pixels = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    if rng.random() < 0.5:
        levels = np.linspace(0, 1, 256) ** log_uniform(rng, 0.65, 1.5)
        levels = rng.uniform(0, 60) + levels * rng.uniform(130, 255)
        pixels = cv2.LUT(pixels, levels.clip(0, 255).astype(np.uint8))
    if rng.random() < 0.4:
        pixels = cv2.GaussianBlur(pixels, (0, 0), log_uniform(rng, 0.5, 2))
    if rng.random() < 0.25:
        grain = drawn.noise(rng, pixels.shape[0], pixels.shape[1], 200, 200) * rng.uniform(2, 9)
        pixels = cv2.add(pixels, cv2.merge([grain] * 3), dtype=cv2.CV_8U)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 96))]
    return np.asarray(cv2.imdecode(cv2.imencode(".jpg", pixels, quality)[1], cv2.IMREAD_COLOR))


@dataclass(frozen=True)
class SceneMaker:
    sources: Sequence[Source]
    cutouts: Sequence[np.ndarray]
    alike: np.ndarray  # (cutouts, K): the cut-outs most like each, itself among them

    @cached_property
    def _with_objects(self) -> list[Source]:
        return [source for source in self.sources if source.objects.any()] or list(self.sources)

    def _patch(self, rng: Generator, height: int, width: int) -> np.ndarray:
        canvas = _Canvas(height, width)
        source = self.sources[int(rng.integers(len(self.sources)))]
        canvas.show(rng, source, np.s_[:, :], log_uniform(rng, 1.5, 6))
        return canvas.pixels

    def _tiles(self, rng: Generator, canvas: _Canvas, across: int) -> None:
        def cuts(side: int) -> Iterator[slice]:
            shares = (np.arange(1, across) + rng.uniform(-0.15, 0.15, across - 1)) / across
            edges = (np.r_[0, shares, 1] * side).astype(int)
            return map(slice, edges[:-1], edges[1:])

        repeated, source = rng.random() < 0.25, None
        rows, columns = (list(cuts(side)) for side in canvas.owners.shape)
        for tile in ((row, column) for row in rows for column in columns):
            if source is None or not repeated:
                source = self._with_objects[rng.integers(len(self._with_objects))]
            canvas.show(rng, source, tile, log_uniform(rng, 1, 1.4 if across == 1 else 1.15))

    def _group(self, rng: Generator, canvas: _Canvas, kinds: Sequence[float], lone: bool) -> None:
        kind = rng.choice(len(kinds), p=kinds)
        draw = _DRAWN[kind] if kind < len(_DRAWN) else None
        if draw:
            style = rng.integers(2**31)
            items = [draw(np.random.default_rng(style), rng, self._patch) for _ in range(2)]
        else:
            alike = self.alike[rng.integers(len(self.alike))]
            items = [self.cutouts[n] for n in alike[: 1 if rng.random() < 0.3 else None]]
        stain, made = draw in (drawn.streak, drawn.blotch), draw in (drawn.pack, drawn.turned)
        shares = (0.9, 0, 0.1) if stain else (0.3, 0.15, 0.55) if made else (0.45, 0.4, 0.15)
        layout = str(rng.choice(["scattered", "touching", "rows"], p=shares))
        extent = np.array(canvas.owners.shape[::-1], float)
        least = 50 if stain else 13 if rng.random() < 0.35 else extent.min() / 5
        side = log_uniform(rng, least, max(least, extent.min()) * 1.1)
        if lone:
            side = log_uniform(rng, 50 if stain else 20, max(55, 0.7 * extent.min()))
        if draw is drawn.streak and rng.random() < 0.5:  # It may run out of the frame.
            side = extent.min() * rng.uniform(0.7, 1.6)
        spin = np.pi if rng.random() < (0.1 if layout == "rows" else 0.25) else 0.07
        lean = rng.choice([0, np.pi / 2]) if draw and rng.random() < 0.3 else 0
        variety, shadow = rng.uniform(0, 0.08 if layout == "rows" else 0.3), rng.uniform(-0.5, 0.7)

        def size_of(item: np.ndarray) -> np.ndarray:
            return side * np.array(item.shape[1::-1]) / max(item.shape[:2])

        usual = size_of(items[0])[:: -1 if lean else 1]
        places = _places(rng, np.maximum(usual, side * stain / 2), extent, layout)
        for centre in extent * rng.uniform(0.15, 0.85, (1, 2)) if lone else places:
            item = items[rng.integers(len(items))]
            size = size_of(item) * np.exp(rng.normal(0, variety) + rng.normal(0, variety / 3, 2))
            size[0] *= 1 if made else rng.choice([1, -1])
            item = cv2.multiply(item, (*(rng.normal(1, 0.08) + rng.normal(0, 0.02, 3)), 1))
            angle = lean + rng.uniform(-spin, spin)
            canvas.paste(
                item, centre, size, angle, 0 if stain else max(shadow, 0), stain * _STAIN_MARGIN
            )

    def __call__(self, rng: Generator, height: int, width: int, lone: bool = False) -> Scene:
        """With `lone`, it holds one object and much empty ground."""
        canvas = _Canvas(height, width)
        shares = (0, 0, 0.55, 0.45) if lone else (0.33, 0.12, 0.33, 0.22)
        ground = str(rng.choice(["photo", "tiles", "corner", "bare"], p=shares))
        if ground == "bare":
            canvas.pixels = drawn.backdrop(rng, height, width)
        elif ground == "corner":
            source = self.sources[int(rng.integers(len(self.sources)))]
            canvas.show(rng, source, np.s_[:, :], log_uniform(rng, 1, 5))
        else:
            self._tiles(rng, canvas, 1 if ground == "photo" else int(rng.integers(2, 5)))
        fewest, most = {"photo": (0, 1), "tiles": (0, 0)}.get(ground, (1, 1 if lone else 3))
        for _ in range(rng.integers(fewest, most + 1)):
            self._group(rng, canvas, _ON_BARE if ground == "bare" else _ON_PHOTOS, lone)
        return canvas.scene(_photographed(rng, canvas.pixels))
