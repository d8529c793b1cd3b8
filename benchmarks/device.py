"""Photos a second on this machine's default device, beside its backbone alone. It needs no data."""

import tempfile
from pathlib import Path

import torch
from timing import hardware, seconds

from starnet_d2 import StarNetPredictor
from starnet_d2.data.listing import list_photos
from starnet_d2.data.scenes import NOVEL, write_scenes
from starnet_d2.evaluation.encoding import batch_size
from starnet_d2.output.tables import table
from starnet_d2.presets import PRESETS


@torch.no_grad()
def rates(scenes: Path, preset: str) -> list[str]:
    predictor = StarNetPredictor.from_dataset(scenes, boxes=False, preset=preset)
    model, size = predictor.model, batch_size(predictor.cfg)
    files = list_photos(scenes) * (20 if size > 1 else 1)
    images = model.mapper({"file_name": files[0]})["image"].expand(size, -1, -1, -1)
    whole = len(files) / seconds(lambda: predictor.predict_batch(files), 2)
    backbone = size / seconds(lambda: model.batch_features(images).cells.sum().item(), 9)
    return [preset, f"{whole:.0f}", f"{backbone:.0f}"]


if __name__ == "__main__":
    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        scenes = write_scenes(Path(scratch), NOVEL, 5, 0)
        print(table([rates(scenes, p) for p in PRESETS], ["preset", "file to boxes", "backbone"]))
