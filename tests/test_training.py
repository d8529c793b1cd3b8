import contextlib
import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from conftest import ROOT, TINY
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from starnet_d2 import InputError, StarNetPredictor, load_config
from starnet_d2.config import CONFIGS
from starnet_d2.data.listing import list_photos
from starnet_d2.engine.solver import learning_rate
from starnet_d2.engine.weights import new_model
from starnet_d2.modeling.structures import WHOLE, Heatmaps, View
from starnet_d2.streams import batches
from starnet_d2.workflows.experiment import StarNetTrainer, run_experiment

TRAIN_NET = [sys.executable, ROOT / "tools/train_net.py", "--config-file"]
SCENES = "configs/quick/starnet_scenes.yaml"


def weights(folder):
    return torch.load(Path(folder, "model_final.pth"))["model"]


def logged(folder):
    lines = Path(folder, "metrics.json").read_text().splitlines()
    return {key: value for line in lines for key, value in json.loads(line).items()}


def test_the_voc_command_runs_as_typed_on_the_sample(shared, tmp_path):
    options = [
        "SOLVER.MAX_ITER",
        "3",
        "SEED",
        "1",
        "OUTPUT_DIR",
        "out",
        "EPISODES.TRAIN.PER_STEP",
        "1",
    ]
    done = subprocess.run(
        [*TRAIN_NET, "configs/starnet_voc_5shot.yaml", *options],
        cwd=tmp_path,
        env={**os.environ, "DETECTRON2_DATASETS": str(shared)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "AP30" in done.stdout and "motorbike" in done.stdout
    assert {"total_loss", "val/accuracy", "bbox/AP30", "bbox/AP50", "bbox/AP50-sofa"} <= set(
        logged(tmp_path / "out")
    )
    assert (tmp_path / "out/model_best.pth").is_file()


def test_training_finds_classes_that_it_never_saw(tiny_config):
    cfg = tiny_config(
        "SOLVER.MAX_ITER",
        120,
        "INPUT.SIZE",
        48,
        "EPISODES.TRAIN.WAYS",
        5,
        "MODEL.RESNET12.WIDTHS",
        (16, 32),
    )
    untrained = run_experiment(cfg, eval_only=True)["bbox/AP30"]
    assert run_experiment(cfg)["bbox/AP30"] > max(40, untrained + 10)


def test_boxes_change_neither_the_weights_nor_the_detections(
    tiny_config, base_scenes, novel_scenes, tmp_path, monkeypatch
):
    def run(name, change):
        folders = []
        for source in (base_scenes, novel_scenes):
            folders.append(shutil.copytree(source, tmp_path / name / source.name / "train"))
            content = json.loads((source / "labels.json").read_text())
            for one in content["annotations"]:
                one["bbox"] = change(one["bbox"])
            (folders[-1] / "labels.json").write_text(json.dumps(content))
        found = []
        monkeypatch.setattr(
            "starnet_d2.evaluation.COCOEvaluator30.process",
            lambda _, inputs, outputs: found.extend(output["instances"] for output in outputs),
        )
        places = ["DATASETS.TRAIN", str(folders[0]), "DATASETS.SUPPORT", str(folders[1])]
        cfg = tiny_config(*places, "OUTPUT_DIR", str(tmp_path / name / "out"))
        monkeypatch.setattr(
            "starnet_d2.evaluation.COCOEvaluator30.evaluate", lambda _: {"bbox": {"AP50": 0}}
        )
        run_experiment(cfg)
        assert len(found) == 18
        return weights(cfg.OUTPUT_DIR), [
            (f.pred_boxes.tensor, f.scores, f.pred_classes) for f in found
        ]

    true = run("true", lambda box: box)
    rng = random.Random(0)
    assert_close(
        run("scrambled", lambda _: [rng.uniform(1, 300) for _ in range(4)]), true, rtol=0, atol=0
    )
    assert_close(run("removed", lambda _: None), true, rtol=0, atol=0)
    assert_close(run("zeroed", lambda _: [0, 0, 0, 0]), true, rtol=0, atol=0)


def test_two_processes_end_with_the_same_weights_on_a_dataset_from_the_users_module(
    tiny, tiny_config, base_scenes, tmp_path
):
    (tmp_path / "my_data.py").write_text(f"""
import json
from detectron2.data import DatasetCatalog, MetadataCatalog
labels = json.load(open({str(base_scenes / "labels.json")!r}))
DatasetCatalog.register("mine", lambda: [
    {{"file_name": {str(base_scenes)!r} + "/" + image["file_name"],
      "labels": [a["category_id"] for a in labels["annotations"] if a["image_id"] == image["id"]]}}
    for image in labels["images"]])
MetadataCatalog.get("mine").thing_classes = [c["name"] for c in labels["categories"]]

import os, torch
from starnet_d2.engine.trainer import Trainer
train = Trainer.run
Trainer.run = lambda self, folder: (
    train(self, folder), torch.save(self.model.state_dict(), "rank" + os.environ["RANK"]))
""")
    mine = ["DATASETS.MODULES", "my_data", "DATASETS.TRAIN", "mine"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    torchrun += ["--local-addr=127.0.0.1"]
    subprocess.run([*torchrun, *TRAIN_NET[1:], SCENES, *tiny, *mine], cwd=tmp_path, check=True)
    for rank in ("rank0", "rank1"):
        assert_close(torch.load(tmp_path / rank), weights(tmp_path / "run"), rtol=0, atol=0)
    together = logged(tmp_path / "run")
    alone = run_experiment(tiny_config(), eval_only=True, resume=True)
    assert together["bbox/AP30"] == pytest.approx(alone["bbox/AP30"], abs=0.5)


@pytest.mark.parametrize(
    "switches",
    [
        ["MODEL.STARNET.SEPARATE_BACKBONE", True, "MODEL.STARNET.DETACH_EVIDENCE", False],
        ["MODEL.STARNET.STAGES", "1", "MODEL.STARNET.ITERATIVE_NMS", False],
        ["MODEL.STARNET.STAGES", "2", "MODEL.STARNET.ATTEND", False, "INPUT.KEEP_ASPECT", True],
        ["MODEL.STARNET.SCORER", "GradCAMScorer"],
        ["MODEL.STARNET.SCORER", "LinearlyTrainedStarScorer"],
    ],
)
def test_each_variant_trains_its_backbones_and_detects(
    tiny_config, scene_supports, novel_scenes, switches
):
    cfg = tiny_config(*switches, "EPISODES.TEST.PROTOCOL", "detection", "EPISODES.TEST.WAYS", 3)
    cfg.EPISODES.TEST.update(COUNT=3, QUERIES=2)
    before, figures = new_model(cfg).state_dict(), run_experiment(cfg)
    assert 0 <= figures["bbox/AP50"] <= figures["bbox/AP30"] <= 100
    after = weights(cfg.OUTPUT_DIR)
    assert all(not torch.equal(before[key], after[key]) for key in after if "conv" in key)
    predictor = StarNetPredictor.from_folder(
        scene_supports, weights=Path(cfg.OUTPUT_DIR, "model_final.pth"), min_score=0
    )
    assert len(predictor(list_photos(novel_scenes)[0])["instances"])


def test_the_model_is_a_detectron2_model(tiny_config):
    model, images = new_model(tiny_config()), torch.randint(255, (3, 3, 32, 40), dtype=torch.uint8)
    model.set_supports([[{"image": images[0]}], [{"image": images[1, :, :24]}]])
    with torch.no_grad():
        found = model([{"image": images[2], "height": 320, "width": 400}])[0]["instances"]
    assert found.image_size == (320, 400) and found.pred_boxes.inside_box((320.001, 400.001)).all()
    assert found.pred_boxes.tensor.max() > 100 and set(found.pred_classes.tolist()) == {0, 1}


def test_the_losses_read_nothing_back_from_their_device(tiny_config):
    cfg = tiny_config("MODEL.PRECISION", "float32")
    trainer = StarNetTrainer(cfg)
    model, batch = trainer.model, trainer.batches(0, 0, 0)
    # A meta tensor has no values, so whatever would make a GPU wait raises here.
    plain = {"autocast": lambda *_, **__: contextlib.nullcontext(), "is_autocast_enabled": bool}
    with mock.patch.multiple(torch, **plain):
        sum(model.to("meta").train()(batch).values()).backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())


@settings(max_examples=8)
@given(st.permutations(range(6)), st.integers(1, 6))
def test_detections_depend_on_neither_the_batch_nor_the_order_of_classes(order, size):
    model = new_model(load_config(SCENES, [*TINY, "MODEL.PRECISION", "float32"]))
    pixels = torch.randint(255, (12, 3, 32, 32), generator=torch.Generator().manual_seed(0))
    supports, queries = ([{"image": image.byte()} for image in half] for half in pixels.split(6))

    @torch.no_grad()
    def detect(order, size):
        model.set_supports([[supports[label]] for label in order])
        shuffled = [queries[number] for number in order]
        outputs = [one for batch in batches(shuffled, size) for one in model(batch)]
        return {
            (number, order[label], *box.round().tolist()): float(score)
            for number, found in zip(order, (output["instances"] for output in outputs))
            for label, box, score in zip(found.pred_classes, found.pred_boxes, found.scores)
        }

    assert detect(order, size) == pytest.approx(detect(range(6), 1), abs=1e-3)


def test_blank_heatmaps_give_no_box(tiny_config):
    blank = Heatmaps(torch.zeros(3, 4, 4), torch.ones(3))
    view = View(WHOLE, None, None)
    assert not len(
        new_model(tiny_config()).decoder([blank], [view], torch.full((3,), 0.5), 0).boxes
    )


def test_folded_batch_norm_changes_nothing_and_follows_the_weights(tiny_config):
    backbone, images = new_model(tiny_config()).backbone, torch.randn(2, 3, 32, 32)
    for _ in range(2):
        with torch.no_grad():
            folded = backbone(images)["cells"]
        assert_close(folded, backbone(images)["cells"], atol=2e-3, rtol=1e-3)
        with torch.no_grad():
            backbone(images)
        backbone.load_state_dict({key: value * 2 for key, value in backbone.state_dict().items()})


def test_bad_input_stops_before_training(tiny_config, base_scenes, tmp_path):
    broken = shutil.copytree(base_scenes, tmp_path / "broken")
    (broken / "00007.jpg").write_bytes((broken / "00007.jpg").read_bytes()[:2000])
    torch.save(
        new_model(tiny_config("MODEL.RESNET12.WIDTHS", (4, 4))).state_dict(),
        tmp_path / "narrow.pth",
    )
    torch.save({"model": Path("an object")}, tmp_path / "pickled.pth")
    for overrides, message in [
        (["DATASETS.TRAIN", "nowhere"], "nowhere is neither a path.*DATASETS.MODULES"),
        (["DATASETS.TEST", "voc_2007_test_novle1"], "Close names: voc_2007_test_novel1"),
        (["DATASETS.MODULES", "no_such_module"], "no_such_module.*PYTHONPATH"),
        (["EPISODES.TEST.SHOTS", "50"], r"needs 50 photos.*red striped \(\d\)"),
        (["DATASETS.TRAIN", str(broken)], r"00007\.jpg cannot be read.*Replace"),
        (["DATASETS.TEST", str(broken)], r"00007\.jpg cannot be read.*Replace"),
        (["MODEL.WEIGHTS", str(tmp_path / "narrow.pth")], r"narrow\.pth do not fit the config"),
        (["MODEL.WEIGHTS", str(tmp_path / "pickled.pth")], r"pickled\.pth is damaged, or is not"),
        (["SOLVER.MAX_ITERS", "3"], "no config key SOLVER.MAX_ITERS"),
    ]:
        with pytest.raises(InputError, match=message):
            run_experiment(tiny_config(*overrides))
        assert not (tmp_path / "run/metrics.json").exists()


def test_an_earlier_run_is_not_overwritten(tiny_config):
    run_experiment(tiny_config())
    with pytest.raises(InputError, match="holds a trained model already.*--resume"):
        run_experiment(tiny_config())


def test_the_schedule_is_the_papers():
    cfg = load_config("configs/paper/starnet_voc_1shot.yaml")
    rates = [learning_rate(cfg, epoch * 1000) / 0.01 for epoch in (0, 19, 20, 40, 59)]
    assert rates == pytest.approx([1, 1, 0.06, 0.012, 0.0024])


@pytest.mark.parametrize("path", sorted(CONFIGS.rglob("*.yaml")), ids=lambda path: path.stem)
def test_every_config_loads_and_names_registered_datasets(path):
    from detectron2.data import DatasetCatalog

    datasets = load_config(path).DATASETS
    assert {*datasets.TRAIN, *datasets.VAL, *datasets.TEST} <= set(DatasetCatalog)
