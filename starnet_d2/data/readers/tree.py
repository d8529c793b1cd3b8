"""A dataset's files, listed once, and the photo that a label file means by a name."""

import difflib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import ElementTree, EntitiesForbidden

from ...errors import InputError, listing
from ..listing import is_photo, photos_among, walk

MAX_LABEL_BYTES = 2 * 1024**3

_PARTS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def part_named(name: str) -> str | None:
    """ "train", "val" or "test" for a name like `valid` or `instances_train2017.json`."""
    return next((_PARTS[w] for w in re.findall("[a-z]+", name.lower()) if w in _PARTS), None)


def is_part_name(name: str) -> bool:
    """Whether a name is a part's and nothing more, like `Valid`, `train2017` or `obj_test_data`."""
    return re.sub(r"^obj_|_data$|[-_]?set$|\d+$", "", name.lower()) in _PARTS


def known_part(name: str) -> str | None:
    """The part that a label file names. None where it names no part, as CVAT's `default` does."""
    if not part_named(name) and name.lower() not in ("", "default", "all"):
        raise ValueError(f"the part {name!r} is not known. Call it train, val or test")
    return part_named(name)


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/")).lower()


def _shared_steps(first: list[str], second: list[str]) -> int:
    return len(os.path.commonprefix([first, second]))


class Tree:
    def __init__(self, root: Path, files: list[str] | None = None) -> None:
        self.root = root
        self.files = list(walk(root)) if files is None else files

    @cached_property
    def photos(self) -> list[str]:
        return photos_among(self.files, self.root)

    def ending(self, *endings: str) -> list[str]:
        return [file for file in self.files if file.lower().endswith(endings)]

    @staticmethod
    def start(file: str) -> str:
        """Enough of a file to tell its layout by."""
        with open(file, "rb") as content:
            start = content.read(1 << 16).replace(b"\0", b"")
        return start.decode("ascii", "ignore").lstrip()

    def steps(self, file: str) -> tuple[str, ...]:
        """The folders from the root down to a file, and then its name."""
        return Path(file).relative_to(self.root).parts

    def part_of(self, file: str) -> str:
        """The part that a file's folders name, or else "all"."""
        folders = self.steps(file)[:-1]
        return next((part_named(f) or "all" for f in folders if is_part_name(f)), "all")

    def one_for_each_part(self, sources: list[str]) -> dict[str, str]:
        """Label files by the part that their folder or name gives."""
        parts: dict[str, str] = {}
        for source in sources:
            part = self.part_of(source)
            if part == "all":
                part = part_named(os.path.basename(source)) or "all"
            if parts.setdefault(part, source) != source:
                raise InputError(
                    f"{parts[part]} and {source} both hold labels for the same part of "
                    f"{self.root}. Give the path of the one to use."
                )
        return parts

    @cached_property
    def stems(self) -> dict[str, list[str]]:
        photos = defaultdict(list)
        for photo in self.photos:
            photos[_key(photo.rpartition(os.sep)[2].rpartition(".")[0])].append(photo)
        return photos

    def find_photo(self, name: str, source: str) -> str | None:
        """The photo that the label file `source` calls `name`.

        Case, slashes, the extension and folders of another machine may differ. Among photos of
        one name, the best matches more of the path, or else lies nearer to the label file.
        """
        steps = _key(name.strip()).split("/")
        stem = steps[-1].rpartition(".")[0] if is_photo(steps[-1]) else steps[-1]
        found = self.stems.get(stem, [])
        if len(found) < 2:
            return found[0] if found else None
        part = part_named(os.path.basename(source)) or self.part_of(source)

        def fit(photo: str) -> tuple[int, ...]:
            own = _key(photo).split("/")
            return (
                _shared_steps(own[-2::-1], steps[-2::-1]),
                _shared_steps(own[:-1], _key(source).split("/")[:-1]),
                self.part_of(photo) == part,
                _shared_steps(own[-2::-1], _key(source).split("/")[-2::-1]),
                own[-1] == steps[-1],
                not any(step.startswith("segmentation") for step in own[-2:-1]),
                photo.endswith(name),
            )

        ranked = sorted(((fit(photo), photo) for photo in found), reverse=True)
        if ranked[0][0] == ranked[1][0]:
            raise InputError(
                f"{source} names the photo {name!r}, which could be any of {listing(found)}. "
                "Give its folder in the label file, or rename the photos."
            )
        return ranked[0][1]

    def photo(self, name: str, source: str) -> str:
        found = self.find_photo(name, source)
        if found is None:
            near = difflib.get_close_matches(Path(_key(name)).stem, self.stems, 1)
            hint = f"The nearest name is {Path(self.stems[near[0]][0]).name}. " if near else ""
            raise InputError(
                f"{source} names the photo {name!r}, which is nowhere below {self.root}. "
                f"{hint}Add or rename the photo, or remove its labels."
            )
        return found

    def twin(self, source: str, stated: str) -> str:
        """The photo of a label file that is for one photo alone.

        Renaming a pair of files leaves the old name inside, so the file's own name comes first.
        """
        return self.find_photo(Path(source).stem, source) or self.photo(stated, source)


def read_bytes(path: str, most: int = MAX_LABEL_BYTES) -> bytes:
    if os.path.getsize(path) > most:
        raise InputError(f"{path} is over the limit of {most >> 20} MB for its kind. Split it.")
    return Path(path).read_bytes()


def read_text(path: str, most: int = MAX_LABEL_BYTES) -> str:
    try:
        return read_bytes(path, most).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_lines(path: str) -> list[str]:
    return [line for raw in read_text(path).splitlines() if (line := raw.strip())]


def parse_xml(path: str, tag: str, most: int) -> Element:
    try:
        root = ElementTree.fromstring(read_bytes(path, most).lstrip())
    except EntitiesForbidden:
        raise ValueError("it declares XML entities, which are never expanded") from None
    if root.tag != tag:
        raise ValueError(f"its root is <{root.tag}>, not <{tag}>")
    return root


@contextmanager
def parsing(path: str, kind: str) -> Iterator[None]:
    """Report any surprise in a label file's content as a fault of that file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Any parser, on any content: the list of types has no end.
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:300]
        raise InputError(
            f"{path} is not valid {kind}: {cause}. Correct it, or export it again."
        ) from None
