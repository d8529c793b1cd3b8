"""What a user might try instead: a COCO-trained detector, fine-tuned on a task's boxes.

python benchmarks/peer.py FIELDS/groceries --minutes 10
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.structures import Boxes, Instances
from PIL import ImageOps
from timing import hardware
from torchvision.ops import box_convert
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from starnet_d2.data.photos import read_photo
from starnet_d2.data.records import Record, drawn_boxes
from starnet_d2.data.tasks import read_task
from starnet_d2.evaluation import build_evaluator
from starnet_d2.modeling.precision import compute_dtype

_SIZE = {"shortest_edge": 448, "longest_edge": 448}
_BATCH = 2


class Peer:
    def __init__(self, name: str, classes: int) -> None:
        self.processor = AutoImageProcessor.from_pretrained(name, size=_SIZE)
        self.model = AutoModelForObjectDetection.from_pretrained(
            name, num_labels=classes, ignore_mismatched_sizes=True, auxiliary_loss=True
        )

    def _outputs(self, images: list[Any], **labels: Any) -> Any:
        with torch.autocast("cpu", enabled=compute_dtype("auto", "cpu") == torch.bfloat16):
            return self.model(**self.processor(images, return_tensors="pt"), **labels)

    def fine_tune(self, records: list[Record], minutes: float) -> int:
        """AdamW on flipped photos, with the backbone frozen and the rate falling as a cosine."""
        weights = dict(self.model.train().named_parameters())
        for name in [name for name in weights if "backbone" in name]:
            weights.pop(name).requires_grad_(False)
        fresh = [weights.pop(name) for name in list(weights) if "class" in name]
        groups = [{"params": list(weights.values()), "peak": 1e-4}, {"params": fresh, "peak": 2e-3}]
        optimizer, rng = torch.optim.AdamW(groups, fused=True), np.random.default_rng(0)
        start, steps = time.perf_counter(), 0
        while (spent := (time.perf_counter() - start) / (60 * minutes)) < 1:
            images, labels = [], []
            for number, flip in zip(
                rng.integers(len(records), size=_BATCH), rng.integers(2, size=_BATCH)
            ):
                image, (classes, corners) = (
                    read_photo(records[number]["file_name"])[0],
                    zip(*drawn_boxes(records[number])),
                )
                boxes = box_convert(torch.tensor(corners), "xyxy", "cxcywh")
                boxes[:, 0] = (flip - boxes[:, 0]).abs()
                images.append(ImageOps.mirror(image) if flip else image)
                labels.append({"class_labels": torch.tensor(classes), "boxes": boxes})
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * (1 + np.cos(np.pi * spent)) / 2
            self._outputs(images, labels=labels).loss.backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()
            steps += 1
        self.model.eval()
        return steps

    @torch.no_grad()
    def __call__(self, file: str) -> Instances:
        image, size = read_photo(file)
        outputs = self._outputs([image])
        outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
        [found] = self.processor.post_process_object_detection(outputs, 0, [size])
        return Instances(
            size,
            pred_boxes=Boxes(found["boxes"]),
            scores=found["scores"],
            pred_classes=found["labels"],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    args = parser.parse_args()
    torch.manual_seed(0)
    labelled, test = read_task(args.task)
    peer, evaluator = Peer(args.model, len(test.classes)), build_evaluator(test)
    steps, start = peer.fine_tune(labelled.records, args.minutes), time.perf_counter()
    for record in test.records:
        evaluator.process([record], [{"instances": peer(record["file_name"])}])
    took = (time.perf_counter() - start) / len(test.records)
    print(hardware())
    print(f"{steps} steps, AP50 {evaluator.evaluate()['bbox']['AP50']:.1f}, {took:.2f} s a photo")


if __name__ == "__main__":
    main()
