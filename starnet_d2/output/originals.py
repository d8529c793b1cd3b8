"""Going back from results to the photos and frames that they are of."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from PIL import Image

from ..data.videos import read_frames

#: One photo's `file`, `height`, `width` and `detections`. Each of those has a `label`, a `score`
#: and a `box` of x0, y0, x1, y1. A video's also has its `frame` and `time`.
Result = dict[str, Any]


class Stems:
    """Names for copies, distinct on any file system and fit for a list of one to a line."""

    def __init__(self) -> None:
        self._taken = Counter({"classes": 1})  # YOLO's tools take classes.txt for the names.

    def __call__(self, file: str, ending: str = "") -> str:
        stem = base = re.sub(r"[\x00-\x1f\ud800-\udfff\\]|^\.", "_", Path(file).stem) + ending
        while self._taken[stem.casefold()]:
            self._taken[base.casefold()] += 1
            stem = f"{base}_{self._taken[base.casefold()]}"
        self._taken[stem.casefold()] += 1
        return stem


def with_frames(results: Iterable[Result]) -> Iterator[tuple[Result, Image.Image | None]]:
    """Each result with its frame, or None for a photo. Each video is decoded once."""
    number = -1
    for file, own in groupby(results, lambda result: result["file"]):
        frames = read_frames(file, lambda n: n == number)  # noqa: B023
        for result in own:
            number = result.get("frame", -1)
            yield result, next(frames).image if number >= 0 else None
