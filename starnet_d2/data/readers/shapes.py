"""Numbers as label files spell them, and the box around each shape that they draw."""

import math
import re
from collections.abc import Iterable, Sequence

Box = tuple[float, float, float, float]


def number(value: object) -> float:
    """With a decimal point or a decimal comma."""
    if isinstance(value, int | float):
        return float(value)
    text = str(value).strip()
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise ValueError(
            f"the comma in {text!r} may mark thousands or decimals; use a point or none"
        )
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a plain number") from None


def around(points: Iterable[Sequence[object]]) -> Box:
    xs, ys = zip(*((number(x), number(y)) for x, y in points))
    if not math.isfinite(sum(xs + ys)):
        raise ValueError("a box has a coordinate that is not a finite number")
    return min(xs), min(ys), max(xs), max(ys)


def corners(x0: object, y0: object, x1: object, y1: object) -> Box:
    return around([(x0, y0), (x1, y1)])


def sized(x: object, y: object, width: object, height: object) -> Box:
    return corners(x, y, number(x) + number(width), number(y) + number(height))


def centred(x: object, y: object, width: object, height: object) -> Box:
    return sized(number(x) - number(width) / 2, number(y) - number(height) / 2, width, height)


def turned(box: Box, degrees: object, pivot: Sequence[float] = (), oval: bool = False) -> Box:
    """Around a rectangle, or the `oval` in it, turned clockwise about `pivot` or its centre."""
    angle = math.radians(number(degrees or 0))
    if not angle:
        return box
    cos, sin = round(math.cos(angle), 12), round(math.sin(angle), 12)
    x, y, width, height = (
        (box[0] + box[2]) / 2,
        (box[1] + box[3]) / 2,
        box[2] - box[0],
        box[3] - box[1],
    )
    if pivot:
        dx, dy = x - pivot[0], y - pivot[1]
        x, y = pivot[0] + dx * cos - dy * sin, pivot[1] + dx * sin + dy * cos
    add = math.hypot if oval else lambda a, b: abs(a) + abs(b)
    return centred(x, y, add(width * cos, height * sin), add(width * sin, height * cos))


def scaled(box: Box, width: float, height: float) -> Box:
    return box[0] * width, box[1] * height, box[2] * width, box[3] * height


def in_fractions(box: Box) -> bool:
    return max(box) < 1.5
