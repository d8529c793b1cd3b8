"""The one pipeline: a backbone gives features, a scorer heatmaps, and the decoder boxes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms.functional import to_pil_image

from ..data.mapper import Inputs, PhotoMapper, image_tensor
from ..data.photos import Size
from ..errors import InputError
from .boxes import BoxDecoder
from .precision import compute_dtype
from .regions import find_regions
from .scorers import SCORER_REGISTRY, Scorer
from .structures import Examples, Features, Fitted
from .support import Support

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
        mapper: PhotoMapper,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        dtype: torch.dtype,
        cpu_dtype: torch.dtype,
    ) -> None:
        super().__init__()
        self.backbone, self.second_backbone = backbone, second_backbone
        self.scorer, self.decoder, self.mapper = scorer, decoder, mapper
        self.dtype, self.cpu_dtype = dtype, cpu_dtype
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean).view(3, 1, 1), False)
        self.register_buffer("pixel_std", torch.tensor(pixel_std).view(3, 1, 1), False)
        self.supports: Fitted | None = None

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
            "mapper": PhotoMapper.from_config(cfg),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "dtype": compute_dtype(cfg.MODEL.PRECISION, cfg.MODEL.DEVICE),
            "cpu_dtype": compute_dtype(cfg.MODEL.PRECISION, "cpu"),
        }

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    def _run(self, backbone: Backbone, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """The backbone's last output as (B, H, W, D), and its attention if it gives any."""
        images = images.to(self.device, non_blocking=True)
        images = ((images - self.pixel_mean) / self.pixel_std).to(self.dtype)
        with torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16):
            outputs = backbone(images)
        return list(outputs.values())[-1].permute(0, 2, 3, 1), outputs.get("attention")

    def _grids(self, images: Tensor) -> tuple[Tensor, Sequence[Tensor | None], Tensor | None]:
        cells, attention = self._run(self.backbone, images)
        second = self.second_backbone
        seconds = [None] * len(cells) if second is None else self._run(second, images)[0].unbind()
        return cells, seconds, attention

    def encode_crops(self, crops: Sequence[Image.Image]) -> Tensor:
        return self._run(self.backbone, torch.stack([image_tensor(crop) for crop in crops]))[0]

    def encode(self, batched_inputs: Sequence[Inputs]) -> list[Features]:
        def run(group: list[Inputs]) -> list[Features]:
            images = torch.stack([inputs["image"] for inputs in group])
            cells, seconds, attention = self._grids(images)
            photos = []
            for index, inputs in enumerate(group):
                size = inputs.get("height", images.shape[2]), inputs.get("width", images.shape[3])
                regions = None
                if attention is not None:
                    regions = find_regions(attention[index], cells.shape[2], self.cpu_dtype)
                image = inputs.get("photo") or to_pil_image(inputs["image"].byte())
                photos.append(Features(cells[index], size, seconds[index], regions, image))
            return photos

        return _by_shape(batched_inputs, lambda inputs: inputs["image"].shape, run)

    def _resized(self, image: Image.Image, size: Size, mapper: PhotoMapper) -> Features:
        return self.encode([mapper.from_image(image, size)])[0]

    def resized(self, examples: Examples, mapper: PhotoMapper) -> Examples:
        """The examples encoded again, from the copies that they keep, at another size."""

        def again(photo: Support) -> Support:
            if mapper not in photo.cache:
                other = self.scorer.remember(self._resized(photo.open(), photo.size, mapper))
                photo.cache[mapper] = replace(other, name=photo.name, jpeg=photo.jpeg)
            return photo.cache[mapper]

        groups = [*examples.classes, examples.unwanted, examples.unlabelled]
        *classes, unwanted, unlabelled = [list(map(again, group)) for group in groups]
        return Examples(classes, unwanted, unlabelled)

    def fit(self, examples: Examples) -> Fitted:
        """Where the scorer finds the supports' objects small, it gets them again, enlarged."""
        value = self.scorer.fit(examples, self.encode_crops)
        mapper = self.mapper.zoomed(self.scorer.zoom(value))
        if mapper != self.mapper:
            examples = self.resized(examples, mapper)
            value = self.scorer.fit(examples, self.encode_crops)
        return Fitted(examples, value, mapper)

    def sized_for(self, photo: Features, fitted: Fitted) -> Features:
        """A photo's features at the supports' size, encoded again if that is an enlarged one."""
        mapper = fitted.mapper
        rows, columns = (side // mapper.multiple for side in mapper.shape(photo.size))
        if mapper == self.mapper or photo.image is None or photo.cells.shape[:2] == (rows, columns):
            return photo
        if mapper not in photo.cache:
            photo.cache[mapper] = self._resized(photo.image, photo.size, mapper)
        return photo.cache[mapper]

    def detect(
        self, photos: Sequence[Features], fitted: Fitted, boxes: bool = True, floor: float = 0
    ) -> list[dict[str, Any]]:
        """Each photo's `instances`, its (C, H, W) `heatmaps`, and (C,) `logits` to classify by.

        Without `boxes`, the `logits` may come alone. Boxes that score below `floor` may be
        given less care.
        """
        photos, supports = [self.sized_for(photo, fitted) for photo in photos], fitted.value
        scored = _by_shape(
            photos, lambda p: p.cells.shape, lambda g: self.scorer.score(g, supports)
        )
        outputs = []
        for photo, heatmaps in zip(photos, scored):
            if not boxes and heatmaps.logits is not None:
                outputs.append({"logits": heatmaps.logits.cpu()})
                continue
            found = self.decoder(heatmaps, photo)
            found = self.decoder.best(
                self.scorer.refine(found, photo, supports, self.encode_crops, floor)
            )
            found.remove("crops")
            maps, logits = heatmaps.maps, heatmaps.logits
            if logits is None:
                maps = maps[heatmaps.presence > 0]
                best = torch.zeros(len(maps)).scatter_reduce(
                    0, found.pred_classes, found.scores, "amax"
                )
                logits = 2 * best.logit(1e-7)
            outputs.append({"instances": found, "heatmaps": maps, "logits": logits.cpu()})
        return outputs

    @torch.no_grad()
    def set_supports(self, classes: Sequence[Sequence[Inputs]]) -> None:
        """Choose what to detect: for each class, its mapped support photos."""
        remembered = [list(map(self.scorer.remember, self.encode(photos))) for photos in classes]
        self.supports = self.fit(Examples(remembered))

    def _losses(self, episode: Inputs) -> dict[str, Tensor]:
        cells, seconds, _ = self._grids(episode["images"])
        size = episode["images"].shape[2:]
        photos = [Features(own, size, second) for own, second in zip(cells, seconds)]
        return self.scorer.losses(photos, episode)

    def forward(self, batched_inputs: Sequence[Inputs]) -> dict[str, Tensor] | list[dict[str, Any]]:
        if self.training:
            losses = [self._losses(episode) for episode in batched_inputs]
            return {key: torch.stack([one[key] for one in losses]).mean() for key in losses[0]}
        if self.supports is None:
            raise InputError("StarNet has no supports yet. Call model.set_supports(...) first.")
        return self.detect(self.encode(batched_inputs), self.supports)
