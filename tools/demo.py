"""What `make demo` runs: the pretrained detector on real photos, then StarNet from nothing."""

import shutil
import sys
from importlib.resources import files
from pathlib import Path

import torch
from detectron2.structures import Boxes, Instances
from PIL import Image
from torch import Tensor

from starnet_d2 import InputError, StarNetPredictor, load_config
from starnet_d2.data.catalog import load_split
from starnet_d2.data.episodes import draw_supports
from starnet_d2.data.listing import list_photos
from starnet_d2.data.scenes import BASE, NOVEL, write_scenes
from starnet_d2.engine.predictor import detector_config
from starnet_d2.errors import exit_on_error
from starnet_d2.logs import start_logging
from starnet_d2.output.pictures import contact_sheet, with_boxes, with_heatmap
from starnet_d2.workflows.detect import DetectorSource, Options, detect
from starnet_d2.workflows.experiment import run_experiment

#: Parts of scikit-image's photo of coins from Pompeii (Brooklyn Museum; no known restrictions).
COINS = {
    "figure": ((186, 24, 244, 78), (298, 10, 370, 78)),
    "head": ((300, 152, 384, 230), (74, 168, 130, 222)),
}


def draw(predictor: StarNetPredictor, queries: list[str], path: Path) -> None:
    """Each photo with its boxes, above the heatmap of its likeliest class."""
    boxed, heated = [], []
    for file, output in zip(queries, predictor.predict_batch(queries)):
        with Image.open(file) as photo:
            boxed.append(with_boxes(photo, output["instances"], predictor.classes))
            heated.append(with_heatmap(photo, output["heatmaps"][output["logits"].argmax()]))
    contact_sheet([boxed, heated]).save(path, quality=88)
    print(f"Boxes and heatmaps: {path}")


def explain(predictor: StarNetPredictor, photo: Image.Image, path: Path) -> None:
    """A support's object, and then a query's heat, its votes, and one box with its voters."""
    model, fitted = predictor.model, predictor.fitted
    support, located = fitted.examples.classes[0][0].decode(0), fitted.located[0][0].objects
    result = next(predictor.stream([photo], predictor.min_score))
    assert isinstance(result, tuple)
    view, found = (
        model.views([result[0]], [model.mapper.long_side], fitted.decoder)[0][0],
        result[1],
    )
    voted = view.candidates.quality @ view.candidates.voters

    def boxed(picture: Image.Image, boxes: Tensor, title: str) -> Image.Image:
        labels = torch.zeros(len(boxes), dtype=torch.long)
        shares = Instances((1, 1), pred_boxes=Boxes(boxes.cpu()), pred_classes=labels)
        return with_boxes(picture, shares, [""], title)

    best = found["instances"].pred_boxes.tensor[:1] / torch.tensor(photo.size * 2)
    tiles = [
        boxed(support, located.boxes, "1. a support's object"),
        boxed(with_heatmap(photo, found["heatmaps"][0]), best[:0], "2. the class's heat"),
        boxed(
            with_heatmap(photo, voted.view(found["heatmaps"][0].shape)),
            view.candidates.boxes[:26],
            "3. votes that agree",
        ),
        boxed(with_heatmap(photo, found["evidence"][0].cells), best, "4. a box and its voters"),
    ]
    contact_sheet([tiles]).save(path, quality=88)


@torch.no_grad()
def pretrained(folder: Path) -> None:
    print("\n1. The pretrained detector, from four parts of a photo, on all of it")
    photo = Image.open(str(files("skimage") / "data" / "coins.png")).convert("RGB")
    for name, parts in COINS.items():
        (folder / "supports" / name).mkdir(parents=True)
        for number, part in enumerate(parts):
            photo.crop(part).save(folder / "supports" / name / f"{number}.png")
    (photo := photo.resize((768, 606), Image.Resampling.BICUBIC)).save(
        query := folder / "coins.png"
    )
    source = DetectorSource(str(folder / "supports"))
    detect(source, [query], folder, Options(draw=True))
    explain(source.open(), photo, folder / "method.jpg")
    print(f"Report: {folder / 'report.html'}. Boxes: {folder / 'drawn' / 'coins.jpg'}")


def from_nothing(folder: Path) -> None:
    print("\n2. StarNet, trained on image-level labels and scored on classes that it never saw")
    base, novel = (
        write_scenes(folder / "base", BASE, 40, 0),
        write_scenes(folder / "novel", NOVEL, 30, 1),
    )
    places = ["DATASETS.TRAIN", str(base), "DATASETS.TEST", str(novel), "OUTPUT_DIR", str(folder)]
    run_experiment(load_config("quick/starnet_scenes.yaml", places))
    predictor = StarNetPredictor(detector_config(weights=folder / "model_best.pth"), min_score=0.35)
    dataset = load_split(novel).test
    supports = [[record["file_name"] for record in own] for own in draw_supports(dataset, 5, 0)]
    predictor.add_classes(dict(zip(dataset.classes, supports)))
    queries = [file for file in list_photos(novel) if not any(file in own for own in supports)]
    draw(predictor, queries[:6], folder / "detections.jpg")


def main(folder: Path) -> None:
    start_logging(plain=True)
    for part in ("pretrained", "scenes"):
        shutil.rmtree(folder / part, ignore_errors=True)
    try:
        pretrained(folder / "pretrained")
    except InputError as error:  # With no network, the second part still runs.
        print(f"Skipped: {error}")
    from_nothing(folder / "scenes")


if __name__ == "__main__":
    with exit_on_error():
        main(Path(sys.argv[1]))
