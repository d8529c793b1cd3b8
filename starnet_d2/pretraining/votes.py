"""Training a vote head on scenes."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from ..files import atomic_open
from ..modeling import StarNet
from ..modeling.decoders.vote_head import Targets, VoteHead, vote_losses
from .scenes import BARE, UNKNOWN, Scene, SceneMaker

#: The scenes' rows and columns of cells. A batch has one of these shapes.
_GRIDS = (*[(24, 32)] * 3, (32, 24), (32, 32), (13, 17), (17, 17), (20, 28), (20, 28), (24, 40))
_CELL = 14
#: The share of the batches whose scenes hold one object. DINOv2 gives such an object a halo.
_LONE_SHARE = 0.2
#: How much it counts that a cell is on no object. A photo holds objects that were not found.
_TRUST = {UNKNOWN: 0.06, BARE: 0.3}

Batch = dict[str, Tensor]


def targets_of(owners: np.ndarray, boxes: np.ndarray) -> Targets:
    """For one scene, from its cells' owners and their boxes in cells."""
    is_object = boxes[:, 2] > 0
    trust = np.select([is_object, *(owners == key for key in _TRUST)], [1, *_TRUST.values()])
    shares = is_object / np.bincount(owners)[owners]
    return Targets(*(torch.from_numpy(part).float() for part in (boxes, shares, trust)))


@dataclass(frozen=True)
class SceneBatches:
    """`count` batches in turn, over and over. A batch that is in `cache` is not made again."""

    maker: SceneMaker
    size: int
    count: int
    cache: Path

    def __call__(self, seed: int, step: int, rank: int) -> tuple[Path, Batch]:
        epoch, place = divmod(step, self.count)
        number = int(np.random.default_rng([seed, epoch, 1]).permutation(self.count)[place])
        path = self.cache / f"{number}.safetensors"
        if path.is_file():
            return path, load_file(path)
        rng = np.random.default_rng([seed, number])
        rows, columns = _GRIDS[rng.integers(len(_GRIDS))]
        lone = number >= (1 - _LONE_SHARE) * self.count
        scenes = [self.maker(rng, rows * _CELL, columns * _CELL, lone) for _ in range(self.size)]

        def targets(scene: Scene) -> Targets:
            owners = scene.cell_owners(rows, columns)
            return targets_of(owners, scene.boxes[owners] / _CELL)

        batch = dict(zip(Targets._fields, map(torch.stack, zip(*map(targets, scenes)))))
        images = torch.from_numpy(np.stack([scene.pixels for scene in scenes])).movedim(3, 1)
        return path, {**batch, "images": images}


class VoteTraining(nn.Module):
    """The head learns, and `model`'s backbone does not: `room` bytes of its output are cached."""

    def __init__(self, model: StarNet, head: VoteHead, room: float) -> None:
        super().__init__()
        self.head, self._features, self._room = head, model.batch_features, room
        self._stride = next(iter(model.backbone.output_shape().values())).stride

    def _described(self, images: Tensor) -> Batch:
        if self._stride != _CELL:
            shape = [side // _CELL * self._stride for side in images.shape[2:]]
            images = nn.functional.interpolate(
                images.float(), shape, mode="bicubic", antialias=True
            )
        with torch.no_grad():
            layers = self._features(images).layers
        assert layers is not None
        return dict(zip(("cells", "around"), self.head.describe(layers)))

    def forward(self, given: tuple[Path, Batch]) -> dict[str, Tensor]:
        path, device = given[0], self.head.cell.weight.device
        batch = {key: value.to(device, non_blocking=True) for key, value in given[1].items()}
        if "images" in batch:
            batch |= self._described(batch.pop("images"))
            self._room -= sum(value.nbytes for value in batch.values())
            if self._room > 0:
                with atomic_open(path) as file:
                    file.write(save({key: value.contiguous() for key, value in batch.items()}))
        votes = self.head(batch["cells"], batch["around"])
        return vote_losses(votes, Targets(*(batch[key] for key in Targets._fields)))
