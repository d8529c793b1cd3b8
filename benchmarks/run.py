"""Timings, each beside a yardstick from the same run. Run it on an idle machine.

It reads VOC 2007 from $DETECTRON2_DATASETS. Name sections to run only those.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from detectron2.data.datasets import load_coco_json
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor
from PIL import Image
from timing import hardware, seconds

from starnet_d2 import StarNetPredictor, load_config
from starnet_d2.data.catalog import load_split
from starnet_d2.data.episodes import EpisodeSampler, draw_supports
from starnet_d2.data.readers import read_dataset
from starnet_d2.data.records import drawn_boxes, verified
from starnet_d2.data.supports import Given
from starnet_d2.engine.predictor import detector_config
from starnet_d2.engine.weights import new_model
from starnet_d2.errors import exit_on_error
from starnet_d2.evaluation.encoding import read_supports
from starnet_d2.evaluation.episodic import run_episodes
from starnet_d2.folder import OutputFolder
from starnet_d2.logs import start_logging
from starnet_d2.modeling.scorers.star import StarScorer
from starnet_d2.modeling.structures import Features
from starnet_d2.output.report import Report
from starnet_d2.output.tables import table
from starnet_d2.presets import MIN_SCORE, PRESETS

PAPER = "paper/starnet_voc_5shot.yaml"

#: What was timed, its seconds, the yardstick, and the yardstick's seconds.
Row = tuple[str, float, str, float | None]


def head_seconds(side: int, shots: int, precision: str, queries: int = 20) -> float:
    """Both stages and iterative NMS for one query of a 5-way episode, on 640 channels."""
    scorer = StarScorer(
        load_config(None, ["MODEL.PRECISION", precision, "MODEL.DEVICE", "cpu"]), 640
    )
    grids = torch.randn(
        5 * shots + queries, side, side, 640, generator=torch.Generator().manual_seed(0)
    )
    photos = list(map(Features, grids))
    labels = torch.arange(5).repeat_interleave(shots)

    def run() -> None:
        scorer.match(photos[-queries:], scorer.supports(photos[:-queries], labels, 5))

    return seconds(run, 7) / queries


def head(_: Path) -> Iterator[Row]:
    for side, shots in ((10, 1), (10, 5), (16, 5)):
        auto, exact = (head_seconds(side, shots, precision) for precision in ("auto", "float32"))
        yield f"star head, a query, {side}×{side}, {shots}-shot", auto, "float32", exact


def faster_rcnn() -> DefaultPredictor:
    """TFA's architecture at its own size, in float32. Its weights are random, and cost the same."""
    settings = [
        "MODEL.WEIGHTS",
        "",
        "MODEL.PRECISION",
        "float32",
        "MODEL.ROI_HEADS.NUM_CLASSES",
        20,
    ]
    return DefaultPredictor(load_config("tfa/voc_split1_base.yaml", settings))


def voc_photos() -> tuple[dict[str, list[str]], list[str]]:
    """Five supports for each of five classes, and 16 queries."""
    split = load_split("voc_2007_val_novel1")
    drawn = zip(split.test.classes, draw_supports(split.support, 5, 0))
    supports = {name: [record["file_name"] for record in own] for name, own in drawn}
    return supports, [record["file_name"] for record in split.test.records[:16]]


def per_photo(
    predictor: StarNetPredictor, files: list[str], scratch: Path, repeats: int = 2
) -> float:
    """From the file to its boxes and its entry in the report."""

    def run() -> None:
        with OutputFolder(tempfile.mkdtemp(dir=scratch), []) as folder:
            report = Report(folder, predictor.fitted, MIN_SCORE, str)
            for file, result in zip(files, predictor.stream(files, report.lowest_score)):
                assert isinstance(result, tuple)
                report.result(file, *result)

    return seconds(run, repeats) / len(files)


def windows(predictor: StarNetPredictor, files: list[str], scratch: Path) -> Iterator[Row]:
    """A photo so much larger than the supports that it is seen in windows."""
    model, wide = predictor.model, str(scratch / "wide.jpg")
    Image.fromarray(np.tile(np.asarray(Image.open(files[0])), (6, 6, 1))).save(wide)
    result = next(predictor.stream([wide]))
    assert isinstance(result, tuple)
    images = [
        torch.zeros(1, 3, *(14 * n for n in view.features.cells.shape[:2]))
        for view in result[0].views.values()
    ]
    passes = seconds(lambda: list(map(model.batch_features, images)), 2)
    yield (
        f"a photo of {len(images)} passes",
        per_photo(predictor, [wide], scratch),
        "those alone",
        passes,
    )


def detector(scratch: Path) -> Iterator[Row]:
    supports, files = voc_photos()
    yardstick = faster_rcnn()
    yardstick(read_image(files[0], "BGR"))
    rcnn = seconds(lambda: [yardstick(read_image(f, "BGR")) for f in files], 1, False) / len(files)

    for preset, precision in [(p, "auto") for p in PRESETS] + [
        ("fast", "float32"),
        ("default", "float32"),
    ]:
        predictor = StarNetPredictor(detector_config(preset, None, ["MODEL.PRECISION", precision]))
        predictor.add_classes(supports)
        ours = per_photo(predictor, files, scratch, 1 if precision == "float32" else 2)
        yield f"{preset}, {precision}, a photo to boxes and report", ours, "ResNet-101 FPN", rcnn
        if (preset, precision) == ("default", "auto"):
            model = predictor.model
            images = [
                model.mapper({"file_name": f})["image"][None].to(model.device) / 255 for f in files
            ]
            passes = seconds(lambda: list(map(model.backbone, images)), 2) / len(files)  # noqa: B023
            yield "the same", ours, "its backbone alone", passes
            yield from windows(predictor, files, scratch)
            predictor.save(scratch / "detector.pt")
            huge = str(scratch / "huge.jpg")
            Image.open(files[0]).resize((8192, 6144), Image.Resampling.BICUBIC).save(
                huge, quality=92
            )
            decoding = seconds(lambda: Image.open(huge).load(), 2)  # noqa: B023
            yield (
                "a 50-megapixel JPEG",
                per_photo(predictor, [huge], scratch),
                "decoding it",
                decoding,
            )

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


def classes(scratch: Path) -> Iterator[Row]:
    """Each of VOC's classes stands in five times, so that every class has look-alikes. Both
    detectors work at one size.
    """
    few, files = voc_photos()
    voc = load_split("voc_2007_val_all1").support
    many = {
        f"{name} {part}": [record["file_name"] for record in own[part::5]]
        for name, own in zip(voc.classes, draw_supports(voc, 5, 0))
        for part in range(5)
    }
    times = []
    for supports in (many, few):
        predictor = StarNetPredictor(detector_config(overrides=["INPUT.LEAST_OBJECT", 0.0]))
        predictor.add_classes(supports)
        times.append(per_photo(predictor, files, scratch))
    yield "default, a photo, 100 classes", times[0], "5 classes", times[1]


def boxes(_: Path) -> Iterator[Row]:
    split = load_split("voc_2007_val_novel1")
    given = [
        Given(r["file_name"], [name], [(name, box) for n, box in drawn_boxes(r) if n == label])
        for label, (name, own) in enumerate(
            zip(split.test.classes, draw_supports(split.support, 5, 0))
        )
        for r in verified([split.support.with_records(own)])[0].records
    ]

    def fit(given: list[Given]) -> None:
        predictor = StarNetPredictor()
        predictor.add(given)
        assert predictor.fitted

    plain = [one._replace(boxes=()) for one in given]
    took = [seconds(partial(fit, own), 1, False) for own in (given, plain)]
    yield "25 photos with boxes, to a detector", took[0], "without boxes", took[1]


def episodes(_: Path) -> Iterator[Row]:
    """The paper's detection protocol, with as many classes as VOC has."""
    cfg, dataset = load_config(PAPER), load_split("voc_2007_val_all1").test
    model = new_model(cfg)
    for shots in (1, 5):
        drawn = list(map(EpisodeSampler(dataset, 5, shots, 5), range(500)))
        if shots == 1:
            used = [record for one in drawn for record in one.supports + one.queries]
            passes = seconds(partial(read_supports, cfg, model, used, "Encoding"), 1, False)
        ours = seconds(partial(run_episodes, cfg, model, [drawn], True), 1, False)
        yield f"ResNet-12, 500 {shots}-shot episodes", ours, "encoding their photos", passes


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


SECTIONS = {
    "head": head,
    "detector": detector,
    "classes": classes,
    "boxes": boxes,
    "episodes": episodes,
    "data": data,
}


@torch.no_grad()
def main() -> None:
    start_logging(plain=True)
    print(hardware())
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
