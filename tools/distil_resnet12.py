"""Distil DINOv2 into a ResNet-12 on unlabelled photos. Run again, it continues where it stopped.

python tools/distil_resnet12.py voc_2007_train_all1 imagenet_photos/
"""

import shutil
from functools import partial
from pathlib import Path

from safetensors.torch import save

from starnet_d2.engine.runs import run_training
from starnet_d2.engine.trainer import Trainer
from starnet_d2.engine.weights import new_model
from starnet_d2.errors import exit_on_error
from starnet_d2.folder import STATE, OutputFolder
from starnet_d2.modeling.backbones.resnet12 import packed
from starnet_d2.pretraining.command import default_model, parse_command
from starnet_d2.pretraining.distillation import Distillation, lessons_from, random_photos


def main() -> None:
    cfg, files = parse_command(__doc__, "configs/pretraining/resnet12.yaml")
    store = Path(cfg.OUTPUT_DIR).expanduser() / STATE / "lessons"

    def prepare(seed: int) -> Trainer:
        lessons = lessons_from(default_model(cfg), files, cfg.INPUT.SIZE, store)
        distillation = Distillation(new_model(cfg, seed), lessons, cfg.INPUT.TRAIN_SIZE)
        batches = partial(random_photos, len(files), cfg.SOLVER.IMS_PER_BATCH)
        return Trainer(cfg, distillation, batches, seed)

    weights = run_training(cfg, True, prepare).student.backbone.state_dict()
    with OutputFolder(cfg.OUTPUT_DIR, []) as folder:
        path = folder.write("resnet12.safetensors", save(packed(weights)))
    shutil.rmtree(store, ignore_errors=True)
    print(f"Use it with: MODEL.RESNET12.WEIGHTS {path}")


if __name__ == "__main__":
    with exit_on_error():
        main()
