"""`GeneralizedRCNN`, with TFA's freezing and with the frozen work done once."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import (
    META_ARCH_REGISTRY,
    Backbone,
    GeneralizedRCNN,
    build_backbone,
    build_proposal_generator,
    build_roi_heads,
    detector_postprocess,
)
from detectron2.modeling.backbone.resnet import BasicStem, BottleneckBlock
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from ..data.mapper import Inputs
from ..data.photos import Size
from ..errors import InputError, listing
from ..modeling.precision import compute_dtype
from .cache import FeatureCache
from .heads import Predictor
from .mapper import BoxMapper
from .neck import Neck

#: Fine-tuning keeps the box features of this many views of its photos, about 1.5 MB each.
_MOST_VIEWS = 1000


class Proposals(NamedTuple):
    """One photo, as far as the part that fine-tuning leaves alone takes it."""

    boxes: Instances
    features: Tensor  # (R, D)
    size: Size  # The photo as displayed.


class Head(NamedTuple):
    """A predictor, and for each of its classes the label to give, or -1 to drop it."""

    predictor: Predictor
    labels: Tensor


def _in_float32(module: nn.Module, inputs: Any, output: Any) -> Any:
    """Detectron2 computes boxes in the type of these outputs, and bfloat16 is too coarse."""
    if isinstance(output, dict):
        return {name: value.float() for name, value in output.items()}
    return tuple([level.float() for level in levels] for levels in output)


@META_ARCH_REGISTRY.register()
class TFA(GeneralizedRCNN):
    """With a backbone that is fetched and frozen, that is `trunk`, and `backbone` is a neck."""

    @configurable
    def __init__(
        self,
        *,
        trunk: Backbone | None,
        classes: Sequence[str],
        frozen: Sequence[str],
        mapper: BoxMapper,
        dtype: torch.dtype,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.trunk, self.classes, self.frozen = trunk, list(classes), frozen
        self.mapper, self.dtype = mapper, dtype
        self.cache: FeatureCache | None = None
        self._views: dict[Hashable, tuple[Instances, Tensor]] = {}
        for name in frozen:
            self.get_submodule(name).requires_grad_(False)
        for module in (self.backbone, self.proposal_generator.rpn_head):
            module.register_forward_hook(_in_float32)
        # Until weights are loaded, frozen norms do not normalise: this keeps the signal finite.
        for module in self.backbone.modules():
            if isinstance(module, BasicStem):
                nn.init.constant_(module.conv1.norm.weight, 1 / 64)
            elif isinstance(module, BottleneckBlock):
                nn.init.constant_(module.conv3.norm.weight, 0.1)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        model, trunk, backbone = cfg.MODEL, None, build_backbone(cfg)
        if getattr(backbone, "pretrained", False):
            trunk, backbone = backbone, Neck(cfg, backbone.output_shape()["cells"])
        frozen = {
            "backbone": model.BACKBONE.FREEZE,
            "proposal_generator": model.PROPOSAL_GENERATOR.FREEZE,
            "roi_heads.box_head": model.ROI_HEADS.FREEZE_FEAT,
        }
        return {
            "trunk": trunk,
            "backbone": backbone,
            "proposal_generator": build_proposal_generator(cfg, backbone.output_shape()),
            "roi_heads": build_roi_heads(cfg, backbone.output_shape()),
            "pixel_mean": model.PIXEL_MEAN,
            "pixel_std": model.PIXEL_STD,
            "classes": model.TFA.CLASSES,
            "frozen": [name for name, chosen in frozen.items() if chosen],
            "mapper": BoxMapper.from_config(cfg),
            "dtype": compute_dtype(model.PRECISION, model.DEVICE),
        }

    def train(self, mode: bool = True) -> "TFA":
        super().train(mode)
        if "backbone" in self.frozen:
            self.backbone.eval()
        return self

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)

    def _run_trunk(self, image: Tensor) -> Tensor:
        assert self.trunk is not None
        pixels = (image.to(self.device) - self.pixel_mean) / self.pixel_std
        return self.trunk(pixels[None])["cells"][0]

    def _cells(self, inputs: Inputs) -> Tensor:
        """(D, H, W). A caller that has run the same backbone may pass them as `cells`."""
        if "cells" in inputs:
            return inputs["cells"]
        if self.cache:
            return self.cache.get(inputs["image"], self._run_trunk).to(self.device)
        return self._run_trunk(inputs["image"])

    def preprocess_image(self, batched_inputs: Sequence[Inputs]) -> ImageList:
        """With a trunk, its cells stand in for the pixels. It sees each photo unpadded."""
        if self.trunk is None:
            return super().preprocess_image(batched_inputs)
        padded = ImageList.from_tensors(list(map(self._cells, batched_inputs))).tensor
        return ImageList(padded, [tuple(inputs["image"].shape[1:]) for inputs in batched_inputs])

    def _propose(self, inputs: Inputs) -> tuple[Instances, Tensor]:
        """One photo's proposals, labelled and sampled if training, and their box features."""
        targets = [inputs["instances"].to(self.device)] if self.training else None
        images = self.preprocess_image([inputs])
        with torch.no_grad(), self._autocast():
            features = self.backbone(images.tensor)
            proposals, _ = self.proposal_generator(images, features, targets)
            if self.training:
                proposals = self.roi_heads.label_and_sample_proposals(proposals, targets)
            return proposals[0], self.roi_heads.box_features(features, proposals[0].proposal_boxes)

    def _view(self, inputs: Inputs) -> tuple[Instances, Tensor]:
        if inputs["view"] in self._views:
            return self._views[inputs["view"]]
        with torch.random.fork_rng([]):  # The same sample, whether or not the run was resumed.
            torch.default_generator.manual_seed(0)
            view = self._propose(inputs)
        if len(self._views) < _MOST_VIEWS:
            self._views[inputs["view"]] = view
        return view

    def forward(self, batched_inputs: Sequence[Inputs]) -> Any:
        if self.training and self.trunk is not None and len(self.frozen) == 3:
            proposals, features = zip(*map(self._view, batched_inputs))
            predictor = self.roi_heads.box_predictor
            return predictor.losses(predictor(torch.cat(features)), proposals)
        with self._autocast():
            return super().forward(batched_inputs)

    def head(self, classes: Sequence[str]) -> Head:
        """The predictor, set to report these classes, numbered in this order."""
        if unknown := [name for name in classes if name not in self.classes]:
            raise InputError(
                f"This TFA model has not learnt {listing(unknown)}, so they would score 0. "
                "Fine-tune it on them (MODEL.TFA.SHOTS), and test the model that this writes."
            )
        labels = [classes.index(name) if name in classes else -1 for name in self.classes]
        return Head(self.roi_heads.box_predictor, torch.tensor(labels))

    def encode(self, batched_inputs: Sequence[Inputs]) -> list[Proposals]:
        return [Proposals(*self._propose(i), (i["height"], i["width"])) for i in batched_inputs]

    def detect(self, photos: Sequence[Proposals], head: Head) -> list[dict[str, Instances]]:
        """Models that were fine-tuned from one base can share `encode`, each with its own head."""
        outputs = []
        for photo in photos:
            [found], _ = head.predictor.inference(head.predictor(photo.features), [photo.boxes])
            found = detector_postprocess(found, *photo.size).to("cpu")
            found.pred_classes = head.labels[found.pred_classes]
            outputs.append({"instances": found[found.pred_classes >= 0]})
        return outputs
