"""From the user's examples to the value that photos are matched against."""

from collections.abc import Callable, Container, Iterator, Sequence
from itertools import accumulate, chain, zip_longest
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from PIL import ImageOps
from torch import Tensor
from torchvision.ops import box_area, box_iou

from ..data.photos import Size
from ..presets import MIN_SCORE
from .decoders import Decoder
from .locator import Located
from .masks import SAME_OBJECT
from .mosaic import mosaic
from .photo import Examples, Photo, Support, distinct
from .scale import Extent, Scale, long_side, passes
from .structures import REJECTED, Found, Heatmaps, Objects, Shown, View

if TYPE_CHECKING:
    from .meta_arch import StarNet

#: Past this many supports, time and memory go first: each is encoded once, at the usual size.
_MANY_SUPPORTS = 500
#: The supports that have boxes get this many enlarged passes in all.
_MOST_ENLARGED = 200
#: A find in an unlabelled photo joins its class from this score.
_CONFIDENT = 0.6
_MOST_REHEARSED = 50
#: Many photos can agree on their backdrop. So what is remembered of a class is passed over if it is
#: this many times as wide as the supports' objects.
_BACKDROP = 2


class Fitted(NamedTuple):
    """Supports, learned once. Every photo is matched against such a value."""

    examples: Examples
    located: list[list[Located]]  # For each of the examples' classes and photos.
    scale: Scale
    decoder: Decoder
    value: Any  # The scorer's.
    #: (C,): the decoder's score that is reported as 0.5
    midpoints: Tensor

    def found(
        self, size: Size, heatmaps: Sequence[Heatmaps], views: Sequence[View], floor: float
    ) -> Found:
        whole, *close = heatmaps
        if close:
            sought = self.scale.sought_closely(torch.tensor(size).double()).to(whole.maps)
            close = [one._replace(maps=one.maps * sought) for one in close]
        return self.decoder([whole, *close], views, self.midpoints, floor)


def _extent(photos: Sequence[Support], finds: Sequence[Located]) -> Extent:
    sure = (find.objects.where(find.objects.weights > 0).boxes for find in finds)
    return Extent.of(zip(sure, (photo.size for photo in photos)))


class Fitting:
    """One fit. It settles the scale and the decoder, then the objects, then the scorer's value."""

    def __init__(self, model: "StarNet", examples: Examples) -> None:
        self.model, self.examples, self.supports = model, examples, examples.supports
        self.decoder, self.scale = model.decoder, model.scale()
        self.known = model.memory.known(examples.names)
        self.few = len(self.supports) <= _MANY_SUPPORTS
        self.marked = [photo for photo in self.supports if len(photo.marks.objects.boxes)]
        self.distant: set[Photo] = set()

    def _side(self, photo: Photo) -> int:
        closely = self.few and photo not in self.distant
        return long_side(self.scale if closely else self.model.scale(), photo.size)

    def _past_the_budget(self) -> set[Photo]:
        """Classes take turns: one that is never seen enlarged is mistaken for the others there."""

        def smallest(photo: Support) -> float:
            return float(box_area(photo.marks.objects.boxes).min())

        marked = {photo.digest: photo for photo in self.marked}
        queues = (
            sorted((marked[p.digest] for p in own if p.digest in marked), key=smallest)
            for own in self.examples.classes
        )
        turns = (sorted(filter(None, turn), key=smallest) for turn in zip_longest(*queues))
        photos = list(dict.fromkeys(chain.from_iterable(turns)))
        costs = (len(passes(self.model.mapper, p.size, self._side(p))) - 1 for p in photos)
        return {photo for photo, spent in zip(photos, accumulate(costs)) if spent > _MOST_ENLARGED}

    def _look(self, photo: Photo, side: int = 0) -> list[View]:
        """A photo's views, of which it keeps no more than fitting needs."""
        wanted = [photo], [side or self._side(photo)], self.decoder
        self.model.views(*wanted)
        photo.forget_layers()
        return self.model.views(*wanted)[0]

    def _lessons(self, located: list[list[Located]]) -> Iterator[Shown]:
        """The photos that have the user's boxes; some others with their located objects, so that
        the head does not forget those; and the first kind again, mirrored and at another size.
        """
        objects = self._objects(located)
        others = [photo for photo in self.supports if not len(photo.marks.objects.boxes)]
        for photo in [*self.marked, *others[:_MOST_REHEARSED]]:
            whole = Photo(photo.size, photo.decode)
            whole.features.update(photo.features)
            [views] = self.model.views([whole], [self._side(photo)], self.decoder)
            yield Shown(views, objects[photo.digest], photo.marks.checked)
            photo.features.update(whole.features)  # The tuned decoder will ask for them.
        for photo in self.marked:
            mirrored = Photo(photo.size, lambda side, p=photo: ImageOps.mirror(p.decode(side)))  # type: ignore[misc]
            [views] = self.model.views([mirrored], [self._side(photo) * 3 // 4], self.decoder)
            drawn, checked = photo.marks
            boxes = (drawn.boxes[:, [2, 1, 0, 3]] - torch.tensor([1, 0, 1, 0])).abs()
            yield Shown(views, drawn._replace(boxes=boxes), checked)

    def _extents(self, located: list[list[Located]]) -> Iterator[Extent]:
        """Each class's: as remembered, or else by its objects."""
        for label, (photos, finds) in enumerate(zip(self.examples.classes, located)):
            if label in self.known and not any(len(photo.drawn(label)) for photo in photos):
                yield self.model.memory.extent(self.known[label])
            else:
                yield _extent(photos, finds)

    def _trusted(self, located: list[list[Located]]) -> dict[int, int]:
        own = list(map(_extent, self.examples.classes, located))
        return {
            label: row
            for label, row in self.known.items()
            if self.model.memory.extent(row).share < _BACKDROP * own[label].share
        }

    def _locate(self, advance: Callable[[], object]) -> list[list[Located]]:
        def locate() -> list[list[Located]]:
            return self.model.locator(self.examples, self._look, self.model.scorer.embed)

        for photo in self.supports:
            if not len(photo.marks.objects.boxes):
                self._look(photo)
            advance()
        located, before = locate(), list(map(self._side, self.supports))
        self.known = self._trusted(located)
        # Now that all objects are known, small ones get a closer look.
        self.scale = self.model.scale(self._extents(located))
        self.distant = self._past_the_budget()
        if before != list(map(self._side, self.supports)):
            located = locate()
            self.scale = self.scale.corrected(self._extents(located))
        if any((photo.marks.objects.labels != REJECTED).any() for photo in self.supports):
            self.decoder = self.decoder.tuned(self._lessons(located))
        return located

    def _found(self, photo: Photo, fitted: Fitted, floor: float) -> Found:
        views = self._look(photo)
        return fitted.found(photo.size, self.model.heatmaps(views, fitted.value), views, floor)

    def _detected(self, fitted: Fitted, labels: Container[int]) -> list[list[Located]]:
        """These classes' objects anew: in each photo the best find, and other confident ones."""

        def anew(photo: Support, label: int, before: Located) -> Located:
            if label not in labels or len(photo.drawn(label)):
                return before
            found = self._found(photo, fitted, 0)
            boxes, scores = (part[found.classes == label] for part in found[:2])
            if not len(scores):
                return before
            objects = Objects.of(boxes, label, scores * (scores >= scores[0].clamp(max=MIN_SCORE)))
            return Located(objects.where(scores >= scores[0].clamp(max=1 - _CONFIDENT)))

        return [
            [anew(photo, label, find) for photo, find in zip(*own)]
            for label, own in enumerate(zip(self.examples.classes, fitted.located))
        ]

    def _objects(self, located: list[list[Located]]) -> dict[str, Objects]:
        """Each support's: all that the user drew, of whichever class, and what was located."""
        parts = {photo.digest: [photo.marks.objects] for photo in self.supports}
        for label, (photos, finds) in enumerate(zip(self.examples.classes, located)):
            for photo, find in zip(photos, finds):
                if not len(photo.drawn(label)):
                    parts[photo.digest].append(find.objects)
        return {digest: Objects.join(own) for digest, own in parts.items()}

    def _shown(self, located: list[list[Located]]) -> list[Shown]:
        objects = self._objects(located)
        shown = [Shown(self._look(p), objects[p.digest], p.marks.checked) for p in self.supports]
        unwanted = distinct(self.examples.unwanted)
        return shown + [Shown(self._look(photo), Objects.join(), True) for photo in unwanted]

    @staticmethod
    def _rejected(photo: Support) -> Objects:
        return Objects.of(photo.drawn(REJECTED), REJECTED)

    def _mosaics(self, shown: list[Shown]) -> Iterator[Shown]:
        side = round(self.model.mosaic * self.model.mapper.long_side)
        for label in range(len(self.examples.classes)) if side and self.few else ():
            own = [
                (
                    photo,
                    objects.where((objects.labels != label).argsort(stable=True)),
                    self._side(photo),
                )
                for photo, (_, objects, _) in zip(self.supports, shown)
                if label in objects.labels
            ]
            photo, objects = mosaic(own, side)
            yield Shown(self._look(photo, side), objects)

    def _guessed(self, fitted: Fitted) -> Iterator[Shown]:
        """Unlabelled photos with their confident finds. The doubtful ones teach nothing."""
        photos = distinct(self.examples.unlabelled)
        for photo in photos:
            found = self._found(photo, fitted, 1 - _CONFIDENT)
            weights = (found.scores > _CONFIDENT) * min(1, len(self.supports) / len(photos))
            objects = Objects(found.boxes, found.classes, weights)
            if len(rejected := self._rejected(photo).boxes):
                objects = objects.where(box_iou(found.boxes, rejected).amax(1) < SAME_OBJECT)
            if len((objects := Objects.join([objects, self._rejected(photo)])).boxes):
                yield Shown(self._look(photo), objects)

    def _learn(self, located: list[list[Located]], shown: list[Shown]) -> Fitted:
        remembered = self.model.memory.shown(self.known)
        value = self.model.scorer.fit([*shown, *remembered], len(located))
        scored = (
            (self.model.heatmaps(one.views, value), one) for one in shown[: len(self.supports)]
        )
        midpoint = self.decoder.midpoint(scored, median(map(len, located)))
        midpoints = torch.full((len(located),), midpoint)
        return Fitted(self.examples, located, self.scale, self.decoder, value, midpoints)

    def run(self, advance: Callable[[], object]) -> Fitted:
        located = self._locate(advance)
        if self.known:  # What was learned from many photos knows better than a few that agree.
            located = self._detected(self._learn(located, self._shown(located)), self.known)
        shown = self._shown(located)
        shown += list(self._mosaics(shown))
        fitted = self._learn(located, shown)
        guessed = list(self._guessed(fitted))
        return self._learn(located, shown + guessed) if guessed else fitted
