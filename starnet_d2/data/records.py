"""The one form that every dataset takes.

A record is Detectron2's dataset dictionary with two more keys. `labels` lists the classes that
the photo shows. `unsure_labels` lists those that are in it but make no good example (VOC's
`difficult`, COCO's crowds): they are neither positives nor negatives. StarNet reads these two
and `file_name`, never `annotations`.
"""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from detectron2.structures import BoxMode

from .photos import Size, read_photo

Record = dict[str, Any]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: list[str]
    records: list[Record] = field(repr=False)
    #: "coco", "voc2007" (11-point AP) or "voc2012" (area under the curve).
    metric: str = "coco"

    @cached_property
    def photos_of(self) -> list[list[int]]:
        """For each class, the indices of the records that show it."""
        photos: list[list[int]] = [[] for _ in self.classes]
        for index, record in enumerate(self.records):
            for label in record["labels"]:
                photos[label].append(index)
        return photos

    @property
    def has_boxes(self) -> bool:
        return any(record["annotations"] for record in self.records)

    def with_records(self, records: Iterable[Record]) -> "Dataset":
        return replace(self, records=list(records))

    def with_classes(self, classes: Sequence[str]) -> "Dataset":
        """Every photo, labelled with these classes alone, in this order."""
        if list(classes) == self.classes:
            return self
        index = {name: number for number, name in enumerate(classes)}
        new = {old: index[name] for old, name in enumerate(self.classes) if name in index}

        def relabel(record: Record) -> Record:
            labels = {
                key: sorted(new[label] for label in record[key] if label in new)
                for key in ("labels", "unsure_labels")
            }
            annotations = [
                {**annotation, "category_id": new[annotation["category_id"]]}
                for annotation in record["annotations"]
                if annotation["category_id"] in new
            ]
            return {**record, **labels, "annotations": annotations}

        return replace(self, classes=list(classes), records=[relabel(r) for r in self.records])

    def without_other_photos(self) -> "Dataset":
        return self.with_records(record for record in self.records if record["labels"])


def merge(datasets: Sequence[Dataset]) -> Dataset:
    """One dataset with the photos of all, whose classes are matched by name."""
    if len(datasets) == 1:
        return datasets[0]
    classes = list(dict.fromkeys(name for dataset in datasets for name in dataset.classes))
    records = {r["file_name"]: r for d in datasets for r in d.with_classes(classes).records}
    name = " + ".join(dict.fromkeys(dataset.name for dataset in datasets))
    return Dataset(name, classes, list(records.values()), datasets[0].metric)


def is_ignored(annotation: dict[str, Any]) -> bool:
    """Whether finding or missing this object counts for nothing."""
    return bool(annotation.get("difficult") or annotation.get("iscrowd"))


def drawn_boxes(record: Record) -> list[tuple[int, Sequence[float]]]:
    """The label and box of each object that makes a good example, in shares of the photo."""
    sides = (record["width"], record["height"]) * 2
    objects = (one for one in record["annotations"] if not is_ignored(one))
    return [(o["category_id"], [v / side for v, side in zip(o["bbox"], sides)]) for o in objects]


def classes_in(record: Record) -> set[int]:
    return {*record["labels"], *record["unsure_labels"]}


def adopt(record: Record) -> Record:
    """Our form of a record from anyone's loader: with image-level labels, and XYXY boxes."""
    objects = record.get("annotations", [])
    shown = (annotation["category_id"] for annotation in objects if not is_ignored(annotation))
    labels = {int(label) for label in record.get("labels", shown)}
    unsure = record.get("unsure_labels", (annotation["category_id"] for annotation in objects))
    boxed = [annotation for annotation in objects if annotation.get("bbox") is not None]
    return {
        **record,
        "file_name": os.fspath(record["file_name"]),
        "image_id": record.get("image_id", os.fspath(record["file_name"])),
        "labels": sorted(labels),
        "unsure_labels": sorted({int(label) for label in unsure} - labels),
        "annotations": [_as_corners(annotation) for annotation in boxed],
    }


def _as_corners(annotation: dict[str, Any]) -> dict[str, Any]:
    if annotation["bbox_mode"] == BoxMode.XYXY_ABS:
        return annotation
    box = BoxMode.convert(list(annotation["bbox"]), annotation["bbox_mode"], BoxMode.XYXY_ABS)
    return {**annotation, "bbox": box, "bbox_mode": BoxMode.XYXY_ABS}


def fit_to_photo(record: Record, size: Size, dropped: Counter[str]) -> Record:
    """The record with the photo's real size, and its boxes clipped to that."""
    height, width = size
    annotations = []
    for annotation in record["annotations"]:
        x0, y0, x1, y1 = annotation["bbox"]
        box = [max(x0, 0.0), max(y0, 0.0), min(x1, float(width)), min(y1, float(height))]
        if box[0] < box[2] and box[1] < box[3]:
            annotations.append({**annotation, "bbox": box})
        else:
            dropped["boxes outside their photo"] += 1
    return {**record, "height": height, "width": width, "annotations": annotations}


def report_dropped(name: str, dropped: Counter[str]) -> None:
    if dropped:
        counts = "; ".join(f"{what}: {count}" for what, count in dropped.items())
        logger.warning("Dropped from %s: %s.", name, counts)


def verified(datasets: Sequence[Dataset]) -> list[Dataset]:
    """Decode each photo once, so that a bad one stops a job before it starts."""
    files = list(dict.fromkeys(r["file_name"] for dataset in datasets for r in dataset.records))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sizes = dict(zip(files, pool.map(lambda f: read_photo(f, lambda _: (1, 1))[1], files)))
    checked = []
    for dataset in datasets:
        dropped: Counter[str] = Counter()
        records = (fit_to_photo(r, sizes[r["file_name"]], dropped) for r in dataset.records)
        checked.append(dataset.with_records(records))
        report_dropped(dataset.name, dropped)
    return checked
