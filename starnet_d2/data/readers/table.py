"""A CSV file of photo names and labels, with or without boxes."""

import csv
import io
import re
from collections.abc import Callable
from typing import NamedTuple

from ..listing import is_photo
from .collector import Collector, Thing, class_name
from .shapes import Box, centred, corners, in_fractions, sized
from .tree import Tree, known_part, parsing, read_text

_ROLES = {
    "photo": r"(image|img|photo|picture|file)(file)?(name|path|id)?|path",
    "label": r"(label|class|category|tag)(s|es|name)?|species",
    "part": r"split|part|set|subset",
    "difficult": r"difficult",
    "crowd": r"iscrowd|isgroupof",
}
#: The ways to give a box, the first that fits being taken: its function and its four columns.
_BOXES: list[tuple[Callable[..., Box], str]] = [
    (corners, "xmin ymin xmax ymax"),
    (corners, "minx miny maxx maxy"),
    (corners, "x0 y0 x1 y1"),
    (corners, "x1 y1 x2 y2"),
    (corners, "left top right bottom"),
    (corners, "xtl ytl xbr ybr"),
    *(
        (centred, f"{xy} {wh}")
        for xy in ("cx cy", "xc yc", "xcenter ycenter", "centerx centery")
        for wh in ("w h", "width height")
    ),
    *(
        (sized, f"{xy} {wh}")
        for xy in ("xmin ymin", "x1 y1", "left top", "x y")
        for wh in ("w h", "width height")
    ),
]
#: Columns that would move a box, and so must not be passed over.
_GEOMETRY = re.compile(
    r"b?box(es)?|[xy]\d*|[xy]m..|left|top|angle|rotation|theta|points|polygon|segmentation|coord.*|.*shapeattributes"
)
#: Columns that say nothing that the photo does not.
_IDLE = re.compile(r"(image|img)?(width|height)|depth|id|index")
_ROWS_BEFORE_DATA = 50

Row = tuple[int, list[str]]


class _Columns(NamedTuple):
    roles: dict[str, int]
    box: list[int]
    shape: Callable[..., Box]
    others: list[int]


def _word(cell: str) -> str:
    return re.sub(r"^(bounding|b|bnd)?box(?=\w)(?!es$)", "", re.sub("[^a-z0-9]", "", cell.lower()))


def find(tree: Tree) -> list[str]:
    def names_photos(file: str) -> bool:
        cells = re.split(r'\s*[,;\t|"\n]\s*', tree.start(file))
        return any(is_photo(cell) or re.fullmatch(_ROLES["photo"], _word(cell)) for cell in cells)

    return list(filter(names_photos, tree.ending(".csv", ".tsv")))


def _rows(text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader)
    return [(line, row) for line, row in rows if any(row)]


def _columns(header: list[str]) -> _Columns:
    words = list(map(_word, header))
    roles: dict[str, int] = {}
    for column, word in enumerate(words):
        for role, pattern in _ROLES.items():
            if re.fullmatch(pattern, word) and roles.setdefault(role, column) != column:
                raise ValueError(
                    f"both {header[roles[role]]!r} and {header[column]!r} could be the {role}"
                )
    fitting = (
        (shape, names.split()) for shape, names in _BOXES if set(names.split()) <= set(words)
    )
    shape, names = next(fitting, (corners, []))
    box = list(map(words.index, names))
    taken = {*roles.values(), *box}
    others = [
        c for c, w in enumerate(words) if header[c] and c not in taken and not _IDLE.fullmatch(w)
    ]
    return _Columns(roles, box, shape, others)


def _header_for(row: list[str]) -> str:
    """Our best guess at the header that a row lacks."""
    numeric = [bool(re.fullmatch(r"[-\d.,]+", cell)) for cell in row]
    sides = iter(("xmin", "ymin", "xmax", "ymax") if sum(numeric) >= 4 else ())
    words = (
        "filename" if is_photo(c) else next(sides, "label") if n else "label"
        for c, n in zip(row, numeric)
    )
    return ",".join(words)


def _layout(text: str) -> tuple[_Columns, list[str], list[Row]]:
    """The columns' roles, the header, and the rows below it, under the delimiter that fits."""
    wanted = "filename,label"
    for delimiter in ";\t|,":
        top = _rows(text[:65536], delimiter)[:_ROWS_BEFORE_DATA]
        for start, (_, row) in enumerate(top):
            filled = [column for column, cell in enumerate(row) if cell]
            photos = [column for column in filled if is_photo(row[column])]
            if len(photos) == 1 and len(filled) == 2:
                roles = {"photo": photos[0], "label": sum(filled) - photos[0]}
                return _Columns(roles, [], corners, []), [], _rows(text, delimiter)[start:]
            if photos and len(filled) > 2:
                wanted = _header_for(row).replace(",", delimiter)
                break
            if len(filled) > 1 and "photo" in (columns := _columns(row)).roles:
                return columns, row, _rows(text, delimiter)[start + 1 :]
    raise ValueError(f"it has no header. Add a first line that names the columns, like `{wanted}`")


def _settle(columns: _Columns, header: list[str], rows: list[Row]) -> _Columns:
    """Decide, by what they hold, what the columns without a known name are."""
    cells = {c: {row[c] for _, row in rows} - {""} for c in columns.others}
    others = [column for column in columns.others if cells[column]]
    for column in others:
        if _GEOMETRY.fullmatch(_word(header[column])) and cells[column] - {"0", "0.0"}:
            raise ValueError(
                f"the column {header[column]!r} is not understood. Give boxes as xmin, ymin, xmax "
                "and ymax"
            )
    if "label" in columns.roles:
        return columns._replace(others=others)
    if len(others) == 1:
        return columns._replace(roles=columns.roles | {"label": others[0]}, others=[])
    if columns.box or not others or any(cells[column] - {"0", "1"} for column in others):
        names = ", ".join(header[column] for column in others) or "no other column"
        raise ValueError(f"no column is named `label`. Give that name to one of: {names}")
    return columns._replace(others=others)


def _things(row: list[str], columns: _Columns, header: list[str]) -> list[Thing]:
    cells = {role: row[column] for role, column in columns.roles.items()}
    if "label" not in cells:
        return [Thing(class_name(header[c])) for c in columns.others if row[c] == "1"]
    numbers = [row[column] for column in columns.box]
    box = columns.shape(*numbers) if any(numbers) else None
    if box and _word(header[columns.box[0]]) == "x" and in_fractions(sized(0, 0, *numbers[2:])):
        raise ValueError(
            "in fractions, x and y may be a corner or a centre. Name them xmin, ymin or cx, cy"
        )
    if box and not cells["label"]:
        raise ValueError("its box has no label")
    if cells["label"].startswith(("[", "{")):
        raise ValueError(f"the label {cells['label'][:40]!r} is a list. Give each label a row")
    flags = (cells.get(role, "").lower() in ("1", "true") for role in ("difficult", "crowd"))
    return [Thing(class_name(cells["label"]), box, *flags)] if cells["label"] else []


def _refuse_lists(labels: set[str]) -> None:
    for label in sorted(labels):
        names = set(re.split(r"\s*[,;|]\s*", label))
        if len(names) > 1 and names <= labels:
            raise ValueError(f"the label {label!r} names several classes. Give each a row")


def read(tree: Tree, sources: list[str], collector: Collector) -> None:
    for part, path in tree.one_for_each_part(sources).items():
        with parsing(path, "CSV labels"):
            columns, header, rows = _layout(read_text(path))
            width = max(len(header), *columns.roles.values()) + 1
            rows = [(line, row + [""] * (width - len(row))) for line, row in rows if row != header]
            columns = _settle(columns, header, rows)
            if "label" in columns.roles:
                _refuse_lists({row[columns.roles["label"]] for _, row in rows})
                collector.dropped.update(
                    {f"cells of the column {header[c]!r}": len(rows) for c in columns.others}
                )
        for line, row in rows:
            with parsing(f"{path}, line {line},", "CSV labels"):
                if any(row[len(header) or max(columns.roles.values()) + 1 :]):
                    raise ValueError("it has more cells than the first row")
                own = known_part(row[columns.roles["part"]]) if "part" in columns.roles else None
                photo = tree.photo(row[columns.roles["photo"]], path)
                collector.add(own or part, photo, _things(row, columns, header))
