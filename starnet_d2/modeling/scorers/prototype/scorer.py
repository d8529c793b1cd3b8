"""A whitened prototype for each class, from the regions that its supports share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.structures import Instances
from scipy.sparse.csgraph import connected_components
from torch import Tensor, nn

from ....data.mapper import Inputs
from ...precision import compute_dtype
from ...structures import Encoder, Examples, Features, Heatmaps
from ...support import Located, Support, packed_bits
from ..base import SCORER_REGISTRY, Scorer
from ..star import StarScorer
from .second_look import MOST_SUPPORTS, SecondLook, look_at
from .statistics import Prior, Whitener
from .supports import agree, candidates, novelty

_PHOTOS_FOR_STATISTICS = 200
_PHOTOS_FOR_NOVELTY = 4
_ADAPTER_RANK = 32
# The prior describes the frozen features, so a unit cell may move only this far from them.
_LARGEST_CHANGE = 0.1
_FEW_CELLS = 24
# Past this many supports, memory goes first: they are not enlarged, nor their crops kept twice.
_MANY_SUPPORTS = 1000
_CONFIDENT = 0.3  # The cosine from which an unlabelled object adds to a class.


@dataclass(frozen=True)
class Prototypes:
    whitener: Whitener
    vectors: Tensor  # (C + U, D): the classes, then what is not wanted
    located: list[list[Located]]  # The object in each support of each class.
    usual_area: float
    sameness: float
    midpoint: float  # The rating that scores 0.5.
    kinds: Tensor  # (C + U,): look-alikes share one.
    second_look: SecondLook | None


def _sameness(field: float) -> float:
    """1 for a fixed camera, and near 0 for anything else."""
    return min(1.0, (field / 0.55) ** 2)


def _distinct(photos: Sequence[Support]) -> list[Support]:
    """In an order of their own, so that the order of classes and files changes nothing."""
    return [photo for _, photo in sorted({photo.digest: photo for photo in photos}.items())]


@SCORER_REGISTRY.register()
class PrototypeScorer(Scorer):
    """All but training runs on the CPU. Training fits a small adapter through the star head."""

    @configurable
    def __init__(
        self, *, prior: Prior, settings: CfgNode, star: StarScorer, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.prior, self.settings, self.star, self.dtype = prior, settings, star, dtype
        self.plain = prior.whitener([], 0, 0, torch.float32)
        self.adapter: nn.Sequential | None = None
        if settings.ADAPTER:
            down = nn.Linear(len(prior.mean), _ADAPTER_RANK, bias=False)
            up = nn.Linear(_ADAPTER_RANK, len(prior.mean), bias=False)
            nn.init.zeros_(up.weight)
            self.adapter = nn.Sequential(down, up)

    @classmethod
    def from_config(cls, cfg: CfgNode, channels: int) -> dict[str, Any]:
        settings = cfg.MODEL.PROTOTYPE
        return {
            "prior": Prior.load(settings.STATISTICS, cfg.MODEL.DINOV2.NAME, channels),
            "settings": settings,
            "star": StarScorer(cfg, channels),
            "dtype": compute_dtype(cfg.MODEL.PRECISION, "cpu"),
        }

    def _adapted(self, cells: Tensor) -> Tensor:
        """Unit vectors, on the device that they came from."""
        units = F.normalize(cells.float(), dim=-1)
        if self.adapter is None:
            return units
        change = self.adapter((units - self.prior.mean.to(units)).to(self.star.presence.device))
        change = change * _LARGEST_CHANGE / (1 + change.square().sum(-1, keepdim=True)).sqrt()
        return F.normalize(units + change.to(units), dim=-1)

    def _cells(self, photo: Support) -> Tensor:
        return self._adapted(photo.cells.flatten(0, 1)).to(self.dtype)

    def _objectness(self, photo: Features) -> Tensor:
        probability = self.prior.object_probability(F.normalize(photo.cells.cpu().float(), dim=-1))
        return probability if self.settings.OBJECTNESS else torch.ones_like(probability)

    def remember(self, photo: Features) -> Support:
        support = Support.of(photo)
        if photo.regions is None:
            return support
        objectness = self._objectness(photo)
        kept, odds = candidates(photo.regions, objectness.flatten(), objectness.shape)
        bits = packed_bits(photo.regions.members[kept])
        return replace(support, bits=bits, boxes=photo.regions.boxes[kept], odds=odds)

    def _whitener(
        self, photos: Sequence[Support], objects: dict[str, Tensor], mean: float, covariance: float
    ) -> Whitener:
        """Against the prior, and the photos' cells that are not among `objects`."""

        def sample(photo: Support) -> tuple[Tensor, Tensor]:
            cells = self._adapted(photo.cells.flatten(0, 1)[::3])
            covered = (
                objects[photo.digest][::3] if photo.digest in objects else torch.zeros(len(cells))
            )
            return cells, (1 - covered).clamp(min=0)

        own = photos[:_PHOTOS_FOR_STATISTICS] if self.settings.OWN_STATISTICS else []
        return self.prior.whitener(map(sample, own), mean, covariance * bool(own), self.dtype)

    def _regions(self, photo: Support, whitener: Whitener) -> Tensor:
        """(K, D): a unit vector for each candidate."""
        return F.normalize(photo.members.to(self.dtype) @ whitener(self._cells(photo)), dim=1)

    def _locate(
        self, photos: Sequence[Support], others: Sequence[Support], whitener: Whitener, field: float
    ) -> list[Tensor]:
        own = {photo.digest for photo in photos}
        rivals = [
            other for other in others[: len(own) + _PHOTOS_FOR_NOVELTY] if other.digest not in own
        ]
        odds = [photo.odds for photo in photos]
        weight = self.settings.NOVELTY * _sameness(field) ** 2
        if rivals and weight > 0.1:
            cells = torch.cat([self._cells(rival) for rival in rivals[:_PHOTOS_FOR_NOVELTY]])
            odds = [p.odds + weight * novelty(self._cells(p), p.members, cells) for p in photos]
        return agree([self._regions(p, whitener) for p in photos], odds, self.settings.AGREEMENT)

    def _vectors(
        self, photos: Sequence[Support], choices: Sequence[Tensor], whitener: Whitener
    ) -> Tensor:
        """(S, D): each support's object."""
        return torch.stack(
            [q @ self._regions(p, whitener).float() for p, q in zip(photos, choices)]
        )

    def _learn_from(self, photos: Sequence[Support], sums: Tensor, whitener: Whitener) -> Tensor:
        """Add to each class's (C, D) sum of examples the unlabelled objects that are like it."""
        prototypes, found = F.normalize(sums, dim=1), []
        for photo in photos:
            regions = self._regions(photo, whitener).float()
            likeness = prototypes @ regions.T
            best = (self.settings.AGREEMENT * likeness + photo.odds).argmax(1)
            mine = likeness[:, best].argmax(0) == torch.arange(len(sums))
            weights = (likeness[:, best].diag() - _CONFIDENT).clamp(min=0) * mine
            found.append(weights[:, None] * regions[best])
        return sums + torch.stack(found).sum(0) * 10 / len(photos) ** 0.5

    def fit(self, examples: Examples, encode: Encoder) -> Prototypes:
        settings = self.settings
        unwanted, unlabelled = _distinct(examples.unwanted), _distinct(examples.unlabelled)
        classes = [list(photos) for photos in examples.classes]
        shown = _distinct([photo for photos in classes for photo in photos])
        everything = _distinct([*shown, *unwanted, *unlabelled])
        groups = [*classes, *filter(None, [unwanted])]
        means = [torch.stack([self._cells(p).float().mean(0) for p in g]).mean(0) for g in groups]
        field = self.prior.field(torch.stack(means))

        share = min(0.95, 0.15 + 2 * field)
        whitener = self._whitener(everything, {}, share, share)
        choices = [self._locate(photos, [*unwanted, *shown], whitener, field) for photos in classes]
        located = [list(map(Support.located, photos, own)) for photos, own in zip(classes, choices)]
        objects: dict[str, Tensor] = {}
        for photos, finds in zip(classes, located):
            for photo, find in zip(photos, finds):
                objects[photo.digest] = objects.get(photo.digest, 0) + find.heat.flatten()

        whitener = self._whitener(everything, objects, 0.3 + 2 * field, 0.2)
        sums = torch.stack([self._vectors(*own, whitener).sum(0) for own in zip(classes, choices)])
        if unlabelled:
            sums = self._learn_from(unlabelled, sums, whitener)
        vectors = F.normalize(sums, dim=1)
        # Look-alikes are found by what they share, and told apart afterwards.
        plain = F.normalize(
            torch.stack([self._plain(*own) for own in zip(classes, located)]), dim=1
        )
        alike = (plain @ plain.T).fill_diagonal_(0) > settings.LOOK_ALIKE - min(field, 0.25)
        second_look = self._second_look(
            classes, located, alike.any(1).nonzero()[:, 0], field, encode
        )
        if second_look:
            vectors = F.normalize(2 * vectors + alike.float() @ vectors, dim=1)
        rejected = [self._vectors([p], agree([p.odds], [p.odds], 0), whitener) for p in unwanted]
        vectors = F.normalize(torch.cat([vectors, *rejected]), dim=1).to(self.dtype)
        kinds = torch.arange(len(vectors))
        kinds[: len(classes)] = torch.from_numpy(connected_components(alike.numpy())[1])
        area = torch.tensor([find.area for finds in located for find in finds]).median()
        # Each kind is another chance of a false find; a narrow field leaves fewer chances.
        chances = max(1, len(kinds[: len(classes)].unique()) / 5) ** 0.15
        midpoint = settings.MIDPOINT * chances * (1 - min(field, 0.5))
        return Prototypes(
            whitener, vectors, located, float(area), _sameness(field), midpoint, kinds, second_look
        )

    def _plain(self, photos: Sequence[Support], finds: Sequence[Located]) -> Tensor:
        """A class's objects against ordinary photos alone, where look-alikes stay alike."""
        pooled = [
            F.normalize(f.heat.flatten(), p=1, dim=0) @ self._cells(p).float()
            for p, f in zip(photos, finds)
        ]
        return self.plain(torch.stack(pooled)).mean(0)

    def _look(
        self, image: Any, boxes: Tensor, cache: dict[Any, Any], encode: Encoder
    ) -> list[Tensor]:
        crops = look_at(image, boxes, self.settings.LOOK_SIZE, cache, encode)
        return [self._adapted(cells.cpu()).to(self.dtype) for cells in crops]

    def _second_look(
        self,
        classes: list[list[Support]],
        located: list[list[Located]],
        alike: Tensor,
        field: float,
        encode: Encoder,
    ) -> SecondLook | None:
        if not len(alike):
            return None
        crops, places, few = [], [], sum(map(len, classes)) <= _MANY_SUPPORTS
        for row, label in enumerate(alike.tolist()):
            pairs = sorted(zip(classes[label], located[label]), key=lambda pair: pair[0].digest)
            own = [
                self._look(p.open, f.box[None], p.cache if few else {}, encode)[0]
                for p, f in pairs[:MOST_SUPPORTS]
            ]
            crops.append(torch.stack(own))
            places += [(photo.digest, row, n) for n, (photo, _) in enumerate(pairs[:MOST_SUPPORTS])]
        sample = (crops[r][n].flatten(0, 1) for _, r, n in sorted(places)[:_PHOTOS_FOR_STATISTICS])
        weighted = ((cells, torch.ones(len(cells))) for cells in sample)
        whitener = self.prior.whitener(weighted, 0.3 + 4 * field, 0.5, self.dtype)
        for cells in crops:
            cells.copy_(whitener(cells))
        means = F.normalize(torch.stack([cells.float().mean((0, 1, 2)) for cells in crops]), dim=1)
        return SecondLook(self.star.head, whitener, alike, crops, means)

    def zoom(self, supports: Prototypes) -> float:
        cells = [find.area * find.heat.numel() for finds in supports.located for find in finds]
        small = median(cells) < _FEW_CELLS and len(cells) <= _MANY_SUPPORTS
        return self.settings.ZOOM if small else 1.0

    def embed(self, cells: Tensor, supports: Prototypes) -> Tensor:
        return supports.whitener(self._adapted(cells.cpu()))

    def score(self, photos: Sequence[Features], supports: Prototypes) -> list[Heatmaps]:
        heatmaps = []
        presence = (torch.arange(len(supports.vectors)) < len(supports.located)).float()
        for photo in photos:
            if "units" not in photo.cache:
                photo.cache["units"] = self._adapted(photo.cells.cpu()).to(self.dtype)
                photo.cache["gate"] = self._objectness(photo).sqrt()
            likeness = F.linear(supports.whitener(photo.cache["units"]), supports.vectors).float()
            maps = likeness.permute(2, 0, 1).clamp(min=0) * photo.cache["gate"] + 1e-4
            heatmaps.append(
                Heatmaps(
                    maps, presence, None, supports.usual_area, supports.sameness, supports.kinds
                )
            )
        return heatmaps

    def refine(
        self, found: Instances, photo: Features, supports: Prototypes, encode: Encoder, floor: float
    ) -> Instances:
        if supports.second_look and len(found) and photo.image is not None:

            def look(boxes: Tensor) -> list[Tensor]:
                return self._look(lambda: photo.image, boxes, photo.cache, encode)

            # A second look only lowers a score, so a find below the floor needs none.
            least = max(0.25, (floor / max(1 - floor, 1e-6)) ** 0.5)
            found = supports.second_look(found, look, supports.midpoint * least)
        odds = (found.scores / supports.midpoint) ** 2
        found.scores = odds / (1 + odds)
        return found

    def locate(self, examples: Examples, supports: Prototypes) -> list[list[Located]]:
        return supports.located

    def losses(self, photos: Sequence[Features], episode: Inputs) -> dict[str, Tensor]:
        device = photos[0].cells.device
        whitener = Whitener(self.plain.mean.to(device), self.plain.matrix.to(device))
        adapted = [replace(photo, cells=whitener(self._adapted(photo.cells))) for photo in photos]
        return self.star.losses(adapted, episode)
