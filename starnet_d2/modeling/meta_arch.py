"""The one pipeline: a backbone gives features, a scorer heatmaps, and the decoder boxes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone
from detectron2.structures import Instances
from torch import Tensor, nn

from ..data.mapper import Inputs
from ..data.photos import Size
from ..errors import InputError
from .boxes import BoxDecoder
from .precision import compute_dtype
from .scorers import SCORER_REGISTRY, Scorer
from .structures import Examples, Features, Heatmaps

Item = TypeVar("Item")
Result = TypeVar("Result")


def _by_shape(
    items: Sequence[Item],
    shape: Callable[[Item], Hashable],
    run: Callable[[list[Item]], list[Result]],
) -> list[Result]:
    """Run on each group of one shape, so that padding never changes a photo's result."""
    groups = defaultdict(list)
    for index, item in enumerate(items):
        groups[shape(item)].append(index)
    results: dict[int, Result] = {}
    for indices in groups.values():
        results.update(zip(indices, run([items[index] for index in indices])))
    return [results[index] for index in range(len(items))]


@META_ARCH_REGISTRY.register()
class StarNet(nn.Module):
    """Trains on a list of episodes. In eval mode it detects the classes of `set_supports`."""

    pixel_mean: Tensor
    pixel_std: Tensor

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        second_backbone: Backbone | None,
        scorer: Scorer,
        decoder: BoxDecoder,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        dtype: torch.dtype,
    ) -> None:
        super().__init__()
        self.backbone, self.second_backbone = backbone, second_backbone
        self.scorer, self.decoder, self.dtype = scorer, decoder, dtype
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean).view(3, 1, 1), False)
        self.register_buffer("pixel_std", torch.tensor(pixel_std).view(3, 1, 1), False)
        self.supports: Any = None

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        backbone = build_backbone(cfg)
        channels = list(backbone.output_shape().values())[-1].channels
        star = cfg.MODEL.STARNET
        return {
            "backbone": backbone,
            "second_backbone": build_backbone(cfg) if star.SEPARATE_BACKBONE else None,
            "scorer": SCORER_REGISTRY.get(star.SCORER)(cfg, channels),
            "decoder": BoxDecoder.from_config(cfg),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "dtype": compute_dtype(cfg.MODEL.PRECISION, cfg.MODEL.DEVICE),
        }

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def _grids(self, backbone: Backbone, images: Tensor) -> Tensor:
        """(B, H, W, D): the backbone's last output."""
        with torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16):
            return list(backbone(images).values())[-1].permute(0, 2, 3, 1)

    def _encode(self, images: Tensor, sizes: Sequence[Size]) -> list[Features]:
        images = images.to(self.device, non_blocking=True)
        images = ((images - self.pixel_mean) / self.pixel_std).to(self.dtype)
        cells = self._grids(self.backbone, images)
        second = self.second_backbone
        seconds = [None] * len(cells) if second is None else self._grids(second, images)
        return [Features(*photo) for photo in zip(cells, sizes, seconds)]

    def encode(self, batched_inputs: Sequence[Inputs]) -> list[Features]:
        def run(group: list[Inputs]) -> list[Features]:
            images = torch.stack([inputs["image"] for inputs in group])
            rows, columns = images.shape[2:]
            sizes = [(i.get("height", rows), i.get("width", columns)) for i in group]
            return self._encode(images, sizes)

        return _by_shape(batched_inputs, lambda inputs: inputs["image"].shape, run)

    def heatmaps(self, photos: Sequence[Features], supports: Any) -> list[Heatmaps]:
        return _by_shape(photos, lambda p: p.cells.shape, lambda g: self.scorer.score(g, supports))

    def detect(self, photos: Sequence[Features], supports: Any) -> list[Instances]:
        return list(map(self.decoder, self.heatmaps(photos, supports), photos))

    @torch.no_grad()
    def set_supports(self, classes: Sequence[Sequence[Inputs]]) -> None:
        """Choose what to detect: for each class, its mapped support photos."""
        self.supports = self.scorer.fit(Examples([self.encode(photos) for photos in classes]))

    def _losses(self, episode: Inputs) -> dict[str, Tensor]:
        images = episode["images"]
        return self.scorer.losses(self._encode(images, [images.shape[2:]] * len(images)), episode)

    def forward(self, batched_inputs: Sequence[Inputs]) -> dict[str, Tensor] | list[dict[str, Any]]:
        if self.training:
            losses = [self._losses(episode) for episode in batched_inputs]
            return {key: torch.stack([one[key] for one in losses]).mean() for key in losses[0]}
        if self.supports is None:
            raise InputError("StarNet has no supports yet. Call model.set_supports(...) first.")
        found = self.detect(self.encode(batched_inputs), self.supports)
        return [{"instances": instances} for instances in found]
