"""What each part of the pretrained detector adds, and what its errors are.

python benchmarks/ablation.py voc_2007_test_novel1 voc_2007_test_novel2 voc_2007_test_novel3
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from detectron2.structures import Boxes, Instances, pairwise_ioa, pairwise_iou

from starnet_d2.data.catalog import load_split
from starnet_d2.data.records import Record
from starnet_d2.engine.encoding import encode_once, encode_records
from starnet_d2.engine.predictor import detector_config
from starnet_d2.engine.trials import Trial, subset
from starnet_d2.engine.weights import new_model
from starnet_d2.evaluation import build_evaluator
from starnet_d2.evaluation.matching import match_photo
from starnet_d2.modeling.structures import Examples, Features
from starnet_d2.output.tables import table
from starnet_d2.presets import MIN_SCORE
from starnet_d2.workflows.evaluate import scorable
from starnet_d2.workflows.protocols import verified_trials

BOXES, PROTOTYPE = "MODEL.BOXES.", "MODEL.PROTOTYPE."
FULL, NO_REGIONS, NO_OBJECTNESS = "everything", "no regions: cut the heatmap", "no objectness"
VARIANTS: dict[str, list[object]] = {
    FULL: [],
    NO_REGIONS: [BOXES + "SHRINK", 1.0, BOXES + "LEVEL", 0.55],
    "no closure": [BOXES + "CLOSURE", 0.0],
    "no spread": [BOXES + "SPREAD", 0.0],
    "no penalty on small regions": [BOXES + "SMALL", 0.0],
    "no penalty on nested regions": [BOXES + "NESTING", 1.0],
    "no polish": [BOXES + "POLISH", False],
    "no rivalry": [BOXES + "RIVALRY", 0.0],
    "no penalty on oversize": [BOXES + "OVERSIZE", 0.0],
    NO_OBJECTNESS: [PROTOTYPE + "OBJECTNESS", False],
    "no agreement among supports": [PROTOTYPE + "AGREEMENT", 0.0],
    "no novelty": [PROTOTYPE + "NOVELTY", 0.0],
    "no statistics of the user's own": [PROTOTYPE + "OWN_STATISTICS", False],
    "no zoom": [PROTOTYPE + "ZOOM", 1.0],
    "no second look": [PROTOTYPE + "LOOK_ALIKE", 2.0],
}


def error_kinds(found: Instances, record: Record) -> list[str]:
    """What became of the photo and of each box at the default threshold."""
    found = found[found.scores >= MIN_SCORE]
    objects = record["annotations"]
    kinds = []
    if record["labels"] or not objects:
        kinds.append(
            f"photos {'of a' if objects else 'of no'} class, {'' if len(found) else 'not '}boxed"
        )
    truth = Boxes(torch.tensor([one["bbox"] for one in objects]).view(-1, 4))
    labels = torch.tensor([one["category_id"] for one in objects])
    for index, outcome in enumerate(match_photo(found, record, [0.5]).outcomes[0]):
        box, own = found.pred_boxes[index], labels == found.pred_classes[index]
        overlaps, covered = pairwise_iou(truth, box)[:, 0], pairwise_ioa(box, truth)[0]
        tests = {
            "right": outcome != 0,
            "a second box on an object": (overlaps[own] > 0.5).any(),
            "another of the classes": (overlaps > 0.5).any(),
            "a group of objects": (covered[own] > 0.5).sum() > 1,
            "a part of an object": (pairwise_ioa(truth, box)[own] > 0.7).any(),
            "too large or shifted": (overlaps[own] > 0.1).any(),
            "something else": True,
        }
        kinds.append("boxes: " + next(kind for kind, holds in tests.items() if holds))
    return kinds


class Variant:
    def __init__(self, name: str, trials: Sequence[Trial], photos: dict[str, Features]) -> None:
        self.name, self.trials = name, trials
        self.model = new_model(detector_config(overrides=VARIANTS[name]))
        self.evaluators = [build_evaluator(trial.test) for trial in trials]
        self.errors: Counter[str] = Counter()

        def support(record: Record) -> Any:
            photo = photos[record["file_name"]]
            if (key := name == NO_OBJECTNESS) not in photo.cache:
                photo.cache[key] = self.model.scorer.remember(photo)
            return photo.cache[key]

        shown = (
            [[support(record) for record in own] for own in trial.supports] for trial in trials
        )
        self.fitted = [self.model.fit(Examples(classes)) for classes in shown]

    def process(self, photo: Features, records: Sequence[Record | None]) -> None:
        for fitted, evaluator, record in zip(self.fitted, self.evaluators, records):
            if record is None:
                continue
            seen = self.model.sized_for(photo, fitted)
            if self.name == NO_REGIONS:
                seen = replace(seen, regions=None)
            outputs = self.model.detect([seen], fitted)
            if self.name == NO_REGIONS:  # A cut region's score says nothing of its heat.
                found = outputs[0]["instances"]
                found.scores = (
                    found.scores * outputs[0]["heatmaps"].amax((1, 2))[found.pred_classes]
                )
            evaluator.process([record], outputs)
            if self.name == FULL:
                self.errors.update(error_kinds(outputs[0]["instances"], record))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--layout")
    parser.add_argument("--shots", type=int, default=5)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--photos", type=int, default=1000)
    args = parser.parse_args()

    trials = []
    for name in args.datasets:
        split = load_split(name, args.layout)
        split, _ = scorable(split._replace(test=subset(split.test, args.photos)), args.shots)
        trials += verified_trials(split, [args.shots], args.draws, 0)
    cfg = detector_config()
    model = new_model(cfg)
    drawn = (record for trial in trials for own in trial.supports for record in own)
    supports = encode_once(cfg, model, drawn, "Supports", lambda photo: photo)
    variants = [Variant(name, trials, supports) for name in VARIANTS]
    by_file = [{record["file_name"]: record for record in trial.test.records} for trial in trials]
    scored = list({file: record for own in by_file for file, record in own.items()}.values())
    for batch in encode_records(cfg, model, scored, "Scoring"):
        for record, photo in zip(*batch):
            for variant in variants:
                variant.process(photo, [own.get(record["file_name"]) for own in by_file])

    rows = []
    for variant in variants:
        figures = np.array(
            [evaluator.evaluate()["bbox"]["AP50"] for evaluator in variant.evaluators]
        )
        draws = figures.reshape(-1, args.draws).mean(0)
        rows.append([variant.name, f"{draws.mean():.1f} ± {draws.std(ddof=1):.1f}"])
    print(table(rows, ["variant", "AP50"]), end="\n\n")
    print(table(sorted(variants[0].errors.items()), [f"at a score of {MIN_SCORE}", "count"]))


if __name__ == "__main__":
    main()
