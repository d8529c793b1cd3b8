"""CVAT's own XML, as "CVAT for images" exports it."""

from xml.etree.ElementTree import Element

from .collector import Collector, Thing, class_name
from .shapes import Box, around, centred, corners, number, sized, turned
from .tree import Tree, known_part, parse_xml, parsing

_MAX_BYTES = 256 * 1024**2


def find(tree: Tree) -> list[str]:
    return [file for file in tree.ending(".xml") if "<annotations>" in tree.start(file)]


def _box(shape: Element) -> Box | None:
    values = shape.attrib
    match shape.tag:
        case "tag":
            return None
        case "box":
            box = corners(*(values[key] for key in ("xtl", "ytl", "xbr", "ybr")))
            return turned(box, values.get("rotation"))
        case "ellipse":
            box = centred(
                values["cx"], values["cy"], *(2 * number(values[r]) for r in ("rx", "ry"))
            )
            return turned(box, values.get("rotation"), oval=True)
        case "polygon" | "polyline":
            return around(point.split(",") for point in values["points"].split(";"))
        case "mask":
            return sized(*(values[key] for key in ("left", "top", "width", "height")))
    raise ValueError(f"the shape <{shape.tag}> is not known")


def read(tree: Tree, sources: list[str], collector: Collector) -> None:
    for part, source in tree.one_for_each_part(sources).items():
        with parsing(source, "CVAT XML"):
            root = parse_xml(source, "annotations", _MAX_BYTES)
            if root.find("track") is not None:
                raise ValueError('it holds a <track>, which only "CVAT for images" splits by frame')
            for image in root.findall("image"):
                things = []
                for shape in image:
                    if shape.tag in ("points", "skeleton"):
                        collector.drop_boxless(shape.tag)
                    else:
                        things.append(Thing(class_name(shape.attrib["label"]), _box(shape)))
                size = int(image.get("height", 0)), int(image.get("width", 0))
                subset = image.get("subset", "")
                photo = tree.photo(f"{subset}/{image.attrib['name']}".lstrip("/"), source)
                collector.add(known_part(subset) or part, photo, things, size)
