"""PASCAL VOC XML: in `Annotations/`, with or without `ImageSets`, or beside the photos."""

import os
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import ElementTree, EntitiesForbidden

from ...errors import InputError
from ..photos import Size
from .collector import Collector, Thing, checked_box, class_name
from .tree import Tree, parsing, read_bytes, read_lines

MAX_XML_BYTES = 16 * 1024**2
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def _number(element: Element, tag: str) -> float:
    text = element.findtext(tag)
    if text is None:
        raise KeyError(tag)
    return float(text.replace(",", "."))


def _thing(element: Element) -> Thing:
    box = None
    corners = element.find("bndbox")
    if corners is not None and len(corners):
        x0, y0, x1, y1 = checked_box(*(_number(corners, tag) for tag in _CORNERS))
        # VOC counts pixels from 1, and includes both ends.
        box = (x0 - 1, y0 - 1, x1, y1) if x0 < x1 and y0 < y1 else (x0, y0, x1, y1)
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return Thing(class_name(element.findtext("name", "")), box, difficult)


def read_xml(path: str) -> tuple[str, Size | None, list[Thing]]:
    """The photo's name and size as the file states them, and its objects."""
    with parsing(path, "VOC XML"):
        try:
            root = ElementTree.fromstring(read_bytes(path, MAX_XML_BYTES).lstrip())
        except EntitiesForbidden:
            raise ValueError("it declares XML entities, which are never expanded") from None
        if root.tag != "annotation":
            raise ValueError(f"its root is <{root.tag}>, not <annotation>")
        height, width = (root.findtext(f"size/{side}", "").strip() for side in ("height", "width"))
        size = (int(height), int(width)) if height.isdecimal() and width.isdecimal() else None
        return root.findtext("filename", ""), size, [_thing(o) for o in root.findall("object")]


def find(tree: Tree) -> list[str]:
    return tree.ending(".xml")


def _add(tree: Tree, collector: Collector, part: str, xml: str) -> None:
    # Renaming a pair of files leaves the old name inside the XML, so its own name comes first.
    stated_name, size, things = read_xml(xml)
    stem = Path(xml).stem
    photo = tree.find_photo(stem, xml) or tree.photo(stated_name or stem, xml)
    collector.add(part, photo, things, size)


def read_image_set(tree: Tree, collector: Collector, part: str, image_set: str) -> None:
    """Add the photos that a file of `ImageSets/Main` lists."""
    folder = Path(image_set).parents[2] / "Annotations"
    xmls = {Path(file).stem: file for file in find(tree) if file.startswith(f"{folder}{os.sep}")}
    for name in dict.fromkeys(read_lines(image_set)):
        xml = xmls.get(name) or xmls.get(Path(name.replace("\\", "/")).stem)
        if xml is None:
            raise InputError(
                f"{image_set} lists {name!r}, but {folder} has no XML file of that name. "
                "Add the file, or remove the line."
            )
        _add(tree, collector, part, xml)


def read(tree: Tree, sources: list[str], collector: Collector) -> None:
    lists = {
        name: tree.ending(os.path.join("imagesets", "main", f"{name}.txt"))
        for name in ("train", "val", "trainval", "test")
    }
    if lists["trainval"] and (lists["test"] or not lists["val"]):
        lists["train"], lists["val"] = lists["trainval"], []
    parts = [(part, file) for part in ("train", "val", "test") for file in lists[part]]
    for part, image_set in parts:
        read_image_set(tree, collector, part, image_set)
    if parts:
        collector.metric = "voc2007" if "2007" in tree.root.name else "voc2012"
        return
    for xml in sources:
        _add(tree, collector, tree.part_of(xml), xml)
