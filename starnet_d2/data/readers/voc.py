"""PASCAL VOC XML: in `Annotations/`, with or without `ImageSets`, or beside the photos."""

import math
import os
import re
from pathlib import Path
from xml.etree.ElementTree import Element

from ...errors import InputError
from ..photos import Size
from .collector import Collector, Thing, class_name
from .shapes import Box, around, centred, corners, in_fractions, number, turned
from .tree import Tree, known_part, parse_xml, parsing, read_lines

MAX_XML_BYTES = 16 * 1024**2
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_NO_SHAPES = ("part", "parts", "actions", "attributes")


def _number(element: Element, tag: str) -> float:
    text = element.findtext(tag)
    if text is None:
        raise KeyError(tag)
    return number(text)


def _box(shape: Element, owner: Element) -> Box:
    if shape.tag == "robndbox":  # roLabelImg
        box = centred(*(_number(shape, tag) for tag in ("cx", "cy", "w", "h")))
        return turned(box, math.degrees(_number(shape, "angle")))
    if shape.tag == "polygon":  # LabelMe has <pt> elements, and Roboflow <x1>, <y1>, ...
        xs, ys = ([e.text for e in shape.iter() if e.tag.rstrip("0123456789") == a] for a in "xy")
        return around(zip(xs, ys, strict=True))
    if shape.tag != "bndbox":
        raise ValueError(f"the shape <{shape.tag}> is not known")
    x0, y0, x1, y1 = box = corners(*(_number(shape, tag) for tag in _CORNERS))
    if x0 < x1 and y0 < y1 and not in_fractions(box):
        box = x0 - 1, y0 - 1, x1, y1  # VOC counts pixels from 1, and includes both ends.
    return turned(box, owner.findtext("attributes/attribute[name='rotation']/value"))  # CVAT


def _things(element: Element) -> list[Thing]:
    shapes = [part for part in element if len(part) and part.tag not in _NO_SHAPES]
    shapes = [shape for shape in shapes if shape.tag == "bndbox"] or shapes
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    boxes: list[Box | None] = [_box(shape, element) for shape in shapes]
    name = class_name(element.findtext("name", ""))
    return [Thing(name, box, difficult) for box in boxes or [None]]


def read_xml(path: str) -> tuple[str, Size | None, list[Thing]]:
    """The photo's name and size as the file states them, and its objects."""
    with parsing(path, "VOC XML"):
        root = parse_xml(path, "annotation", MAX_XML_BYTES)
        height, width = (root.findtext(f"size/{side}", "").strip() for side in ("height", "width"))
        size = (int(height), int(width)) if height.isdecimal() and width.isdecimal() else None
        objects = [*root.findall("object"), *root.findall("objects/object")]
        return root.findtext("filename", ""), size, [t for one in objects for t in _things(one)]


def find(tree: Tree) -> list[str]:
    def is_voc(file: str) -> bool:
        """A file that is named as a photo is taken even if damaged, so that it is reported."""
        start = tree.start(file)
        return "<annotations>" not in start and (
            "<annotation" in start or Path(file).stem.lower() in tree.stems
        )

    return list(filter(is_voc, tree.ending(".xml")))


def _add(tree: Tree, collector: Collector, part: str, xml: str) -> None:
    stated_name, size, things = read_xml(xml)
    collector.add(part, tree.twin(xml, stated_name or Path(xml).stem), things, size)


def read_image_set(tree: Tree, collector: Collector, part: str, image_set: str) -> set[str]:
    """Add the photos that a file of `ImageSets/Main` lists. Returns their XML files."""
    folder = Path(image_set).parents[2] / "Annotations"
    below = (file for file in tree.ending(".xml") if file.startswith(f"{folder}{os.sep}"))
    xmls, read = {}, set()
    for file in below:
        xmls[Path(file).stem] = xmls[Path(file).relative_to(folder).as_posix()[:-4]] = file
    for name in dict.fromkeys(read_lines(image_set)):
        path = name.replace("\\", "/").strip('"')
        xml = xmls.get(path) or xmls.get(Path(path).name) or xmls.get(Path(path).stem)
        if xml is None:
            raise InputError(
                f"{image_set} lists {name!r}, but {folder} has no XML file of that name. "
                "Add the file, or remove the line."
            )
        _add(tree, collector, part, xml)
        read.add(xml)
    return read


def read(tree: Tree, sources: list[str], collector: Collector) -> None:
    lists: dict[str, list[str]] = {"train": [], "val": [], "trainval": [], "test": [], "all": []}
    for file in tree.ending(".txt"):
        in_main = Path(file.lower()).parts[-3:-1] == ("imagesets", "main")
        # Each class has lists too, with a 1, 0 or -1 after every name.
        if in_main and not re.match(r".*\s-?[01]\s*($|\n)|$", tree.start(file)):
            name = Path(file).stem.lower()
            with parsing(file, "as a list of photos"):
                lists[name if name == "trainval" else known_part(name) or "all"].append(file)
    if lists["trainval"] and (lists["test"] or not lists["val"]):
        lists["train"], lists["val"] = lists["trainval"], []
    parts = [(part, file) for part in ("train", "val", "test", "all") for file in lists[part]]
    listed = {xml for part, file in parts for xml in read_image_set(tree, collector, part, file)}
    if not parts:
        for xml in sources:
            _add(tree, collector, tree.part_of(xml), xml)
        return
    collector.metric = "voc2007" if "2007" in tree.root.name else "voc2012"
    if unlisted := len(set(sources) - listed):
        collector.dropped["XML files that no list of ImageSets/Main names"] = unlisted
