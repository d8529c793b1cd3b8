"""Detectron2's own tools, with no argument of ours."""

from pathlib import Path

import pytest
import torch
from conftest import ROOT
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.data import DatasetCatalog, MetadataCatalog, build_detection_test_loader
from detectron2.data.detection_utils import read_image
from detectron2.engine import DefaultPredictor, DefaultTrainer, HookBase
from detectron2.evaluation import COCOEvaluator, PascalVOCDetectionEvaluator, inference_on_dataset
from detectron2.modeling import build_model
from detectron2.utils.events import EventWriter
from torch.testing import assert_close
from torchvision.ops import box_iou

from starnet_d2 import StarNetPredictor, StarNetTrainer, load_config, register_dataset
from starnet_d2.data.builtin import voc_metadata
from starnet_d2.data.listing import list_photos
from starnet_d2.data.mapper import EpisodeMapper
from starnet_d2.engine.weights import new_model
from starnet_d2.workflows.experiment import run_experiment

MODELS = ["pretrained/fast.yaml", "starnet_voc_5shot.yaml"]


@pytest.fixture(scope="module")
def scenes(novel_scenes):
    register_dataset("plugin_scenes", novel_scenes)
    yield "plugin_scenes"
    DatasetCatalog.remove("plugin_scenes")


@pytest.mark.parametrize("config", MODELS)
@pytest.mark.parametrize("order", ["RGB", "BGR"])
def test_default_predictor_finds_what_ours_does(config, order, scene_supports, novel_scenes):
    settings = ["MODEL.SUPPORTS", str(scene_supports), "INPUT.FORMAT", order]
    cfg, file = load_config(config, settings), list_photos(novel_scenes)[-1]
    theirs = DefaultPredictor(cfg)(read_image(file, "BGR"))["instances"]
    ours = StarNetPredictor(cfg, 0)
    ours.add_classes({folder.name: folder for folder in sorted(scene_supports.iterdir())})
    found = ours(file)["instances"]
    assert theirs.image_size == found.image_size
    overlaps = box_iou(found.pred_boxes.tensor[:1], theirs.pred_boxes.tensor[:2])[0]
    assert (overlaps * (theirs.pred_classes[:2] == found.pred_classes[0])).max() > 0.8


@pytest.mark.parametrize("how", ["loaded", "named", "refitted"])
def test_a_saved_detector_is_scored_by_its_loader_and_evaluator(how, predictor, scenes, tmp_path):
    predictor.save(file := str(tmp_path / "detector.pt"))
    cfg = predictor.cfg.clone()
    cfg.MODEL.SUPPORTS = file
    if how == "named":
        model = build_model(cfg)
    else:
        model = StarNetPredictor.load(file, overrides=["INPUT.SIZE", 168] * (how != "loaded")).model
    assert MetadataCatalog.get(scenes).evaluator_type == "coco"
    evaluator = COCOEvaluator(scenes, output_dir=str(tmp_path))
    figures = inference_on_dataset(model, build_detection_test_loader(cfg, scenes), evaluator)
    assert figures["bbox"]["AP50"] > 50


def test_detectron2s_voc_evaluator_reads_our_metadata(shared, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(shared))
    name = "voc_2007_test_novel1"
    metadata, records = MetadataCatalog.get(name), DatasetCatalog.get(name)
    assert (metadata.evaluator_type, metadata.year, metadata.split) == ("pascal_voc", 2007, "test")
    monkeypatch.setitem(vars(metadata), "dirname", voc_metadata(name)["dirname"])
    evaluator = PascalVOCDetectionEvaluator(name)
    evaluator.reset()
    for record in records:
        for one in record["annotations"]:
            corners = " ".join(map(str, one["bbox"]))
            evaluator._predictions[one["category_id"]].append(f"{record['image_id']} 1 {corners}")
    assert evaluator.evaluate()["bbox"]["AP50"] > 99


@pytest.mark.parametrize("config", MODELS)
def test_default_trainer_trains_and_its_checkpoint_loads(config, scenes, tmp_path):
    settings = ["DATASETS.TRAIN", scenes, "DATASETS.TEST", "()", "OUTPUT_DIR", str(tmp_path)]
    settings += ["SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 6, "DATALOADER.NUM_WORKERS", 0]
    settings += ["INPUT.MIN_SIZE_TRAIN", "96", "SOLVER.WARMUP_ITERS", 0, "SOLVER.STEPS", "()"]
    trainer = DefaultTrainer(load_config(config, settings))
    before = {key: value.clone() for key, value in trainer.model.state_dict().items()}
    trainer.resume_or_load(resume=False)
    trainer.train()
    after = trainer.model.state_dict()
    assert any(not torch.equal(before[key], after[key]) for key in after if "log_scales" in key)
    DetectionCheckpointer(trainer.model, str(tmp_path)).save("whole")
    for name in ("whole.pth", "model_final.pth"):
        loaded = new_model(load_config(config, ["MODEL.WEIGHTS", str(tmp_path / name)]))
        assert_close(loaded.state_dict(), after, rtol=0, atol=0)


def test_a_users_hook_and_writer_run_and_the_test_is_periodic(tiny_config):
    seen, written = [], {}

    class Hook(HookBase):
        def after_step(self):
            seen.append(self.trainer.storage.latest()["total_loss"][1])
            self.trainer.storage.put_scalar("mine", 7)

    class Writer(EventWriter):
        def write(self):
            written.update(trainer.storage.latest())

    class Trainer(StarNetTrainer):
        def build_writers(self):
            return [Writer()]

    cfg = tiny_config("TEST.EVAL_PERIOD", 2)
    cfg.freeze()
    trainer = Trainer(cfg)
    trainer.register_hooks([Hook()])
    trainer.train()
    assert seen == [0, 1, 2, 3] and written["mine"] == (7, 3) and written["bbox/AP50"][1] == 1


def test_amp_computes_the_backbone_in_bfloat16(tiny_config, tmp_path):
    def types(enabled):
        folder = str(tmp_path / str(enabled))
        settings = ["MODEL.PRECISION", "float32", "SOLVER.AMP.ENABLED", enabled]
        trainer, seen = StarNetTrainer(tiny_config(*settings, "OUTPUT_DIR", folder)), []
        trainer.model.backbone.register_forward_hook(lambda *a: seen.append(a[2]["cells"].dtype))
        trainer.train()
        return seen[0]

    assert (types(False), types(True)) == (torch.float32, torch.bfloat16)


@pytest.mark.parametrize(
    "backbone",
    [
        ["MODEL.BACKBONE.NAME", "Timm", "MODEL.TIMM.NAME", "resnet18.a1_in1k"],
        [
            *("MODEL.BACKBONE.NAME", "build_resnet_backbone", "MODEL.RESNETS.DEPTH", 18),
            *("MODEL.RESNETS.RES2_OUT_CHANNELS", 64, "MODEL.RESNETS.OUT_FEATURES", "['res3']"),
        ],
    ],
)
def test_any_backbone_trains_under_the_star_head(tiny_config, scene_supports, backbone):
    cfg = tiny_config(*backbone, "INPUT.SIZE", 64)
    run_experiment(cfg)
    weights = Path(cfg.OUTPUT_DIR, "model_final.pth")
    trained, before = torch.load(weights)["model"], new_model(cfg).state_dict()
    assert any(not torch.equal(trained[k].cpu(), before[k]) for k in trained if "backbone" in k)
    assert not any("trunk" in key for key in trained)
    predictor = StarNetPredictor.from_folder(scene_supports, weights=weights, min_score=0)
    assert len(predictor(list_photos(scene_supports)[0])["instances"])


def test_boxes_stay_on_the_pixels_that_the_cells_cover(tiny_config, scene_supports):
    settings = ["MODEL.BOXES.LEVEL", -1, "MODEL.BOXES.SHRINK", 1, "INPUT.SIZE", 43]
    predictor = StarNetPredictor(tiny_config(*settings), 0)
    predictor.add_class("any", scene_supports)
    found = predictor(list_photos(scene_supports)[0])["instances"]
    covered = torch.tensor([0, 0, *found.image_size[::-1]]) * 40 / 43
    assert_close(found.pred_boxes.tensor[0], covered)


def test_training_crops_are_padded_and_not_stretched(novel_scenes):
    import numpy as np
    from PIL import Image

    wide = {"photo": Image.new("RGB", (200, 50), "white")}
    crop = EpisodeMapper(40, 1, 0, True).augment(wide, np.random.default_rng(0))
    assert 8 <= (crop[0, :, 20] == 255).sum() <= 12 and (crop[0, 20] == 255).all()


def test_installing_upgrades_nothing_that_detectron2_was_built_against(monkeypatch):
    import runpy

    given = {}
    monkeypatch.setattr("setuptools.setup", lambda **settings: given.update(settings))
    runpy.run_path(str(ROOT / "setup.py"))
    risky = ("torch", "pillow", "numpy", "opencv")
    assert not [name for name in given["install_requires"] if name.lower().startswith(risky)]
