"""A photo's candidate objects, whatever their class.

Cells that attend to the same cells tend to lie on one instance, even where two instances of a
class touch. Merging cells by that likeness gives a tree, in which most objects are a node.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from torch import Tensor
from torchvision.ops import nms

from ..data.mapper import Inputs
from ..modeling import StarNet

_BLOCKS = (-4, -2, -1)
_FEWEST_CELLS = 3
_CANDIDATES = 128


@dataclass(frozen=True)
class Regions:
    """K nested regions over N cells, on the CPU."""

    boxes: Tensor  # (K, 4), in cells
    cells: Tensor  # (K,): how many it has
    starts: Tensor  # (K,): where they begin, in an order in which each region is one run
    spread: Tensor  # (K,): how unlike its two halves are. High for a group of objects.
    lifetime: Tensor  # (K,): how much more unlike the next region to join it is
    members: Tensor  # (K, N), 0 or 1
    reach: Tensor  # (K, N): the attention between the region and each cell
    inner_reach: Tensor  # (K, N): the same, to its own cells alone

    def mean(self, maps: Tensor) -> Tensor:
        """(C, N) maps to their (C, K) means."""
        return F.linear(maps.to(self.members), self.members).float() / self.cells

    def closure(self, maps: Tensor) -> Tensor:
        """(C, K): of a map's weight that a region attends to, the share inside it.

        A part attends to the rest of its object, so this is high only for a whole.
        """
        maps = maps.to(self.members)
        return F.linear(maps, self.inner_reach).float() / F.linear(maps, self.reach).float()


def _tree(distances: np.ndarray, columns: int) -> tuple[np.ndarray, ...]:
    """Each node's box, first place in the leaves' order, cell count, height and parent's height."""
    count = len(distances)
    merges = linkage(squareform(distances, checks=False), "average")
    pairs = merges[:, :2].astype(int).tolist()
    sizes = [1] * count + merges[:, 3].astype(int).tolist()
    boxes = [(n % columns, n // columns, n % columns + 1, n // columns + 1) for n in range(count)]
    for left, right in pairs:
        a, b = boxes[left], boxes[right]
        boxes.append((min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])))
    starts, parents = [0] * len(sizes), [len(sizes) - 1] * len(sizes)
    for node in reversed(range(count, len(sizes))):
        left, right = pairs[node - count]
        starts[left], starts[right] = starts[node], starts[node] + sizes[left]
        parents[left] = parents[right] = node
    heights = np.concatenate([np.zeros(count), merges[:, 2]])
    return np.array(boxes), np.array(starts), np.array(sizes), heights, heights[parents]


def find_regions(attention: Tensor, columns: int) -> Regions:
    """From the (N, N) attention among a grid's cells."""
    attention = attention / attention.sum(1, keepdim=True)
    roots = attention.sqrt()
    distances = (1 - (roots @ roots.T).float()).clamp_(min=0).cpu().numpy()
    boxes, starts, sizes, heights, above = map(torch.from_numpy, _tree(distances, columns))
    kept = sizes >= _FEWEST_CELLS
    places = starts[: len(attention)].int() - starts[kept, None].int()
    members = ((places >= 0) & (places < sizes[kept, None].int())).to(attention)
    reach = members @ (attention + attention.T)
    return Regions(
        boxes[kept].float(),
        sizes[kept].float(),
        starts[kept],
        heights[kept].float(),
        (above - heights)[kept].float(),
        *(matrix.cpu() for matrix in (members, reach, reach * members)),
    )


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
    kept = nms(regions.boxes, ranking, 0.6)[:_CANDIDATES]
    return kept, odds[kept]


@torch.no_grad()
def regions_of(model: StarNet, inputs: Inputs) -> tuple[Tensor, Regions]:
    """A mapped photo's (H, W, D) unit cells and its regions, on the CPU, from DINOv2."""
    image = (inputs["image"].to(model.device) - model.pixel_mean) / model.pixel_std
    [cells], [attention] = model.backbone.attention(image[None], _BLOCKS)
    return F.normalize(cells.float(), dim=-1).cpu(), find_regions(attention, cells.shape[1])
