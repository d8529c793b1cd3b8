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
from . import left_alone
from .decoders import Decoder
from .decoders.tuning import MOST_PICTURES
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
#: Beside whole photos, fewer boxes than this tune the head less, so that one fix changes little.
_ENOUGH_BOXES = 10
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
        self.marked = [photo for photo in self.supports if photo.is_marked]
        self.drawn = sum(int((p.marks.objects.labels != REJECTED).sum()) for p in self.marked)
        self.distant: set[Photo] = set()
        #: What rates `decoder`'s candidates: itself, until it has learned the classes.
        self.rater = self.decoder
        #: By digest: what the user left alone in a photo that they fixed.
        self.left: dict[str, Objects] = {}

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

    def _look_keeping_layers(self, photo: Photo) -> list[View]:
        """For a photo that the tuned decoder will look at again."""
        whole = Photo(photo.size, photo.decode)
        whole.features.update(photo.features)
        [views] = self.model.views([whole], [self._side(photo)], self.decoder)
        photo.features.update(whole.features)
        return views

    def _mirrored(self, photo: Photo, shown: Shown) -> Shown:
        mirrored = Photo(photo.size, lambda side: ImageOps.mirror(photo.decode(side)))
        [views] = self.model.views([mirrored], [self._side(photo) * 3 // 4], self.decoder)
        return Shown(views, shown.objects.mirrored(), shown.checked)

    def _tune(self, located: list[list[Located]]) -> None:
        """The head learns from the photos that have the user's boxes; from some others with their
        located objects, so that it does not forget those; and from the first kind again, mirrored
        and at another size. Before that, it finds what the user left alone.
        """
        others = [photo for photo in self.supports if not photo.is_marked][:_MOST_REHEARSED]
        photos = [*self.marked, *others]
        counts = (len(passes(self.model.mapper, p.size, self._side(p))) for p in photos)
        photos = [
            p for p, total in zip(photos, accumulate(counts, initial=0)) if total < MOST_PICTURES
        ]
        views = {photo: self._look_keeping_layers(photo) for photo in photos}

        def lessons() -> dict[Support, Shown]:
            objects = self._objects(located)
            return {p: Shown(views[p], objects[p.digest], p.marks.checked) for p in photos}

        shown = lessons()
        if fixed := [photo for photo in photos if photo.is_marked and not photo.marks.checked]:
            first = self._learn(located, list(shown.values()))
            first = first._replace(midpoints=left_alone.lenient(first.midpoints))
            for photo in fixed:
                heatmaps = self.model.heatmaps(views[photo], first.value)
                found = first.found(photo.size, heatmaps, views[photo], MIN_SCORE)
                self.left[photo.digest] = left_alone.besides(shown[photo].objects, found)
            shown = lessons()
        mirrored = (self._mirrored(photo, one) for photo, one in shown.items() if photo.is_marked)
        strength = min(1, self.drawn / min(_ENOUGH_BOXES, 1 + len(others)))
        self.decoder = self.rater = self.decoder.tuned(chain(shown.values(), mirrored), strength)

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
            if not photo.is_marked:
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
        """Each support's: all that the user drew, of any class; what was located; what was left."""
        parts = {photo.digest: [photo.marks.objects] for photo in self.supports}
        for label, (photos, finds) in enumerate(zip(self.examples.classes, located)):
            for photo, find in zip(photos, finds):
                if not len(photo.drawn(label)):
                    parts[photo.digest].append(find.objects)
        for digest, left in self.left.items():
            parts[digest].append(left)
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
        midpoint = self.rater.midpoint(scored, median(map(len, located)))
        midpoints = torch.full((len(located),), midpoint)
        return Fitted(self.examples, located, self.scale, self.rater, value, midpoints)

    def _keeping_left(self, fitted: Fitted) -> Fitted:
        raw = fitted._replace(midpoints=torch.full_like(fitted.midpoints, MIN_SCORE))
        fixed = [photo for photo in self.marked if photo.digest in self.left]
        finds = ((self.left[photo.digest], self._found(photo, raw, 0)) for photo in fixed)
        return fitted._replace(midpoints=left_alone.keeping(fitted.midpoints, self.drawn, finds))

    def run(self, advance: Callable[[], object]) -> Fitted:
        located = self._locate(advance)
        if self.drawn:
            self._tune(located)
        if self.known:  # What was learned from many photos knows better than a few that agree.
            located = self._detected(self._learn(located, self._shown(located)), self.known)
        shown = self._shown(located)
        if self.drawn:
            marked = [one for photo, one in zip(self.supports, shown) if photo.is_marked]
            others = [one for photo, one in zip(self.supports, shown) if not photo.is_marked]
            unwanted = shown[len(self.supports) :]
            self.rater = self.decoder.knowing(marked + unwanted, others, len(located))
        shown += list(self._mosaics(shown))
        fitted = self._learn(located, shown)
        guessed = list(self._guessed(fitted))
        return self._keeping_left(self._learn(located, shown + guessed) if guessed else fitted)
