"""The photos that a detector has been shown, and how further ones join them."""

from collections.abc import Sequence

from ..data.readers.collector import class_name
from ..data.supports import Given
from ..errors import InputError, listing
from ..modeling.photo import Examples, Support, marks_of
from ..modeling.structures import REJECTED


def with_photos(
    classes: Sequence[str], examples: Examples, added: Sequence[tuple[Given, Support]]
) -> tuple[list[str], Examples]:
    """Earlier classes keep their numbers, and new ones are sorted if they come from boxes.

    A photo is held once. Boxes on it replace its earlier ones, and if it is `checked` it leaves
    the classes that have no box there.
    """
    new = [class_name(name) for given, _ in added for name in given.classes]
    boxed = any(given.boxes or len(given.classes) > 1 for given, _ in added)
    names = list(dict.fromkeys([*classes, *(sorted(new) if boxed else new)]))
    photos = {photo.digest: photo for group in examples.groups for photo in group}
    groups = [dict.fromkeys(photo.digest for photo in group) for group in examples.groups]
    groups[len(classes) : len(classes)] = [{} for _ in names[len(classes) :]]
    *shown, unwanted, unlabelled = groups
    for given, photo in added:
        photo = photos.setdefault(photo.digest, photo)
        if given.boxes or given.checked:
            boxes = [(names.index(class_name(n)) if n else REJECTED, box) for n, box in given.boxes]
            photos[photo.digest] = photo.marked(marks_of(boxes, given.checked))
        for group in groups if given.checked else [unwanted, unlabelled]:
            group.pop(photo.digest, None)
        for name in given.classes:
            shown[names.index(class_name(name))][photo.digest] = None
        if not any(photo.digest in group for group in shown):
            (unlabelled if given.boxes and not given.checked else unwanted)[photo.digest] = None
    if empty := [name for name, group in zip(names, shown) if not group]:
        raise InputError(
            f"That would leave no photo of {listing(empty)}. Box it in one, or add one."
        )
    return names, Examples.of([[photos[digest] for digest in group] for group in groups])
