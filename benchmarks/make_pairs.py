"""Make a dataset of pairs: real photos of objects, under eight visible changes.

python benchmarks/make_pairs.py cub_train made --objects 20 --photos 7

`made/photos` has a folder for each pair and no boxes. `made/detection` has other photos, with the
source's boxes, to score detection on. No source photo is used twice.
"""

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from starnet_d2.data.catalog import load_training
from starnet_d2.data.photos import read_photo


def _tinted(colour: str) -> Callable[[Image.Image], Image.Image]:
    return lambda image: Image.blend(
        image, ImageOps.colorize(image.convert("L"), "black", "white", colour), 0.8
    )


def _noisy(image: Image.Image) -> Image.Image:
    noise = np.random.default_rng(image.tobytes()[0]).normal(
        0, 45, (image.height // 2, image.width // 2, 3)
    )
    coarse = Image.fromarray((128 + noise).clip(0, 255).astype(np.uint8)).resize(image.size)
    return Image.fromarray(
        (np.asarray(image) + (np.asarray(coarse) - 128.0)).clip(0, 255).astype(np.uint8)
    )


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "plain": lambda image: image,
    "red": _tinted("red"),
    "blue": _tinted("blue"),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(4)),
    "sketched": lambda image: image.convert("L").filter(ImageFilter.CONTOUR).convert("RGB"),
    "pixelated": lambda image: image.reduce(7).resize(image.size, Image.Resampling.NEAREST),
    "noisy": _noisy,
    "dark": lambda image: ImageEnhance.Brightness(image).enhance(0.2),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("output", type=Path)
    parser.add_argument("--objects", type=int, default=20)
    parser.add_argument("--attributes", type=int, default=len(CHANGES))
    parser.add_argument("--photos", type=int, default=6, help="for each pair")
    args = parser.parse_args()

    dataset, changes = load_training([args.dataset]), list(CHANGES)[: args.attributes]
    labels = [c for c, own in enumerate(dataset.photos_of) if len(own) > len(changes) * args.photos]
    content: dict[str, list[dict[str, Any]]] = {"images": [], "annotations": [], "categories": []}
    for label in labels[: args.objects]:
        for offset, change in enumerate(changes):
            name = f"{change} {re.sub('[^A-Za-z]', '', dataset.classes[label]).lower()}"
            category = len(content["categories"])
            content["categories"].append({"id": category, "name": name})
            for count, index in enumerate(dataset.photos_of[label][offset :: len(changes)]):
                record = dataset.records[index]
                path = (
                    args.output
                    / (f"photos/{name}" if count < args.photos else "detection")
                    / f"{index}.jpg"
                )
                path.parent.mkdir(parents=True, exist_ok=True)
                CHANGES[change](read_photo(record["file_name"])[0]).save(path, quality=90)
                if count >= args.photos:
                    content["images"].append({"id": index, "file_name": path.name})
                    for x0, y0, x1, y1 in (one["bbox"] for one in record["annotations"]):
                        box = [x0, y0, x1 - x0, y1 - y0]
                        content["annotations"].append(
                            {"image_id": index, "category_id": category, "bbox": box}
                        )
    (args.output / "detection/labels.json").write_text(json.dumps(content))


if __name__ == "__main__":
    main()
