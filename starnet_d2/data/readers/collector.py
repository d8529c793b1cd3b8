"""Turns what any reader finds into tidy records, so that every layout is tidied alike."""

import re
import unicodedata
from collections import Counter, defaultdict
from typing import NamedTuple

from detectron2.structures import BoxMode

from ...errors import InputError, listing
from ..photos import Size, read_header
from ..records import Dataset, Record, fit_to_photo, report_dropped
from .shapes import Box, in_fractions, scaled

_UNPRINTABLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f]")


class Thing(NamedTuple):
    """One labelled object. Without a box it is an image-level label."""

    name: str
    box: Box | None = None
    difficult: bool = False
    crowd: bool = False


def class_name(text: str) -> str:
    """One spelling for a name, whatever spaces it has and however its accents are encoded."""
    name = unicodedata.normalize("NFC", " ".join(_UNPRINTABLE.sub(" ", text).split()))
    if not name:
        raise ValueError("a class has no name")
    return name


def _upright(box: Box, orientation: int, size: Size) -> Box:
    """A box in a turned photo's stored pixels, moved to the photo as displayed."""
    y0, x0, y1, x1 = box
    if orientation in (6, 7):
        x0, x1 = size[1] - x1, size[1] - x0
    if orientation in (7, 8):
        y0, y1 = size[0] - y1, size[0] - y0
    return x0, y0, x1, y1


def _is_empty(box: Box | None) -> bool:
    return box is not None and (box[0] == box[2] or box[1] == box[3])


def _usual_spellings(names: Counter[str]) -> dict[str, str]:
    """ "Dog" and "dog" are one class, under the commoner name. Symbols like "K" and "k" are two."""
    usual: dict[str, str] = {}
    ranked = sorted(names, key=lambda name: (names[name], name), reverse=True)
    return {n: usual.setdefault(n.casefold() if len(n) > 2 else n, n) for n in ranked}


class Collector:
    def __init__(self, name: str) -> None:
        self.name = name
        self.metric = "coco"
        self.dropped: Counter[str] = Counter()
        self._parts: dict[str, dict[str, list[Thing]]] = defaultdict(dict)
        self._sizes: dict[str, Size] = {}
        self._unmeasured: set[str] = set()

    def add(
        self,
        part: str,
        photo: str,
        things: list[Thing],
        stated: Size | None = None,
        trust_size: bool = False,
    ) -> None:
        """Add objects to a photo. `stated` is its size according to the label file."""
        if trust_size and stated and min(stated) > 0:
            self._sizes[photo] = stated
            self._unmeasured.add(photo)
        elif stated or photo not in self._sizes:
            size, orientation = read_header(photo)
            self._sizes[photo] = size
            if orientation in (5, 6, 7, 8) and stated == size[::-1] != size:
                # The labelling tool showed the stored pixels, and ignored the EXIF rotation.
                things = [
                    t._replace(box=t.box and _upright(t.box, orientation, size)) for t in things
                ]
        self._parts[part].setdefault(photo, []).extend(things)

    def drop_boxless(self, shape: str) -> None:
        self.dropped[f"shapes of the type {shape}, which have no extent"] += 1

    def _scale_fractions(self) -> None:
        """Boxes that all lie within the first pixel are in fractions of their photos."""
        photos = [photo for part in self._parts.values() for photo in part.items()]
        if all(in_fractions(t.box) for _, things in photos for t in things if t.box):
            for photo, things in photos:
                size = self._sizes[photo][::-1]
                things[:] = [t._replace(box=t.box and scaled(t.box, *size)) for t in things]

    def finish(self) -> dict[str, Dataset]:
        """Each part as a dataset. Classes are the names in use, sorted; photos are sorted too."""
        self._scale_fractions()
        for photos in self._parts.values():
            self._drop_empty_boxes(photos)
        names = Counter(t.name for part in self._parts.values() for ts in part.values() for t in ts)
        if not names:
            dropped = f" (dropped: {listing(self.dropped)})" if self.dropped else ""
            raise InputError(
                f"{self.name} holds no labelled photo{dropped}. Check the path and the export."
            )
        spellings = _usual_spellings(names)
        classes = sorted(set(spellings.values()))
        labels = {name: label for label, name in enumerate(classes)}
        index = {name: labels[usual] for name, usual in spellings.items()}
        if len(classes) < len(names):
            self.dropped["class names that repeat one in another letter case"] = len(names) - len(
                classes
            )
        numbers = {photo: number for number, photo in enumerate(sorted(self._sizes))}
        parts = {
            part: Dataset(
                self.name if part == "all" else f"{self.name} ({part})",
                classes,
                [self._record(p, numbers[p], photos[p], index) for p in sorted(photos)],
                self.metric,
            )
            for part, photos in self._parts.items()
        }
        report_dropped(self.name, self.dropped)
        return parts

    def _drop_empty_boxes(self, photos: dict[str, list[Thing]]) -> None:
        """Among real boxes, one without area is a stray click; otherwise it is a placeholder."""
        real = any(t.box and not _is_empty(t.box) for things in photos.values() for t in things)
        for photo, things in photos.items():
            kept = [thing for thing in things if not _is_empty(thing.box)]
            if len(kept) < len(things):
                self.dropped["boxes without area"] += len(things) - len(kept)
                photos[photo] = kept if real else [thing._replace(box=None) for thing in things]

    def _record(
        self, photo: str, number: int, things: list[Thing], index: dict[str, int]
    ) -> Record:
        labels = {index[t.name] for t in things if not (t.difficult or t.crowd)}
        height, width = self._sizes[photo]
        record = {
            "file_name": photo,
            "image_id": number,
            "height": height,
            "width": width,
            "labels": sorted(labels),
            "unsure_labels": sorted({index[thing.name] for thing in things} - labels),
            "annotations": [
                {
                    "bbox": list(box),
                    "bbox_mode": BoxMode.XYXY_ABS,
                    "category_id": index[name],
                    "difficult": int(difficult),
                    "iscrowd": int(crowd),
                }
                for name, box, difficult, crowd in things
                if box
            ],
        }
        if photo in self._unmeasured:
            return record
        return fit_to_photo(record, (height, width), self.dropped)
