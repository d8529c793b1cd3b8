"""Train a vote head from unlabelled photos. Run again, it continues where it stopped.

python tools/make_vote_head.py voc_2007_train_all1 imagenet_photos/
"""

import shutil
from pathlib import Path

import cv2
from safetensors.torch import save

from starnet_d2.engine.runs import run_training
from starnet_d2.engine.trainer import Trainer
from starnet_d2.engine.weights import new_model
from starnet_d2.errors import exit_on_error
from starnet_d2.folder import STATE, OutputFolder
from starnet_d2.modeling.decoders.votes import new_head
from starnet_d2.pretraining.command import default_model, parse_command
from starnet_d2.pretraining.cutouts import scene_maker
from starnet_d2.pretraining.votes import SceneBatches, VoteTraining


def main() -> None:
    cfg, files = parse_command(__doc__, "configs/pretraining/votes.yaml")
    cv2.setNumThreads(0)  # Its threads would hang in the loader's processes.
    state = Path(cfg.OUTPUT_DIR).expanduser() / STATE

    def prepare(seed: int) -> Trainer:
        finder, model = default_model(cfg), new_model(cfg)
        maker = scene_maker(finder, files, state / "objects")
        batches = SceneBatches(
            maker, cfg.SOLVER.IMS_PER_BATCH, cfg.SCENES.BATCHES, state / "scenes"
        )
        used = sum(file.stat().st_size for file in batches.cache.glob("*"))
        head = new_head(model.backbone, seed).to(model.device)
        return Trainer(
            cfg, VoteTraining(model, head, cfg.SCENES.CACHE_GB * 1e9 - used), batches, seed
        )

    weights = run_training(cfg, True, prepare).head.state_dict()
    with OutputFolder(cfg.OUTPUT_DIR, []) as folder:
        path = folder.write("votes.safetensors", save({k: v.half() for k, v in weights.items()}))
    shutil.rmtree(state / "scenes", ignore_errors=True)
    print(f"Use it with: --set MODEL.VOTES.WEIGHTS {path}")


if __name__ == "__main__":
    with exit_on_error():
        main()
