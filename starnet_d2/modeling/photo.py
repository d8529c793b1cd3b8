"""A photo as the model holds it, and the examples that a user gives."""

import hashlib
import io
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from ..data.photos import Size
from .structures import Box, Features, Objects, View

#: The long side of the copy that is kept of a support.
KEPT_SIDE = 1344


class Photo:
    """It owns what has been encoded of it, which several sets of supports may need."""

    def __init__(self, size: Size, decode: Callable[[int], Image.Image], name: str = "") -> None:
        """`size` is as displayed. `decode` gives a copy with a long side of at least so many
        pixels, if there are as many.
        """
        self.size, self.decode, self.name = size, decode, name
        #: The model's input at each shape that has been prepared ahead.
        self.resized: dict[Size, Tensor] = {}
        #: The backbone's output, by the shape that the photo was scaled to and the window on it.
        self.features: dict[tuple[Size, Box], Features] = {}
        #: The same with the candidates of a decoder.
        self.views: dict[tuple[Size, Box, Hashable], View] = {}

    def forget_layers(self) -> None:
        """Free most of the memory. Another decoder would have to encode the photo again."""
        self.resized.clear()
        self.features.clear()
        for key, view in self.views.items():
            self.views[key] = view._replace(features=view.features._replace(layers=None))


class Marks(NamedTuple):
    """What the user drew on a photo."""

    objects: Objects = Objects.join()
    #: Whether they vouch that every object of the classes has its box.
    checked: bool = False


def marks_of(boxes: Sequence[tuple[int, Sequence[float]]], checked: bool = False) -> Marks:
    parts = (Objects.of(torch.tensor([box], dtype=torch.float32), label) for label, box in boxes)
    return Marks(Objects.join(parts), checked)


class Support(Photo):
    """A photo that is kept as a JPEG, so that a detector can be fitted again without the file."""

    def __init__(self, size: Size, jpeg: bytes, name: str = "", marks: Marks = Marks()) -> None:  # noqa: B008
        super().__init__(size, lambda _: Image.open(io.BytesIO(jpeg), formats=["JPEG"]), name)
        self.jpeg, self.marks = jpeg, marks
        self.digest = hashlib.sha256(jpeg).hexdigest()

    @classmethod
    def of(cls, photo: Photo) -> "Support":
        """Its name has no folder, as a detector may be passed on."""
        image, jpeg = photo.decode(KEPT_SIDE).copy(), io.BytesIO()
        image.thumbnail((KEPT_SIDE, KEPT_SIDE))
        image.save(jpeg, "JPEG", quality=92, comment=b"")
        return cls(photo.size, jpeg.getvalue(), Path(photo.name).name)

    def marked(self, marks: Marks) -> "Support":
        return Support(self.size, self.jpeg, self.name, marks)

    @property
    def is_marked(self) -> bool:
        return len(self.marks.objects.boxes) > 0

    def drawn(self, label: int) -> Tensor:
        """(B, 4): the user's boxes around a class."""
        return self.marks.objects.boxes[self.marks.objects.labels == label]


def distinct(photos: Iterable[Support]) -> list[Support]:
    """Each once, in an order of their own, so that that of classes and files changes nothing."""
    return [photo for _, photo in sorted({photo.digest: photo for photo in photos}.items())]


class Examples(NamedTuple):
    """All that the user showed."""

    classes: Sequence[Sequence[Support]]
    unwanted: Sequence[Support] = ()
    unlabelled: Sequence[Support] = ()
    #: Of the classes, where they are known.
    names: Sequence[str] = ()

    @property
    def groups(self) -> list[Sequence[Support]]:
        return [*self.classes, self.unwanted, self.unlabelled]

    @classmethod
    def of(cls, groups: Sequence[Sequence[Support]]) -> "Examples":
        return cls(groups[:-2], groups[-2], groups[-1])

    @property
    def supports(self) -> list[Support]:
        return distinct(photo for own in self.classes for photo in own)
