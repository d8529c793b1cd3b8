"""Timings, each beside a yardstick from the same run. Run it on an idle machine.

It reads VOC 2007 from $DETECTRON2_DATASETS. Name sections to run only those.
"""

import json
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import numpy as np
import torch
from detectron2.config import get_cfg
from detectron2.data.datasets import load_coco_json
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor
from PIL import Image

from starnet_d2 import StarNetPredictor, load_config
from starnet_d2.data.catalog import load_split
from starnet_d2.data.episodes import EpisodeSampler, draw_supports
from starnet_d2.data.readers import read_dataset
from starnet_d2.engine.predictor import detector_config
from starnet_d2.errors import exit_on_error
from starnet_d2.logs import start_logging
from starnet_d2.modeling.precision import compute_dtype
from starnet_d2.modeling.scorers.star import StarScorer
from starnet_d2.modeling.structures import Examples, Features
from starnet_d2.output.folder import OutputFolder
from starnet_d2.output.report import Report
from starnet_d2.output.tables import table
from starnet_d2.presets import MIN_SCORE, PRESETS

#: What was timed, its seconds, the yardstick, and the yardstick's seconds.
Row = tuple[str, float, str, float | None]


def seconds(run: Callable[[], object], repeats: int = 3, warm: bool = True) -> float:
    times = []
    for _ in range(repeats + warm):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return median(times[warm:])


def head_seconds(side: int, shots: int, precision: str, queries: int = 20) -> float:
    """Both stages and iterative NMS for one query of a 5-way episode, on 640 channels."""
    scorer = StarScorer(
        load_config(None, ["MODEL.PRECISION", precision, "MODEL.DEVICE", "cpu"]), 640
    )
    grids = torch.randn(
        5 * shots + queries, side, side, 640, generator=torch.Generator().manual_seed(0)
    )
    photos = [Features(grid, (side, side)) for grid in grids]
    examples = Examples([photos[way * shots : (way + 1) * shots] for way in range(5)])
    return seconds(lambda: scorer.match(photos[-queries:], scorer.fit(examples)), 7) / queries


def head(_: Path) -> Iterator[Row]:
    for side, shots in ((10, 1), (10, 5), (16, 5)):
        auto, exact = (head_seconds(side, shots, precision) for precision in ("auto", "float32"))
        yield f"star head, a query, {side}×{side}, {shots}-shot", auto, "float32", exact


def faster_rcnn() -> DefaultPredictor:
    """TFA's architecture at its own size, in float32. Its weights are random, and cost the same."""
    cfg, levels = get_cfg(), ["2", "3", "4", "5"]
    cfg.merge_from_list(
        [
            *("MODEL.DEVICE", load_config().MODEL.DEVICE, "MODEL.PIXEL_STD", [57.0] * 3),
            *("MODEL.BACKBONE.NAME", "build_resnet_fpn_backbone", "MODEL.RESNETS.DEPTH", 101),
            *("MODEL.RESNETS.OUT_FEATURES", [f"res{level}" for level in levels]),
            *("MODEL.FPN.IN_FEATURES", [f"res{level}" for level in levels]),
            *("MODEL.ANCHOR_GENERATOR.SIZES", [[32], [64], [128], [256], [512]]),
            *("MODEL.RPN.IN_FEATURES", [f"p{level}" for level in [*levels, "6"]]),
            *("MODEL.RPN.PRE_NMS_TOPK_TEST", 1000, "MODEL.ROI_HEADS.NAME", "StandardROIHeads"),
            *("MODEL.ROI_HEADS.IN_FEATURES", [f"p{level}" for level in levels]),
            *("MODEL.ROI_HEADS.NUM_CLASSES", 20, "MODEL.ROI_BOX_HEAD.NAME", "FastRCNNConvFCHead"),
            *("MODEL.ROI_BOX_HEAD.NUM_FC", 2, "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION", 7),
        ]
    )
    predictor = DefaultPredictor(cfg)
    for name, buffer in predictor.model.named_buffers():
        if name.endswith("conv3.norm.weight"):
            buffer.mul_(0.1)  # Keeps activations in a trained network's range.
    return predictor


def detector(scratch: Path) -> Iterator[Row]:
    split = load_split("voc_2007_val_novel1")
    drawn = zip(split.test.classes, draw_supports(split.support, 5, 0))
    supports = {name: [record["file_name"] for record in own] for name, own in drawn}
    files = [record["file_name"] for record in split.test.records[:16]]
    yardstick = faster_rcnn()
    yardstick(read_image(files[0], "BGR"))
    rcnn = seconds(lambda: [yardstick(read_image(f, "BGR")) for f in files], 1, False) / len(files)

    def per_photo(predictor: StarNetPredictor) -> float:
        folder = OutputFolder(scratch / "report", [])
        report = Report(folder, predictor.cfg, predictor.model, predictor.fitted, MIN_SCORE)

        def run() -> None:
            for file, result in zip(files, predictor.stream(files)):
                assert isinstance(result, tuple)
                report.result(file, result[0], result[1]["instances"])

        return seconds(run, 1 if predictor.cfg.MODEL.PRECISION == "float32" else 2) / len(files)

    for preset, precision in [(p, "auto") for p in PRESETS] + [
        ("fast", "float32"),
        ("default", "float32"),
    ]:
        predictor = StarNetPredictor(detector_config(preset, None, ["MODEL.PRECISION", precision]))
        predictor.add_classes(supports)
        ours = per_photo(predictor)
        yield f"{preset}, {precision}, a photo to boxes and report", ours, "ResNet-101 FPN", rcnn
        if (preset, precision) == ("default", "auto"):
            model = predictor.model
            images = [
                model.mapper({"file_name": f})["image"][None].to(model.device) / 255 for f in files
            ]
            passes = seconds(lambda: list(map(model.backbone, images)), 2) / len(files)  # noqa: B023
            yield "the same", ours, "its backbone alone", passes
            predictor.save(scratch / "detector.pt")

    command = [sys.executable, "-m", "starnet_d2"]
    first = [
        *command,
        "detect",
        str(scratch / "detector.pt"),
        files[0],
        "--output",
        str(scratch / "first"),
    ]
    for what, line in (
        ("--help", [*command, "--help"]),
        ("detect, a saved detector and one photo", first),
    ):
        took = seconds(lambda: subprocess.run(line, check=True, capture_output=True), 1, False)  # noqa: B023
        yield f"starnet-d2 {what}", took, "", None


def write_coco(folder: Path, photos: int) -> Path:
    """Seven boxes a photo and 80 classes, as in COCO. The photos are links to a few small files."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number in range(photos):
        if number % 1000 == 0:
            Image.new("RGB", (640, 480)).save(source := folder / f"{number}.jpg")
        else:
            (folder / f"{number}.jpg").hardlink_to(source)
    boxes = zip(
        rng.integers(80, size=7 * photos).tolist(),
        rng.uniform(9, 200, (7 * photos, 4)).round(2).tolist(),
    )
    content = {
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "width": 640, "height": 480} for n in range(photos)
        ],
        "categories": [{"id": label + 1, "name": f"class {label}"} for label in range(80)],
        "annotations": [
            {"id": n, "image_id": n // 7, "category_id": label + 1, "bbox": box, "iscrowd": 0}
            for n, (label, box) in enumerate(boxes)
        ],
    }
    (folder / "labels.json").write_text(json.dumps(content))
    return folder / "labels.json"


def data(scratch: Path) -> Iterator[Row]:
    small, large = write_coco(scratch / "small", 1000), write_coco(scratch / "large", 100_000)
    parsing = seconds(lambda: json.loads(large.read_bytes()), 1, False)
    theirs = seconds(lambda: load_coco_json(str(large), str(large.parent), "large"), 1, False)
    ours = seconds(lambda: read_dataset(large), 1, False)
    yield "reading COCO JSON, 100,000 photos", ours, "json.load + load_coco_json", parsing + theirs
    samplers = [EpisodeSampler(read_dataset(path)["all"], 5, 5, 15) for path in (large, small)]
    at_large, at_small = (seconds(lambda s=s: [s(n) for n in range(300)]) / 300 for s in samplers)  # type: ignore[misc]
    yield "an episode, 100,000 photos", at_large, "1,000 photos", at_small


SECTIONS = {"head": head, "detector": detector, "data": data}


@torch.no_grad()
def main() -> None:
    start_logging(plain=True)
    device = load_config().MODEL.DEVICE
    info = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    processor = next(
        (line.partition(": ")[2] for line in info if "model name" in line), platform.machine()
    )
    print(
        f"{processor}, {torch.get_num_threads()} threads, {device}, "
        f"auto = {compute_dtype('auto', device)}, PyTorch {torch.__version__}"
    )
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or SECTIONS:
            for what, ours, against, theirs in SECTIONS[name](Path(scratch)):
                compared = [f"{1000 * theirs:.2f}", f"{theirs / ours:.2f}"] if theirs else ["", ""]
                rows.append([what, f"{1000 * ours:.2f}", against, *compared])
    print(table(rows, ["work", "ms", "against", "its ms", "its time ÷ ours"]))


if __name__ == "__main__":
    with exit_on_error():
        main()
