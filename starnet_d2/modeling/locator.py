"""Finding the object in each support: by the user's boxes, or else by agreement among photos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .masks import object_masks
from .photo import Examples, Support, distinct
from .statistics import whitening
from .structures import Objects, View

# Bounds on the work: for each photo, and the photos that it is compared with.
_MOST_CANDIDATES, _MOST_PEERS, _MOST_RIVALS = 96, 20, 24
_PHOTOS_FOR_STATISTICS = 100


class Located(NamedTuple):
    """A class's objects in one of its supports."""

    objects: Objects
    #: Whether the object is unlike those in the class's other supports.
    doubtful: bool = False


class _Choices(NamedTuple):
    boxes: Tensor  # (K, 4)
    vectors: Tensor  # (K, D)
    odds: Tensor  # (K,), as logs, from that photo alone


Look = Callable[[Support], list[View]]
Embed = Callable[[Tensor], Tensor]


def _own_space(photos: Sequence[Support], look: Look, embed: Embed) -> Embed:
    """Gives unit vectors in which what all the user's photos share counts for less."""
    sample = photos[:_PHOTOS_FOR_STATISTICS]
    cells = torch.cat([embed(look(p)[0].features.cells.flatten(0, 1)[::3]).cpu() for p in sample])
    matrix = whitening(torch.eye(cells.shape[1]) + cells.T.cov(correction=0) * cells.shape[1] / 2)
    mean = cells.mean(0) / 2
    return lambda vectors: F.normalize((vectors.cpu() - mean) @ matrix)


@dataclass(frozen=True)
class Locator:
    quality: float
    agreement: float
    rivalry: float

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "Locator":
        return cls(**{key.lower(): value for key, value in cfg.MODEL.LOCATOR.items()})

    def _candidates(self, views: Sequence[View], embed: Embed, space: Embed) -> _Choices:
        parts = []
        for view in views:
            boxes, voters, quality = view.candidates
            vectors = voters @ embed(view.features.cells.flatten(0, 1))
            parts.append((view.to_photo(boxes), vectors, quality * view.is_whole(boxes)))
        boxes, vectors, quality = (torch.cat(part).cpu() for part in zip(*parts))
        quality, kept = quality.topk(min(_MOST_CANDIDATES, len(quality)))
        odds = self.quality * (quality + 1e-9).log()
        return _Choices(boxes[kept], space(vectors[kept]), odds)

    def _agreed(self, own: Sequence[_Choices], rivals: Sequence[_Choices]) -> tuple[Tensor, Tensor]:
        """Each of a class's photos' best choice, and its likeness to the other photos'."""
        vectors = pad_sequence([one.vectors for one in own], True)
        odds = pad_sequence([one.odds for one in own], True, -torch.inf)
        peers = min(len(own), _MOST_PEERS + 1)
        others = 1 - torch.eye(len(own), peers)
        counts = others.sum(1, keepdim=True).clamp(min=1)
        others = others / counts.sqrt()
        if rivals:  # A backdrop that all the photos share is the object of none.
            shared = torch.stack([(vectors @ rival.vectors.T).amax(2) for rival in rivals]).mean(0)
            odds += self.rivalry * counts.sqrt() * (1.02 - shared).log()
        # At first a candidate asks only that each other photo has some candidate like it.
        logits = odds.clone()
        for peer, shares in zip(own, others.T):
            likeness = self.agreement * vectors @ peer.vectors.T + peer.odds.log_softmax(0)
            logits += shares[:, None] * likeness.logsumexp(2)
        for _ in range(2):
            chosen = torch.einsum("sk,skd->sd", logits.softmax(1), vectors)
            logits = odds + self.agreement * torch.einsum(
                "skd,sd->sk", vectors, others @ chosen[:peers]
            )
        best = logits.argmax(1)
        chosen = vectors[torch.arange(len(own)), best]
        return best, (chosen * (others @ chosen[:peers])).sum(1) / counts[:, 0].sqrt()

    def __call__(self, examples: Examples, look: Look, embed: Embed) -> list[list[Located]]:
        supports, classes = examples.supports, list(enumerate(examples.classes))
        if all(len(photo.drawn(label)) for label, photos in classes for photo in photos):
            return [[Located(Objects.of(p.drawn(n), n)) for p in photos] for n, photos in classes]
        if all(len(look(photo)[0].candidates.boxes) == 1 for photo in supports):
            space = lambda vectors: F.normalize(vectors.cpu())  # noqa: E731
        else:
            space = _own_space(supports, look, embed)
        found: dict[str, _Choices] = {}

        def candidates(photo: Support) -> _Choices:
            if photo.digest not in found:
                found[photo.digest] = self._candidates(look(photo), embed, space)
            return found[photo.digest]

        def choices(photo: Support, label: int) -> _Choices:
            if not len(boxes := photo.drawn(label)):
                return candidates(photo)
            whole = look(photo)[0]
            cells = F.normalize(object_masks(whole, boxes), p=1) @ embed(
                whole.features.cells.flatten(0, 1)
            )
            return _Choices(boxes, space(cells), torch.zeros(len(boxes)))

        located = []
        for label, photos in classes:
            ordered = distinct(photos)
            mine = {photo.digest for photo in ordered}
            rivals = islice((p for p in supports if p.digest not in mine), _MOST_RIVALS)
            own = [choices(photo, label) for photo in ordered]
            best, likeness = self._agreed(own, list(map(candidates, rivals)))
            odd = (likeness < likeness.median() / 2) & (len(own) > 2)
            finds = {
                photo.digest: Located(Objects.of(boxes, label))
                if len(boxes := photo.drawn(label))
                else Located(Objects.of(one.boxes[index, None], label), doubtful)
                for photo, one, index, doubtful in zip(ordered, own, best.tolist(), odd.tolist())
            }
            located.append([finds[photo.digest] for photo in photos])
        return located
