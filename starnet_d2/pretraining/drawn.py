"""Objects and backdrops that are drawn, for the kinds that everyday photos seldom yield.

An object is an (H, W, 4) RGBA array. Its `style` generator gives the same numbers for all objects
of a group, and `rng` does not, so that a group's objects are alike but not the same.
"""

import string
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

#: Gives a random part of a photo as an RGB array of the given height and width.
Patches = Callable[[Generator, int, int], np.ndarray]

_SIDE = 160


def noise(rng: Generator, height: int, width: int, rows: float, columns: float) -> np.ndarray:
    """Smooth noise of unit variance, with about so many bumps down and across."""
    coarse = rng.standard_normal((int(rows) + 2, int(columns) + 2), np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _colour(rng: Generator) -> np.ndarray:
    grey = rng.uniform(0, 255)
    return (grey + (rng.uniform(0, 255, 3) - grey) * min(1, rng.uniform(0.1, 1.6))).astype("f")


def _rgba(colours: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    colours = np.broadcast_to(colours, (*alpha.shape, 3))
    return np.dstack([colours, 255 * alpha.astype("f")]).clip(0, 255).astype(np.uint8)


def _axes(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """A column and a row that run from -1 to 1."""
    return np.linspace(-1, 1, height, dtype="f")[:, None], np.linspace(-1, 1, width, dtype="f")


def _printed(rng: Generator, height: int, width: int, patches: Patches) -> np.ndarray:
    """A label: bands, a picture, marks and words on a ground colour."""
    paper = rng.random() < 0.25
    face = np.empty((height, width, 3), np.uint8)
    face[:] = rng.uniform(215, 255) if paper else _colour(rng)
    if rng.random() < 0.3 and not paper:
        face[:] = patches(rng, height, width)
    for _ in range(0 if paper else rng.integers(3)):
        top = rng.integers(height)
        face[top : top + int(height * rng.uniform(0.05, 0.4))] = _colour(rng)
    if rng.random() < 0.6:
        rows, columns = (max(2, int(side * rng.uniform(0.3, 0.85))) for side in (height, width))
        top, left = rng.integers(height - rows + 1), (width - columns) // 2
        face[top : top + rows, left : left + columns] = patches(rng, rows, columns)
    ink, radius = _colour(rng).tolist(), int(width * log_uniform(rng, 0.04, 0.3)) + 1
    for _ in range(rng.integers(1 + width // (2 * radius))):
        centre = int(width * rng.uniform(0.2, 0.8)), int(height * rng.uniform(0.1, 0.9))
        cv2.ellipse(face, centre, (radius, int(radius * 0.8)), 0, 0, 360, ink, -1, cv2.LINE_AA)
    for _ in range(rng.integers(6)):
        word = "".join(rng.choice(list(string.ascii_letters + string.digits), rng.integers(1, 9)))
        place = int(width * rng.uniform(0.03, 0.3)), int(height * rng.uniform(0.12, 0.97))
        size = width / 22 / max(3, len(word)) * rng.uniform(0.4, 1)
        font, weight = int(rng.integers(8)), int(rng.integers(1, 4))
        cv2.putText(face, word, place, font, size, _colour(rng).tolist(), weight, cv2.LINE_AA)
    return face.astype("f")


def pack(style: Generator, rng: Generator, patches: Patches) -> np.ndarray:
    """A box, bag, card or sign."""
    width = int(_SIDE * style.uniform(0.35, 1))
    y, x = _axes(_SIDE, width)
    roundness, side, bulge = log_uniform(style, 6, 60), style.uniform(0.6, 1.6), style.random() ** 3
    face = _printed(style if style.random() < 0.6 else rng, _SIDE, width, patches)
    edge = np.abs(x) ** roundness + np.abs(y) ** roundness
    shade = np.where(np.abs(x + 0.1) > side, 0.6, 1) * np.where(y < -side, 1.2, 1)
    shade = shade * (1 - 0.3 * edge.clip(0, 1)) * (1 + 0.2 * bulge * noise(rng, _SIDE, width, 5, 4))
    return _rgba(face * shade[..., None], edge < 1 + 0.5 * bulge * noise(rng, _SIDE, width, 3, 3))


def turned(style: Generator, rng: Generator, patches: Patches) -> np.ndarray:
    """A bottle, jar, vase or peg: a profile turned about its axis."""
    width, base, gloss = int(_SIDE * style.uniform(0.25, 0.8)), _colour(style), style.random()
    y, x = _axes(_SIDE, width)
    labelled, varied = style.random() < 0.55, style.random() < 0.4
    shape = rng if varied else style
    if labelled:
        shoulder, neck = shape.uniform(-0.9, -0.1), shape.uniform(0.25, 0.95)
        radii = np.interp(y, [-1, -0.85, shoulder, 0.93, 1], [neck, neck, 1, 1, 0.85])
    else:
        knots = np.r_[0.15, shape.uniform(0.2, 0.8, shape.integers(2, 9)), 1, 0.8]
        radii = np.interp(y, np.linspace(-1, 1, len(knots)), knots)
    radii = cv2.blur(radii, (1, 7))
    body = np.tile(base, (_SIDE, width, 1))
    if labelled:
        top, bottom = (int(_SIDE * shape.uniform(*span)) for span in ((0.2, 0.55), (0.7, 0.98)))
        body[: int(_SIDE * shape.uniform(0.05, 0.18))] = _colour(shape)
        body[top:bottom] = _printed(shape, bottom - top, width, patches)
    across = (x / radii).clip(-1, 1)
    light = 0.45 + 0.6 * np.sqrt(1 - across**2) + 8 * np.gradient(radii, axis=0).clip(-0.04, 0.04)
    shine = 110 * gloss * np.exp(-40 * (across - 0.35) ** 2)
    return _rgba(body * light[..., None] + shine[..., None], np.abs(x) < radii)


def blob(style: Generator, rng: Generator, patches: Patches) -> np.ndarray:
    """A grain, drop, fruit or ring, perhaps with a core."""
    width = int(_SIDE * min(1, style.uniform(0.3, 1.8)))
    y, x = _axes(_SIDE, width)
    radius = np.hypot(x, y) * (1.1 + 0.12 * style.random() * noise(rng, _SIDE, width, 2, 2))
    outer, inner = _colour(style), _colour(style)
    core = (style.uniform(0.2, 0.9) - radius + 0.1 * noise(rng, _SIDE, width, 3, 3)) / log_uniform(
        style, 0.03, 0.6
    )
    colours = outer + (inner - outer) * style.random() * core.clip(0, 1)[..., None]
    if style.random() < 0.25:
        colours = patches(style, _SIDE, width).astype("f")
    shade = 1 + style.uniform(-0.5, 0.15) * radius**4 + style.uniform(0, 0.2) * (x + y)
    shade = shade + 0.15 * style.random() ** 2 * noise(rng, _SIDE, width, 25, 25)
    alpha = ((1 - radius) / log_uniform(style, 0.02, 0.2)).clip(0, 1)
    return _rgba(colours * shade[..., None], alpha * min(1, style.uniform(0.6, 1.5)))


def _stain(style: Generator, alpha: np.ndarray) -> np.ndarray:
    tone = style.choice([style.uniform(0, 50), style.uniform(205, 255)])
    return _rgba(tone + 0.15 * (_colour(style) - 128), alpha.clip(0, 1) * style.uniform(0.4, 1))


def streak(style: Generator, rng: Generator, patches: Patches) -> np.ndarray:
    """A crack, smear, wire or stick."""
    width = int(_SIDE * log_uniform(style, 0.04, 0.25))
    y, x = _axes(_SIDE, width)
    middle = 0.25 * style.random() * noise(rng, _SIDE, 1, 3, 0)
    thickness = style.uniform(0.3, 0.7) * (1 - np.abs(y) ** log_uniform(style, 2, 12)) + 1e-3
    alpha = 2 * (1 - np.abs(x - middle) / thickness).clip(0, 1)
    if style.random() < 0.4:  # Several lines, side by side.
        alpha = alpha * (0.5 + 0.6 * noise(rng, _SIDE, width, 1, style.uniform(4, 9))).clip(0, 1)
    return _stain(style, alpha * (1 + 0.4 * style.random() * noise(rng, _SIDE, width, 14, 4)))


def blotch(style: Generator, rng: Generator, patches: Patches) -> np.ndarray:
    """A stain or a rough patch: a texture with no outline."""
    width, grain = int(_SIDE * style.uniform(0.35, 1)), log_uniform(style, 5, 50)
    y, x = _axes(_SIDE, width)
    body = (3 * (0.9 - np.hypot(x, y) + 0.15 * noise(rng, _SIDE, width, 3, 3))).clip(0, 1)
    speckle = noise(rng, _SIDE, width, grain * style.uniform(0.3, 1), grain)
    return _stain(style, body * (style.uniform(0.4, 1.1) + style.uniform(0.2, 0.6) * speckle))


def backdrop(rng: Generator, height: int, width: int) -> np.ndarray:
    """An RGB surface with no object on it: plain, grained, chequered or ruled."""
    shade = 1 + rng.uniform(0, 0.15) * noise(rng, height, width, 1, 1)
    for _ in range(rng.integers(4)):
        rows = log_uniform(rng, 3, 200)
        columns = min(300, rows * log_uniform(rng, 0.1, 10))
        shade += log_uniform(rng, 0.01, 0.12) * noise(rng, height, width, rows, columns)
    ground: Any = np.full(3, 250, "f") if rng.random() < 0.15 else _colour(rng)
    if rng.random() < 0.25:
        y, x = _axes(height, width)
        angle, count = rng.normal(0, 0.3), log_uniform(rng, 1, 9)
        depth = count / (1 + rng.uniform(0, 0.3) * y)
        u, v = (
            depth * (x * np.cos(a) + y * np.sin(a)) + rng.random()
            for a in (angle, angle + np.pi / 2)
        )
        patterns = [(u // 1 + v // 1) % 2 > 0, (u % 1 < 0.06) | (v % 1 < 0.06), v % 1 < 0.2]
        ground = np.where(patterns[rng.integers(3)][..., None], _colour(rng), ground)
    return (ground * shade[..., None]).clip(0, 255).astype(np.uint8)
