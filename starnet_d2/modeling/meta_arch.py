"""The one pipeline: a backbone, a locator for the supports, a scorer and a decoder."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone
from detectron2.structures import Boxes, Instances
from PIL import Image
from torch import Tensor, nn

from ..data.batch_episode import batch_episode
from ..data.mapper import EpisodeMapper, Inputs, PhotoMapper, image_tensor
from ..data.photos import Size
from ..errors import InputError
from ..streams import grouped
from .decoders import Decoder, build_decoder
from .fitting import Fitted, Fitting
from .locator import Locator
from .memory import Memory
from .photo import Examples, Photo, Support
from .precision import compute_dtype, pixels_per_batch
from .products import without_int8
from .scale import Extent, Scale, long_side, passes
from .scorers import SCORER_REGISTRY, Scorer
from .structures import WHOLE, Box, Features, Heatmaps, View


def _configured_supports(cfg: CfgNode, model: "StarNet") -> Fitted:
    if not cfg.MODEL.SUPPORTS:
        raise InputError(
            "StarNet has no supports yet. Name a folder or a saved detector in MODEL.SUPPORTS, or "
            "call model.set_supports(...)."
        )
    from ..engine.configured import configured_supports  # The engine builds on this module.

    return configured_supports(cfg, model)


@META_ARCH_REGISTRY.register()
class StarNet(nn.Module):
    """Trains on episodes or on a batch of photos. In eval mode it detects what supports show."""

    pixel_mean: Tensor
    pixel_std: Tensor

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        second_backbone: Backbone | None,
        locator: Locator,
        scorer: Scorer,
        decoder: Decoder,
        memory: Memory,
        mapper: PhotoMapper,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        dtype: torch.dtype,
        least_share: float,
        mosaic: float,
        episode_mapper: EpisodeMapper,
        bgr: bool,
        find_supports: Callable[["StarNet"], Fitted],
    ) -> None:
        super().__init__()
        self.backbone, self.second_backbone = backbone, second_backbone
        self.locator, self.scorer, self.decoder = locator, scorer, decoder
        self.mapper, self.dtype, self.least_share = mapper, dtype, least_share
        self.register_buffer("pixel_mean", torch.tensor(pixel_mean).view(3, 1, 1), False)
        self.register_buffer("pixel_std", torch.tensor(pixel_std).view(3, 1, 1), False)
        self.memory, self.episode_mapper, self.bgr = memory, episode_mapper, bgr
        self.mosaic = mosaic
        self.supports: Fitted | None = None
        self.find_supports: Callable[[], Fitted] = partial(find_supports, self)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        backbone = build_backbone(cfg)
        channels = list(backbone.output_shape().values())[-1].channels
        star, mapper = cfg.MODEL.STARNET, PhotoMapper.from_config(cfg)
        return {
            "backbone": backbone,
            "second_backbone": build_backbone(cfg) if star.SEPARATE_BACKBONE else None,
            "locator": Locator.from_config(cfg),
            "scorer": SCORER_REGISTRY.get(star.SCORER)(cfg, channels),
            "decoder": build_decoder(cfg, backbone),
            "memory": Memory(cfg.MODEL.LEARNED_CLASSES, channels),
            "mapper": replace(mapper, multiple=max(mapper.multiple, backbone.size_divisibility)),
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "dtype": compute_dtype(cfg.MODEL.PRECISION, cfg.MODEL.DEVICE),
            "least_share": cfg.INPUT.LEAST_OBJECT if cfg.INPUT.KEEP_ASPECT else 0,
            "mosaic": cfg.INPUT.MOSAIC,
            "episode_mapper": EpisodeMapper.from_config(cfg),
            # Our own backbones always take RGB. Any other takes the config's format.
            "bgr": cfg.INPUT.FORMAT == "BGR"
            and not type(backbone).__module__.startswith(__package__),
            "find_supports": partial(_configured_supports, cfg.clone()),
        }

    @property
    def device(self) -> torch.device:
        return self.pixel_mean.device

    @property
    def fitted(self) -> Fitted:
        """Supports are fitted on first use, by when the weights have been loaded."""
        if self.supports is None:
            self.supports = self.find_supports()
        return self.supports

    def train(self, mode: bool = True) -> "StarNet":
        if mode and any(weight.requires_grad for weight in self.backbone.parameters()):
            self.supports = None  # Their features are about to go stale.
        return super().train(mode)

    def batch_features(self, images: Tensor) -> Features:
        """Of (B, 3, height, width) RGB levels. Each part has the batch as its first axis."""
        images = images.to(self.device, non_blocking=True)
        images = ((images.flip(1) if self.bgr else images) - self.pixel_mean) / self.pixel_std
        mixed = self.dtype == torch.bfloat16 or torch.is_autocast_enabled(self.device.type)

        def run(backbone: Backbone) -> dict[str, Tensor]:
            with torch.autocast(self.device.type, torch.bfloat16, mixed):
                grids = backbone(images.to(self.dtype))
            return {name: grid.permute(0, 2, 3, 1) for name, grid in grids.items()}

        outputs = run(self.backbone)
        cells = list(outputs.values())[-1]
        stacked = outputs.get("layers", cells)
        layers = stacked.view(*stacked.shape[:3], -1, cells.shape[-1])
        second = self.second_backbone
        return Features(cells, None if second is None else list(run(second).values())[-1], layers)

    def features(self, images: Tensor) -> list[Features]:
        parts = ([None] * len(images) if p is None else p for p in self.batch_features(images))
        return list(map(Features, *parts))

    def encode_crops(self, crops: Sequence[Image.Image]) -> Tensor:
        """Square pictures of one size, to (B, H, W, D)."""
        images = torch.stack([image_tensor(crop) for crop in crops])
        return self.batch_features(images).cells

    def encode(self, batched_inputs: Sequence[Inputs]) -> list[Photo]:
        """Photos to detect in. The backbone runs once the supports have set the scale."""
        photos = []
        for inputs in batched_inputs:
            image, size, decode = self.mapper.source(inputs)
            photos.append(Photo(size, decode, inputs.get("file_name", "")))
            if image is not None:
                photos[-1].resized[image.shape[1], image.shape[2]] = image
        return photos

    def _encode(self, wanted: Sequence[tuple[Photo, Size, Box]]) -> None:
        images = []
        for photo, shape, place in wanted:
            if shape not in photo.resized:
                image = photo.decode(max(shape)).resize(shape[::-1], Image.Resampling.BICUBIC)
                photo.resized[shape] = image_tensor(image)
            x0, y0, x1, y1 = (round(share * side) for share, side in zip(place, shape[::-1] * 2))
            images.append(photo.resized[shape][:, y0:y1, x0:x1])
        encoded = grouped(
            images,
            lambda image: image.shape[1:],
            lambda batch: self.features(torch.stack(batch)),
            pixels_per_batch(self.device.type),
        )
        for (photo, shape, place), features in zip(wanted, encoded):
            photo.features[shape, place] = features

    def _covered(self, shape: Size, place: Box, features: Features) -> Box:
        """Pooling floors, so that a photo's cells may stop short of its far edges."""
        stride = list(self.backbone.output_shape().values())[-1].stride
        rows, columns = (min(1, n * stride / side) for n, side in zip(features.cells.shape, shape))
        return (0, 0, columns, rows) if place == WHOLE else place

    def views(
        self, photos: Sequence[Photo], sides: Sequence[int], decoder: Decoder
    ) -> list[list[View]]:
        """Each photo at its long side. What a photo holds already is not computed again."""
        plans = [passes(self.mapper, photo.size, side) for photo, side in zip(photos, sides)]
        steps = dict.fromkeys((photo, *one) for photo, plan in zip(photos, plans) for one in plan)
        new = [step for step in steps if (*step[1:], decoder) not in step[0].views]
        self._encode([step for step in new if step[1:] not in step[0].features])
        features = [photo.features[shape, place] for photo, shape, place in new]
        proposed = grouped(
            features,
            lambda one: one.cells.shape[:2],
            decoder.propose,
            pixels_per_batch(self.device.type) / self.mapper.multiple**2,
        )
        for (photo, shape, place), one, found in zip(new, features, proposed):
            photo.views[shape, place, decoder] = View(self._covered(shape, place, one), one, found)
        return [
            [photo.views[shape, place, decoder] for shape, place in plan]
            for photo, plan in zip(photos, plans)
        ]

    def scale(self, extents: Iterable[Extent] = ()) -> Scale:
        return Scale(self.mapper.long_side, self.least_share, tuple(extents))

    @torch.no_grad()
    def fit(self, examples: Examples, advance: Callable[[], object] = lambda: None) -> Fitted:
        """`advance` is called as each support has been encoded."""
        with without_int8():  # A small error can change which object a support is taken to show.
            return Fitting(self, examples).run(advance)

    def heatmaps(self, views: Sequence[View], value: Any) -> list[Heatmaps]:
        return grouped(
            [view.features for view in views],
            lambda picture: picture.cells.shape,
            lambda batch: self.scorer.score(batch, value),
        )

    @torch.no_grad()
    def detect(
        self, photos: Sequence[Photo], fitted: Fitted, boxes: bool = True, floor: float = 0
    ) -> list[dict[str, Any]]:
        """Each photo's `instances` from `floor` up, the `evidence` of each, its (C, H, W)
        `heatmaps`, and (C,) `logits` to classify by. Without `boxes`, the last two alone.
        """
        views = self.views(
            photos, [long_side(fitted.scale, p.size) for p in photos], fitted.decoder
        )
        scored = iter(self.heatmaps([view for own in views for view in own], fitted.value))
        outputs: list[dict[str, Any]] = []
        for photo, own in zip(photos, views):
            heatmaps = [next(scored) for _ in own]
            logits = torch.stack([one.logits for one in heatmaps]).amax(0)
            outputs.append({"heatmaps": heatmaps[0].maps, "logits": logits.cpu()})
            if boxes:
                found = fitted.found(photo.size, heatmaps, own, floor)
                outputs[-1]["evidence"] = found.evidence
                outputs[-1]["instances"] = Instances(
                    photo.size,
                    pred_boxes=Boxes(found.boxes * torch.tensor(photo.size[::-1] * 2)),
                    scores=found.scores,
                    pred_classes=found.classes,
                )
        return outputs

    def set_supports(self, classes: Sequence[Sequence[Inputs]]) -> None:
        """Choose what to detect: for each class, its mapped support photos."""
        examples = Examples([list(map(Support.of, self.encode(own))) for own in classes])
        self.supports, self.find_supports = self.fit(examples), partial(self._refit, examples)

    def _refit(self, examples: Examples) -> Fitted:
        return self.fit(
            Examples([[one.marked(one.marks) for one in own] for own in examples.classes])
        )

    def _losses(self, episode: Inputs) -> dict[str, Tensor]:
        features = self.features(episode["images"])
        with torch.autocast(self.device.type, enabled=False):
            return self.scorer.losses(features, episode)

    def forward(self, batched_inputs: Sequence[Inputs]) -> dict[str, Tensor] | list[dict[str, Any]]:
        if not self.training:
            return self.detect(self.encode(batched_inputs), self.fitted)
        if "images" not in batched_inputs[0]:
            images = [photo.decode(0) for photo in self.encode(batched_inputs)]
            batched_inputs = [batch_episode(batched_inputs, images, self.episode_mapper)]
        losses = list(map(self._losses, batched_inputs))
        return {key: torch.stack([one[key] for one in losses]).mean() for key in losses[0]}
