"""The default method: whichever way of composing does best on validation pairs."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.covariance import ledoit_wolf
from torch import Tensor

from ..data.episodes import held_out
from .network import Compose, from_table, train_network
from .primitives import Labelled, Primitives, matches

_VALIDATION_SHARE = 0.15
_FOLDS, _PHOTOS_FOR_ONE_FOLD = 4, 10_000
_SUM = "sum of SVMs"


class Choice(NamedTuple):
    name: str
    #: The factor that makes its logits calibrated.
    scale: float = 1.0
    #: Taken off the seen pairs' logits, which training favours.
    seen_penalty: float = 0.0


def _additive_gaussian(data: Labelled, primitives: Primitives) -> Compose:
    """Each pair's features are Gaussian, around an attribute's offset plus an object's.

    Least squares fits both at once, so an attribute is not mistaken for the objects it came with.
    """
    features, count = data.features[:, :-1], len(primitives.svms)
    design = F.one_hot(primitives.rows(data.pairs), count).sum(1).float()
    offsets = torch.linalg.solve(design.T @ design + 0.1 * torch.eye(count), design.T @ features)
    covariance = torch.from_numpy(ledoit_wolf((features - design @ offsets).numpy())[0]).float()
    precision = torch.linalg.inv(covariance + 1e-6 * torch.eye(len(covariance)))

    def compose(pairs: Tensor) -> Tensor:
        means = offsets[primitives.rows(pairs)].sum(1)
        weights = means @ precision
        return torch.cat([weights, -(weights * means).sum(1, keepdim=True) / 2], 1)

    return compose


def candidates(
    data: Labelled, primitives: Primitives, only: str | None = None
) -> dict[str, Compose]:
    def summed(pairs: Tensor) -> Tensor:
        return primitives.calibrated[primitives.rows(pairs)].sum(1)

    builders = {
        _SUM: lambda: summed,
        "sum of SVMs, corrected by the network": lambda: train_network(
            from_table(primitives.svms, primitives.rows), data, summed
        ),
        "additive Gaussian": lambda: _additive_gaussian(data, primitives),
    }
    return {name: build() for name, build in builders.items() if only in (None, name)}


def removable_pairs(pairs: Tensor, most: float, rng: np.random.Generator) -> Tensor:
    """A mask of random pairs whose attribute and object each stay in another."""
    kept = torch.ones(len(pairs), dtype=torch.bool)
    for index in rng.permutation(len(pairs)):
        if (~kept).sum() < most and ((pairs[kept] == pairs[index]).sum(0) > 1).all():
            kept[index] = False
    return ~kept


def _tune(name: str, logits: Tensor, truth: Tensor, unseen: Tensor) -> tuple[float, Choice]:
    """The best harmonic mean of seen and unseen top-1, and the choice that gives it."""
    scale = min(
        2.0 ** np.arange(-8, 3, 0.5), key=lambda s: F.cross_entropy(logits * s, truth).item()
    )
    right, on_unseen = [], unseen.gather(1, truth[:, None])[:, 0]
    penalties = np.arange(0, 8, 0.25)
    for penalty in penalties:
        hits = ((logits * scale + penalty * unseen).argmax(1) == truth).float()
        a, b = hits[on_unseen].mean(), hits[~on_unseen].mean()
        right.append(float((2 * a * b / (a + b)).nan_to_num()))
    return max(right), Choice(name, float(scale), float(penalties[np.argmax(right)]))


def choose(data: Labelled, photos: Tensor, attributes: int, objects: int) -> Choice:
    """`photos` numbers each sample's photo, so that none is split. Only training data is used."""
    seen, rng = data.pairs.unique(dim=0), np.random.default_rng(0)
    logits: dict[str, list[Tensor]] = {}
    truths, masks = [], []
    for fold in range(_FOLDS if len(photos) < _PHOTOS_FOR_ONE_FOLD else 1):
        pretended = seen[removable_pairs(seen, _VALIDATION_SHARE * len(seen), rng)]
        numbers = held_out([[0]] * (int(photos.max()) + 1), 0.2, 1, fold)
        held = torch.isin(photos, torch.tensor(list(numbers)))
        hidden = matches(data.pairs, pretended).any(1)
        train, validation = data.where(~held & ~hidden), data.where(held | hidden)
        if not len(pretended) or len(train.pairs) < 2:
            continue
        for name, compose in candidates(train, Primitives.fit(train, attributes, objects)).items():
            logits.setdefault(name, []).append(validation.features @ compose(seen).T)
        truths.append(matches(validation.pairs, seen).float().argmax(1))
        masks.append(matches(seen, pretended).any(1).expand(len(validation.pairs), -1))
    if not truths:
        return Choice(_SUM)
    tuned = (
        _tune(name, torch.cat(own), torch.cat(truths), torch.cat(masks))
        for name, own in logits.items()
    )
    return max(tuned, key=lambda result: result[0])[1]
