"""Finding the object in each support, from the photos and their class names alone."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import nms

from ...regions import Regions

CANDIDATES = 128
_SHARPNESS = 2.2
_ROUNDS = 2
_MOST_PEERS = 20


def candidates(regions: Regions, objectness: Tensor, grid: Sequence[int]) -> tuple[Tensor, Tensor]:
    """A photo's distinct regions, and the log odds that each is what the photo is of.

    That is likelier for a region that is closed, set apart, object-like, large and not cut off.
    """
    closure = regions.closure(torch.ones_like(objectness)[None])[0].log()
    objectness = regions.mean(objectness[None])[0].log()
    apart = (regions.lifetime + 0.02).log()
    edges = (regions.boxes == torch.tensor([0, 0, grid[1], grid[0]])).sum(1)
    share = (regions.cells / (grid[0] * grid[1])).log()
    whole = 2.2 * closure - 2 * regions.spread + 1.2 * apart
    odds = whole + 1.8 * objectness + 0.4 * share - 0.3 * edges
    # The shortlist ignores size, so that small objects are on it.
    ranking = closure - 2 * regions.spread + 0.2 * apart + 0.3 * objectness
    kept = nms(regions.boxes, ranking, 0.6)[:CANDIDATES]
    return kept, odds[kept]


def novelty(cells: Tensor, members: Tensor, others: Tensor) -> Tensor:
    """(K,): the log of how unlike a region's cells are to all `others`, of other classes' photos.

    A backdrop that every photo shares is not the object of any.
    """
    distances = (1.01 - (cells @ others.T).amax(1).float()).clamp(min=0.01)
    return (members.float() @ distances / members.sum(1)).log()


def agree(vectors: Sequence[Tensor], odds: Sequence[Tensor], strength: float) -> list[Tensor]:
    """Each support's probabilities over its regions, raised where the other supports have the like.

    Args:
        vectors: for each support of one class, its regions' (K, D) unit vectors.
        odds: for each, (K,) log odds from that photo alone.
    """
    peers = min(len(vectors), _MOST_PEERS + 1)
    if peers == 1:
        return [(_SHARPNESS * odds[0]).softmax(0)]
    pad = torch.nn.utils.rnn.pad_sequence
    regions, prior = pad(list(vectors), True), pad(list(odds), True, -torch.inf)
    others = 1 - torch.eye(len(regions), peers)
    others /= others.sum(1, keepdim=True).sqrt()
    # At first a region asks only that each other support has some region like it.
    peer_regions, peer_odds = regions[:peers].flatten(0, 1), prior[:peers].log_softmax(1)
    logits = prior.clone()
    for index, own in enumerate(regions):
        likeness = F.linear(own, peer_regions).float().unflatten(1, (peers, -1))
        logits[index] += (strength * likeness + peer_odds).logsumexp(2) @ others[index]
    regions = regions.float()
    for _ in range(_ROUNDS):
        chosen = torch.einsum("sk,skd->sd", (_SHARPNESS * logits).softmax(1), regions)
        logits = prior + strength * torch.einsum("skd,sd->sk", regions, others @ chosen[:peers])
    return [(_SHARPNESS * row[: len(own)]).softmax(0) for row, own in zip(logits, odds)]
