"""What each part of the pretrained detector adds, in AP50.

python benchmarks/ablation.py --voc 600 --voc-draws 2 --dataset coco chess --fields fields
"""

import argparse
from collections.abc import Sequence

import numpy as np
import torch
from sets import Photos, add_set_arguments, load_sets

from starnet_d2.config import apply_overrides
from starnet_d2.engine.predictor import detector_config
from starnet_d2.engine.weights import new_model
from starnet_d2.errors import exit_on_error
from starnet_d2.evaluation.draws import SupportDraw
from starnet_d2.modeling import StarNet
from starnet_d2.modeling.decoders import Decoder, build_decoder
from starnet_d2.modeling.locator import Locator
from starnet_d2.modeling.photo import Examples, Support
from starnet_d2.output.tables import table

VARIANTS: dict[str, list[object]] = {
    "everything": [],
    "no votes: cut the heatmap": ["MODEL.BOXES.DECODER", "cut"],
    "no agreement among supports": ["MODEL.LOCATOR.AGREEMENT", 0.0],
    "no rivalry with other classes": ["MODEL.LOCATOR.RIVALRY", 0.0],
    "no preference for quality": ["MODEL.LOCATOR.QUALITY", 0.0],
    "no doubt about small candidates": ["MODEL.VOTES.SMALL", 0.0],
    "no margin": ["MODEL.VOTES.MARGIN", 0.0],
    "no background from the supports": ["MODEL.PROTOTYPE.BACKGROUND", 0.0],
    "no ordinary cells": ["MODEL.PROTOTYPE.ORDINARY", 0.0],
    "no second opinions on parts": ["MODEL.VOTES.NESTING", 1.01],
    "no mosaics": ["INPUT.MOSAIC", 0.0],
    "no scale from the supports": ["INPUT.LEAST_OBJECT", 0.0],
}


class Bench:
    """One model whose settings change, so that all variants share the backbone's passes."""

    def __init__(self) -> None:
        self.cfg = detector_config()
        self.model: StarNet = new_model(self.cfg)
        self.decoders, self.photos = dict[str, Decoder](), Photos()
        self.supports: dict[str, Support] = {}

    def vary(self, overrides: Sequence[object]) -> None:
        self.cfg.merge_from_other_cfg(detector_config())
        apply_overrides(self.cfg, overrides)
        self.model.mosaic = self.cfg.INPUT.MOSAIC
        model, votes = self.model, self.cfg.MODEL.VOTES
        kind = f"{self.cfg.MODEL.BOXES.DECODER} {votes.SMALL} {votes.MARGIN}"
        decoder = build_decoder(self.cfg, model.backbone).to(model.device).eval()
        model.decoder = self.decoders.setdefault(kind, decoder)
        model.locator, model.least_share = (
            Locator.from_config(self.cfg),
            self.cfg.INPUT.LEAST_OBJECT,
        )

    def examples(self, draw: SupportDraw) -> Examples:
        files = [[record["file_name"] for record in own] for own in draw.supports]
        for file in {file for own in files for file in own} - set(self.supports):
            self.supports[file] = Support.of(self.photos.of(self.model, file))
        return Examples([[self.supports[file] for file in own] for own in files])

    def ap50(self, draw: SupportDraw) -> float:
        examples = self.examples(draw)
        for photo in examples.supports:  # Fitting would drop the layers, which other decoders need.
            photo.forget_layers = lambda: None  # type: ignore[method-assign]
        return self.photos.ap50(self.model, self.model.fit(examples), draw.test)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_set_arguments(parser)
    sets, bench = load_sets(parser.parse_args()), Bench()
    rows = []
    for name, overrides in VARIANTS.items():
        bench.vary(overrides)
        means = (
            np.mean([bench.ap50(one) for own in draws for one in own]) for draws in sets.values()
        )
        rows.append([name, *(f"{mean:.1f}" for mean in means)])
    print(table(rows, ["variant", *sets]))


if __name__ == "__main__":
    with exit_on_error():
        main()
