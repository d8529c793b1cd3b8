"""What `make demo` runs: the pretrained detector on real photos, then StarNet from nothing."""

import shutil
import sys
from importlib.resources import files
from pathlib import Path

from PIL import Image, ImageOps

from starnet_d2 import InputError, StarNetPredictor, load_config
from starnet_d2.data.catalog import load_split
from starnet_d2.data.episodes import draw_supports
from starnet_d2.data.listing import list_photos
from starnet_d2.data.scenes import BASE, NOVEL, write_scenes
from starnet_d2.engine.predictor import detector_config
from starnet_d2.errors import exit_on_error
from starnet_d2.logs import start_logging
from starnet_d2.output.pictures import contact_sheet, with_boxes, with_heatmap
from starnet_d2.workflows.detect import DetectorSource, detect
from starnet_d2.workflows.experiment import run_experiment

# Public-domain and CC0 photos that scikit-image ships.
PHOTOS = {"cat": "chelsea.png", "cup": "coffee.png", "rocket": "rocket.jpg"}


def draw(predictor: StarNetPredictor, queries: list[str], path: Path) -> None:
    """Each photo with its boxes, above the heatmap of its likeliest class."""
    boxed, heated = [], []
    for file, output in zip(queries, predictor.predict_batch(queries)):
        with Image.open(file) as photo:
            boxed.append(with_boxes(photo, output["instances"], predictor.classes))
            heated.append(with_heatmap(photo, output["heatmaps"][output["logits"].argmax()]))
    contact_sheet([boxed, heated]).save(path, quality=88)
    print(f"Boxes and heatmaps: {path}")


def pretrained(folder: Path) -> None:
    """scikit-image has one photo of each subject, so the queries are collages of the supports."""
    print("\n1. The pretrained detector, from one photo of each class")
    photos = {
        n: Image.open(str(files("skimage") / "data" / f)).convert("RGB") for n, f in PHOTOS.items()
    }
    for name in ("cat", "cup"):  # The rocket is of no class, and should get no box.
        (folder / "supports" / name).mkdir(parents=True)
        photos[name].save(folder / "supports" / name / f"{name}.jpg")
    (folder / "queries").mkdir()
    backdrops = {"grass": ("cat", "cup"), "brick": ("rocket", "cat"), "gravel": ("cup", "rocket")}
    for backdrop, names in backdrops.items():
        collage = (
            Image.open(str(files("skimage") / "data" / f"{backdrop}.png"))
            .convert("RGB")
            .resize((640, 520))
        )
        for name, corner in zip(names, ((20, 30), (340, 230))):
            collage.paste(ImageOps.mirror(ImageOps.contain(photos[name], (280, 280))), corner)
        collage.save(folder / "queries" / f"{backdrop}.jpg")
    source = DetectorSource(str(folder / "supports"))
    detect(source, [folder / "queries"], folder)
    print(f"Report: {folder / 'report.html'}")
    draw(source.open(), list_photos(folder / "queries"), folder / "detections.jpg")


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
