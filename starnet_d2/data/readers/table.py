"""A CSV file of photo names and labels, with or without boxes."""

import csv
import io
import re

from ..photos import is_photo
from .collector import Collector, Thing, checked_box, class_name
from .tree import Tree, parsing, part_named, read_text

_HEADERS = {
    "photo": r"(image|img|photo|picture|file)(file)?(name|path|id)?|path",
    "label": r"(label|class|category|tag)(s|es|name)?|species",
    "part": r"split|part|set|subset",
    **{corner: corner for corner in ("xmin", "ymin", "xmax", "ymax")},
}
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ROWS_BEFORE_DATA = 50

Row = tuple[int, list[str]]


def find(tree: Tree) -> list[str]:
    return tree.ending(".csv", ".tsv")


def _rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, row) for line, row in rows if any(row)]


def _columns(header: list[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for column, cell in enumerate(header):
        word = re.sub("[^a-z]", "", cell.lower())
        for role, pattern in _HEADERS.items():
            if re.fullmatch(pattern, word) and columns.setdefault(role, column) != column:
                raise ValueError(f"both {header[columns[role]]!r} and {cell!r} could be the {role}")
    return columns


def _layout(text: str) -> tuple[dict[str, int], list[str], list[Row]]:
    """The columns' roles, the header, and the rows below it, under the delimiter that fits."""
    for delimiter in ";\t|,":
        top = _rows(text[:65536], delimiter)[:_ROWS_BEFORE_DATA]
        for start, (_, row) in enumerate(top):
            filled = [column for column, cell in enumerate(row) if cell]
            if len(filled) < 2:
                continue
            photos = [column for column in filled if is_photo(row[column])]
            columns = {} if photos else _columns(row)
            if "photo" in columns:
                if len(filled) == 2:
                    columns.setdefault("label", sum(filled) - columns["photo"])
                return columns, row, _rows(text, delimiter)[start + 1 :]
            if len(photos) == 1 and len(filled) == 2:
                columns = {"photo": photos[0], "label": sum(filled) - photos[0]}
                return columns, [], _rows(text, delimiter)[start:]
    raise ValueError("no row is a header like `filename,label`")


def _things(cells: dict[str, str], flags: dict[str, str]) -> list[Thing]:
    if "label" not in cells:
        if not set(flags.values()) <= {"0", "1"}:
            raise ValueError("no column is named `label`, and the others are not 0 or 1")
        return [Thing(class_name(name)) for name, flag in flags.items() if flag == "1"]
    box = None
    if any(cells.get(corner) for corner in _CORNERS):
        box = checked_box(*(float(cells[corner].replace(",", ".")) for corner in _CORNERS))
    return [Thing(class_name(cells["label"]), box)] if cells["label"] else []


def read(tree: Tree, sources: list[str], collector: Collector) -> None:
    for part, path in tree.one_for_each_part(sources).items():
        with parsing(path, "CSV labels"):
            columns, header, rows = _layout(read_text(path))
        others = [c for c, name in enumerate(header) if name and c not in columns.values()]
        for line, row in rows:
            if row == header:
                continue
            with parsing(f"{path}, line {line},", "CSV labels"):
                if header and any(row[len(header) :]):
                    raise ValueError("it has more cells than the header")
                row += [""] * (max(len(header), *columns.values()) + 1 - len(row))
                cells = {role: row[column] for role, column in columns.items()}
                things = _things(cells, {header[column]: row[column] for column in others})
                photo = tree.photo(cells["photo"], path)
                collector.add(part_named(cells.get("part", "")) or part, photo, things)
