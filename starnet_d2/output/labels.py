"""Detections as label files: COCO JSON, VOC XML and YOLO."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from ..data.photos import encoded, shareable
from ..folder import OutputFolder
from .originals import Result as Result
from .originals import Stems, with_frames

#: Gives the results anew each time, so that they need not be held in memory.
Results = Callable[[], Iterable[Result]]

#: YOLO trainers need a validation part, which gets every fifth photo.
_VALIDATION_STEP = 5


def json_array(items: Iterable[Any]) -> Iterator[str]:
    yield "["
    for index, item in enumerate(items):
        yield ("," if index else "") + "\n" + json.dumps(item)
    yield "\n]"


def coco_json(classes: Sequence[str], results: Results) -> Iterator[str]:
    def annotations() -> Iterator[dict[str, Any]]:
        found = ((n, one) for n, result in enumerate(results(), 1) for one in result["detections"])
        for number, (image, one) in enumerate(found, 1):
            x0, y0, x1, y1 = one["box"]
            box = [x0, y0, round(x1 - x0, 2), round(y1 - y0, 2)]
            yield {
                "id": number,
                "image_id": image,
                "category_id": one["label"] + 1,
                "bbox": box,
                "segmentation": [],
                "area": round(box[2] * box[3], 2),
                "iscrowd": 0,
                "score": one["score"],
            }

    yield '{"info": {"description": "Model-labelled by starnet_d2"}, "licenses": []'
    yield ',\n"categories": '
    yield from json_array({"id": number, "name": name} for number, name in enumerate(classes, 1))
    yield ',\n"images": '
    yield from json_array(
        {"id": number, "file_name": r["file"], "width": r["width"], "height": r["height"]}
        | {key: r[key] for key in ("frame", "time") if key in r}
        for number, r in enumerate(results(), 1)
    )
    yield ',\n"annotations": '
    yield from json_array(annotations())
    yield "}\n"


def _copy_photos(folder: OutputFolder, below: str, results: Results) -> Results:
    """Copy the photos under distinct names, as files that are fit to pass on."""
    names, stems = [], Stems()
    for result, frame in with_frames(results()):
        if frame is None:
            stem, (suffix, content) = stems(result["file"]), shareable(Path(result["file"]))
        else:
            stem = stems(result["file"], f"_{result['frame']:06d}")
            suffix, content = ".jpg", encoded(frame, "JPEG")
        folder.write(f"{below}/{stem}{suffix}", content)
        names.append(stem + suffix)
    return lambda: ({**result, "file": name} for result, name in zip(results(), names))


def _export_coco(folder: OutputFolder, classes: Sequence[str], results: Results) -> None:
    copies = _copy_photos(folder, "coco/images", results)
    folder.write("coco/annotations/instances_default.json", coco_json(classes, copies))


def _element(tag: str, content: Any) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    if isinstance(content, list):
        element.extend(_element(*child) for child in content)
    else:
        element.text = re.sub("[\x00-\x1f]", " ", str(content))  # XML cannot hold these.
    return element


def _export_voc(folder: OutputFolder, classes: Sequence[str], results: Results) -> None:
    for result in _copy_photos(folder, "voc", results)():
        size = [("width", result["width"]), ("height", result["height"]), ("depth", 3)]
        fields = [("folder", "voc"), ("filename", result["file"]), ("size", size)]
        for one in result["detections"]:
            x0, y0, x1, y1 = map(round, one["box"])
            corners = [
                ("xmin", min(x0 + 1, x1)),
                ("ymin", min(y0 + 1, y1)),
                ("xmax", x1),
                ("ymax", y1),
            ]
            flags = [("pose", "Unspecified"), ("truncated", 0), ("difficult", 0)]
            fields.append(
                ("object", [("name", classes[one["label"]]), *flags, ("bndbox", corners)])
            )
        root = _element("annotation", fields)
        ElementTree.indent(root)
        folder.write(f"voc/{Path(result['file']).stem}.xml", ElementTree.tostring(root, "unicode"))


def _export_yolo(folder: OutputFolder, classes: Sequence[str], results: Results) -> None:
    photos = []
    for result in _copy_photos(folder, "yolo/images", results)():
        photos.append(f"./images/{result['file']}\n")
        lines = []
        for one in result["detections"]:
            x0, y0, x1, y1 = (
                v / s for v, s in zip(one["box"], [result["width"], result["height"]] * 2)
            )
            numbers = ((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0)
            lines.append(f"{one['label']} {' '.join(f'{number:.6f}' for number in numbers)}\n")
        folder.write(f"yolo/labels/{Path(result['file']).stem}.txt", lines)
    held = photos[min(_VALIDATION_STEP, len(photos)) - 1 :: _VALIDATION_STEP] if photos[1:] else []
    parts = {"train": sorted(set(photos) - set(held)), "val": held}
    for part, own in parts.items():
        folder.write(f"yolo/{part}.txt", own)
    folder.write("yolo/classes.txt", [f"{name}\n" for name in classes])
    settings = {part: f"{part}.txt" for part in parts} | {"names": dict(enumerate(classes))}
    folder.write("yolo/data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False))


EXPORTERS = {"coco": _export_coco, "voc": _export_voc, "yolo": _export_yolo}


def export(layout: str, folder: OutputFolder, classes: Sequence[str], results: Results) -> None:
    """Write a dataset, photos included, in the subfolder named `layout`."""
    with folder.together():
        EXPORTERS[layout](folder, classes, results)
        folder.clear(layout)
