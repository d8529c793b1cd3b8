"""Label Studio's JSON and JSON-MIN: a list of tasks, with shapes in percent of the photo."""

import json
import re
from typing import Any
from urllib.parse import unquote

from ..listing import is_photo
from ..photos import Size, read_header
from .collector import Collector, Thing, class_name
from .shapes import Box, around, centred, number, scaled, sized, turned
from .tree import Tree, parsing, read_bytes

_KINDS = ("rectangle", "polygon", "ellipse", "keypoint", "")


def find(tree: Tree) -> list[str]:
    signs = ('"result"', '"annotation_id"', '"original_width"', '"total_annotations"')
    starts = ((file, tree.start(file)) for file in tree.ending(".json"))
    return [f for f, start in starts if start.startswith("[") and any(s in start for s in signs)]


def _photo(tree: Tree, data: dict[str, Any], source: str) -> str:
    links = (unquote(v).split("?d=")[-1].split("?")[0] for v in data.values() if isinstance(v, str))
    names = list(filter(is_photo, links))
    if len(names) != 1:
        raise ValueError(f"a task has {len(names)} photos, not one, under {', '.join(data)}")
    # An upload gets a random prefix, and underscores for its spaces.
    plain = re.sub(r"^.*/[0-9a-f]{8}-(?=[^/]*$)", "", names[0])
    found = (tree.find_photo(name, source) for name in (names[0], plain, plain.replace("_", " ")))
    return next(filter(None, found), None) or tree.photo(plain, source)


def _box(value: dict[str, Any], size: Size) -> Box:
    def in_pixels(box: Box) -> Box:
        return scaled(box, size[1] / 100, size[0] / 100)

    if "points" in value:
        return in_pixels(around(value["points"]))
    if "radiusX" in value:
        box = centred(value["x"], value["y"], *(2 * number(value[f"radius{a}"]) for a in "XY"))
        return turned(in_pixels(box), value.get("rotation"), oval=True)
    box = in_pixels(sized(*(value[key] for key in ("x", "y", "width", "height"))))
    return turned(box, value.get("rotation"), pivot=box[:2])


def _things(results: list[dict[str, Any]], size: Size, collector: Collector) -> list[Thing]:
    """Results that share an id are one region: its shape, its labels and its attributes."""
    regions: dict[object, dict[str, Any]] = {}
    for place, result in enumerate(results):
        if result.get("type") in ("relation", "textarea", "rating", "number"):
            collector.dropped[f"results of the type {result['type']}"] += 1
        elif result.get("type", "").removesuffix("labels") not in (*_KINDS, "choices"):
            raise ValueError(f"the result type {result['type']!r} is not known")
        elif result.get("image_rotation"):
            raise ValueError(
                "a photo was turned in the tool (image_rotation); turn the file itself"
            )
        else:
            regions.setdefault(result.get("id") or place, {}).update(result["value"])
    things = []
    for value in regions.values():
        keys = [key for key in value if key.endswith("labels")]
        if unknown := [key for key in keys if key.removesuffix("labels") not in _KINDS]:
            raise ValueError(f"the result type {unknown[0]!r} is not known")
        if "x" in value and not {"height", "radiusX"} & set(value):
            collector.drop_boxless("keypoint")
            continue
        names = [name for key in keys for name in value[key]] or value.get("choices")
        if not names:
            raise ValueError("a region has no label")
        box = _box(value, size) if {"x", "points"} & set(value) else None
        things += [Thing(class_name(name), box) for name in names]
    return things


def _answers(task: dict[str, Any]) -> list[list[dict[str, Any]]]:
    """Each person's results for a task, the one to trust last."""
    if "data" in task:
        given = [a for a in task.get("annotations", []) if not a.get("was_cancelled")]
        given.sort(key=lambda a: (bool(a.get("ground_truth")), a.get("updated_at") or ""))
        return [answer["result"] for answer in given]
    # JSON-MIN has each control's values beside the task's data.
    lists = (value for value in task.values() if isinstance(value, list))
    values = [value for own in lists for value in own if isinstance(value, dict)]
    if choice := task.get("choice"):
        values.append(choice if isinstance(choice, dict) else {"choices": [choice]})
    answered = values or task.get("annotation_id")
    return [[{"value": value} for value in values]] if answered else []


def read(tree: Tree, sources: list[str], collector: Collector) -> None:
    for part, source in tree.one_for_each_part(sources).items():
        with parsing(source, "Label Studio JSON"):
            answers: dict[str, list[list[dict[str, Any]]]] = {}
            for task in json.loads(read_bytes(source)):
                photo = _photo(tree, task.get("data", task), source)
                answers.setdefault(photo, []).extend(_answers(task))
            for photo, given in answers.items():
                if not given:
                    collector.dropped["tasks that nobody has labelled"] += 1
                    continue
                if given[1:]:
                    collector.dropped["earlier annotations of a photo"] += len(given) - 1
                collector.add(part, photo, _things(given[-1], read_header(photo)[0], collector))
