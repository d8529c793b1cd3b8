import json
import os
import pickle
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.layers import ShapeSpec
from test_training import TRAIN_NET, logged, weights
from torch.testing import assert_close

from starnet_d2 import InputError, load_config
from starnet_d2.data.builtin import VOC_CLASSES, VOC_NOVEL
from starnet_d2.data.catalog import load_training
from starnet_d2.data.episodes import draw_supports
from starnet_d2.data.scenes import BASE, NOVEL, write_scenes
from starnet_d2.evaluation.duel import Duel
from starnet_d2.tfa import TFA
from starnet_d2.tfa.heads import build_predictor
from starnet_d2.tfa.mapper import BoxBatches, BoxMapper
from starnet_d2.tfa.shots import ListsUnusable, drawn_shots, published_shots
from starnet_d2.tfa.weights import OFFSETS, SCORES
from starnet_d2.workflows.baseline import build_tfa
from starnet_d2.workflows.compare import _fingerprint
from starnet_d2.workflows.experiment import run_experiment

OLD, NEW = BASE[::7], NOVEL[:2]
FROZEN_VIT = ["INPUT.SIZE", 112]
#: The published architecture, narrow enough for a test.
THIN_RESNET = [
    *("MODEL.RESNETS.DEPTH", 50, "MODEL.RESNETS.WIDTH_PER_GROUP", 4),
    *("MODEL.RESNETS.RES2_OUT_CHANNELS", 8, "MODEL.FPN.OUT_CHANNELS", 8),
    *("MODEL.ROI_BOX_HEAD.FC_DIM", 16, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE", 16),
    *("INPUT.MIN_SIZE_TRAIN", "96,128", "INPUT.MIN_SIZE_TEST", 96, "SEED", 0),
]
VOC_BASE = [name for name in VOC_CLASSES if name not in VOC_NOVEL[1]]


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Datasets of the base classes and of all, each with a training and a test part."""
    root = tmp_path_factory.mktemp("scenes")
    for name, classes in (("base", OLD), ("all", NEW + OLD)):
        write_scenes(root / name / "train", classes, 8, 0)
        write_scenes(root / name / "test", classes, 3, 1)
    return root


def config(name, data, output, *more):
    places = ["DATASETS.TRAIN", str(data), "DATASETS.TEST", str(data), "OUTPUT_DIR", str(output)]
    return load_config(f"tfa/{name}.yaml", [*places, "SOLVER.WARMUP_ITERS", 0, *more])


@pytest.fixture(scope="module")
def base_run(scenes):
    short = ["SOLVER.MAX_ITER", 120, "MODEL.TFA.NECK_DROPOUT", 0.1]
    cfg = config("cpu_base", scenes / "base", scenes / "run", *FROZEN_VIT, *short)
    return scenes / "run/model_final.pth", run_experiment(cfg)


def test_base_training_learns_and_leaves_no_cache(base_run):
    path, figures = base_run
    assert figures["bbox/AP30"] > 40
    assert not list(path.parent.rglob("*.safetensors"))


def test_fine_tuning_learns_new_classes_and_changes_the_predictor_alone(scenes, base_run, tmp_path):
    settings = [*FROZEN_VIT, "MODEL.WEIGHTS", str(base_run[0]), "MODEL.TFA.SHOTS", 3]
    cfg = config("cpu_finetune", scenes / "all", tmp_path, *settings, "SOLVER.MAX_ITER", 100)
    figures = run_experiment(cfg)
    assert min(figures[f"bbox/AP50-{name}"] for name in NEW) > 30
    before, after = weights(base_run[0].parent), weights(tmp_path)
    changed = {key for key in after if not torch.equal(before[key], after[key])}
    assert changed == {SCORES + "weight", OFFSETS + "weight", OFFSETS + "bias"}
    again = config("cpu_finetune", scenes / "all", tmp_path, *settings)
    assert run_experiment(again, eval_only=True, resume=True) == figures
    with pytest.raises(InputError, match=f"has not learnt {NEW[0]}.*Fine-tune"):
        run_experiment(config("cpu_finetune", scenes / "all", tmp_path, *settings), eval_only=True)


@pytest.mark.parametrize("layer", ["CosineSimOutputLayers", "FastRCNNOutputLayers"])
def test_a_resnets_fine_tuning_changes_the_predictor_alone(scenes, tmp_path, layer):
    quick = [*THIN_RESNET, "SOLVER.MAX_ITER", 2, "DATASETS.TEST", "()"]
    base = config(
        "voc_split1_base", scenes / "base", tmp_path / "base", *quick, "MODEL.WEIGHTS", ""
    )
    run_experiment(base)
    start = ["MODEL.WEIGHTS", str(tmp_path / "base/model_final.pth")]
    start += ["MODEL.ROI_HEADS.OUTPUT_LAYER", layer]
    run_experiment(config("voc_split1_1shot", scenes / "all", tmp_path / "few", *quick, *start))
    before, after = weights(tmp_path / "base"), weights(tmp_path / "few")
    changed = {key for key in after if not torch.equal(before[key], after[key])}
    assert changed == {key for key in after if key.startswith((SCORES, OFFSETS))}
    assert (SCORES + "bias" in after) == (layer == "FastRCNNOutputLayers")


def test_growing_keeps_each_base_row_wherever_its_class_goes(tmp_path):
    def model(name, classes, source=""):
        cfg = load_config(f"tfa/{name}.yaml", [*THIN_RESNET, "MODEL.WEIGHTS", str(source)])
        cfg.MODEL.ROI_HEADS.OUTPUT_LAYER = "FastRCNNOutputLayers"
        return build_tfa(cfg, classes, ["new"], grow=True, seed=len(classes)).state_dict()

    old = {key: torch.randn_like(v) for key, v in model("voc_split1_base", ["a", "b"]).items()}
    torch.save({"model": old}, tmp_path / "base.pth")
    new = model("voc_split1_1shot", ["a", "new", "b"], tmp_path / "base.pth")
    for key in old:
        rows = [0, 2, 3] if key.startswith(SCORES) else [*range(4), *range(8, 12)]
        assert_close(new[key][rows] if "predictor" in key else new[key], old[key], rtol=0, atol=0)
    assert 0.005 < new[SCORES + "weight"][1].std() < 0.02


def test_cosine_scores_equal_their_formula():
    cfg = load_config("tfa/voc_split1_1shot.yaml")
    predictor, features = build_predictor(cfg, ShapeSpec(channels=7)), 50 * torch.randn(4, 7)
    rows = predictor.cls_score.weight.detach()
    expected = [[20 * (x @ w) / (x.norm() * w.norm()) for w in rows] for x in features]
    assert_close(predictor(features)[0], torch.tensor(expected), atol=1e-4, rtol=1e-4)
    assert predictor.cls_score.bias is None


def test_base_training_never_sees_a_novel_label(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(shared))
    seen, forward = [], TFA.forward
    monkeypatch.setattr(TFA, "forward", lambda m, inputs: seen.extend(inputs) or forward(m, inputs))
    quick = ["SOLVER.MAX_ITER", 6, "SOLVER.IMS_PER_BATCH", 8, "DATASETS.TEST", "()"]
    quick += ["MODEL.WEIGHTS", "", "OUTPUT_DIR", str(tmp_path)]
    run_experiment(load_config("tfa/voc_split1_base.yaml", [*THIN_RESNET, *quick]))
    whole = load_training(["voc_trainval_all1"])
    truth = {
        r["file_name"]: [whole.classes[one["category_id"]] for one in r["annotations"]]
        for r in whole.records
    }
    files = [inputs["view"][0] for inputs in seen]
    assert any(set(truth[file]) & set(VOC_NOVEL[1]) for file in files)
    for file, inputs in zip(files, seen):
        given = [VOC_BASE[label] for label in inputs["instances"].gt_classes]
        assert given == [name for name in truth[file] if name not in VOC_NOVEL[1]]


def test_the_published_base_config_runs_as_typed_on_the_sample(shared, tmp_path):
    options = ["MODEL.WEIGHTS", "", "SOLVER.MAX_ITER", "3", "OUTPUT_DIR", "out"]
    options += ["INPUT.MIN_SIZE_TRAIN", "160", "INPUT.MIN_SIZE_TEST", "160"]
    done = subprocess.run(
        [*TRAIN_NET, "configs/tfa/voc_split1_base.yaml", *options, "EPISODES.TEST.MAX_PHOTOS", "3"],
        cwd=tmp_path,
        env={**os.environ, "DETECTRON2_DATASETS": str(shared)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert {"loss_cls", "bbox/AP50"} <= set(logged(tmp_path / "out"))


def test_schedules_scale_to_the_processes_and_overrides_do_not(tmp_path):
    cfg = load_config("tfa/voc_split1_base.yaml")
    solver = cfg.SOLVER
    assert (solver.IMS_PER_BATCH, solver.BASE_LR, solver.MAX_ITER) == (2, 0.0025, 144_000)
    (tmp_path / "saved.yaml").write_text(cfg.dump())
    assert solver == load_config(tmp_path / "saved.yaml").SOLVER
    assert load_config("tfa/voc_split1_base.yaml", ["SOLVER.MAX_ITER", 3]).SOLVER.MAX_ITER == 3
    unscaled = load_config("tfa/voc_split1_base.yaml", ["SOLVER.REFERENCE_WORLD_SIZE", 0]).SOLVER
    assert (unscaled.IMS_PER_BATCH, unscaled.MAX_ITER) == (16, 18_000)


def published_shapes():
    """The keys and shapes of TFA w/ cos on VOC, written out from the architecture."""
    shapes = {}

    def normed(name, *shape):
        shapes[f"backbone.bottom_up.{name}.weight"] = shape
        for part in ("weight", "bias", "running_mean", "running_var"):
            shapes[f"backbone.bottom_up.{name}.norm.{part}"] = shape[:1]

    def biased(name, *shape):
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    normed("stem.conv1", 64, 3, 7, 7)
    inputs = 64
    for level, blocks, width in ((2, 3, 64), (3, 4, 128), (4, 23, 256), (5, 3, 512)):
        normed(f"res{level}.0.shortcut", 4 * width, inputs, 1, 1)
        for block in range(blocks):
            normed(f"res{level}.{block}.conv1", width, inputs, 1, 1)
            normed(f"res{level}.{block}.conv2", width, width, 3, 3)
            normed(f"res{level}.{block}.conv3", inputs := 4 * width, width, 1, 1)
        biased(f"backbone.fpn_lateral{level}", 256, inputs, 1, 1)
        biased(f"backbone.fpn_output{level}", 256, 256, 3, 3)
    biased("proposal_generator.rpn_head.conv", 256, 256, 3, 3)
    biased("proposal_generator.rpn_head.objectness_logits", 3, 256, 1, 1)
    biased("proposal_generator.rpn_head.anchor_deltas", 12, 256, 1, 1)
    shapes |= {f"proposal_generator.anchor_generator.cell_anchors.{n}": (3, 4) for n in range(5)}
    biased("roi_heads.box_head.fc1", 1024, 12544)
    biased("roi_heads.box_head.fc2", 1024, 1024)
    biased("roi_heads.box_predictor.bbox_pred", 80, 1024)
    return shapes | {"roi_heads.box_predictor.cls_score.weight": (21, 1024)}


def test_a_checkpoint_with_the_published_keys_loads_strictly(tmp_path):
    state = {key: torch.tensor(0.5).expand(shape) for key, shape in published_shapes().items()}
    cfg = load_config("tfa/voc_split1_1shot.yaml", ["MODEL.WEIGHTS", str(tmp_path / "tfa.pth")])
    torch.save({"model": state, "iteration": 3999}, tmp_path / "tfa.pth")
    model = build_tfa(cfg, [*VOC_BASE, *VOC_NOVEL[1]])
    assert all((tensor == 0.5).all() for tensor in model.state_dict().values())
    del state["roi_heads.box_head.fc2.bias"]
    torch.save({"model": state}, tmp_path / "tfa.pth")
    with pytest.raises(InputError, match="missing: roi_heads.box_head.fc2.bias"):
        build_tfa(cfg, model.classes)


def test_imagenet_weights_load_and_a_pickle_cannot_run_code(tmp_path):
    cfg = load_config("tfa/voc_split1_base.yaml", [*THIN_RESNET, "MODEL.WEIGHTS", ""])
    branches = {
        "shortcut": "branch1",
        "conv1": "branch2a",
        "conv2": "branch2b",
        "conv3": "branch2c",
    }
    blobs = {"fc1000_w": np.ones((9, 9), np.float32), "conv1_w_momentum": np.ones(1)}
    for name, layer in build_tfa(cfg, ["a"]).backbone.bottom_up.named_modules():
        if hasattr(layer, "kernel_size"):
            *place, last = name.split(".")
            old = "conv1" if place == ["stem"] else "_".join([*place, branches[last]])
            norm = "res_conv1" if old == "conv1" else old
            blobs[f"{old}_w"] = np.full(layer.weight.shape, 3, np.float32)
            blobs |= {f"{norm}_bn_{p}": np.full(len(layer.weight), 3, np.float32) for p in "sb"}
    cfg.MODEL.WEIGHTS = str(tmp_path / "R-50.pkl")
    Path(cfg.MODEL.WEIGHTS).write_bytes(pickle.dumps(blobs, 2))
    loaded = build_tfa(cfg, ["a"]).backbone.bottom_up.state_dict()
    assert all((value == 3).all() for key, value in loaded.items() if "running" not in key)

    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    Path(cfg.MODEL.WEIGHTS).write_bytes(pickle.dumps({"conv1_w": Payload()}))
    with pytest.raises(InputError, match=r"R-50\.pkl is damaged"):
        build_tfa(cfg, ["a"])
    assert not (tmp_path / "ran").exists()


def test_an_epoch_shows_every_photo_once_over_the_ranks_with_boxes_that_follow_flips(scenes):
    records = load_training([scenes / "base"]).records
    batches = BoxBatches(records, BoxMapper((128,), 999, 1, False), 4, 2)
    views = [one for step in range(6) for rank in (0, 1) for one in batches(0, step, rank)]
    assert sorted(one["view"][0] for one in views) == sorted(r["file_name"] for r in records)
    plain, mirrored = (batches.mapper.view(records[0], 128, flip) for flip in (False, True))
    crops = [
        one["image"][:, y0:y1, x0:x1]
        for one in (plain, mirrored)
        for x0, y0, x1, y1 in [one["instances"].gt_boxes.tensor[0].int().tolist()]
    ]
    assert torch.equal(crops[0], crops[1].flip(2))


def test_published_lists_give_exactly_k_boxes_or_name_what_is_lacking(
    shared, tmp_path, monkeypatch
):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(shared))
    with pytest.raises(InputError, match="VOC2012 and not in.*SHOT_LISTS False"):
        run_experiment(load_config("tfa/voc_split1_5shot.yaml", ["OUTPUT_DIR", str(tmp_path)]))
    dataset = load_training(["voc_trainval_all1"]).with_classes(["chair", "bird"])
    (tmp_path / "vocsplit/seed1").mkdir(parents=True)
    for name, photos in zip(dataset.classes, draw_supports(dataset, 3, 0)):
        lines = [f"C:\\voc\\{Path(record['file_name']).name}\r\n" for record in photos]
        for shots in (3, 99):
            (tmp_path / f"vocsplit/seed1/box_{shots}shot_{name}_train.txt").write_text(
                "".join(lines)
            )
    for label, records in enumerate(published_shots(dataset, tmp_path, 3, 1)):
        assert [one["category_id"] for r in records for one in r["annotations"]] == [label] * 3
    with pytest.raises(ListsUnusable, match="boxes, not 99"):
        published_shots(dataset, tmp_path, 99, 1)


def test_cocos_lists_name_their_boxes(scenes, tmp_path):
    dataset = load_training([scenes / "base"]).with_classes(OLD[:1])
    listed = {"images": [{"id": 7, "file_name": "00000.jpg"}]}
    listed["annotations"] = [{"image_id": 7, "bbox": [1, 2, 30, 40]}]
    (tmp_path / "cocosplit").mkdir()
    (tmp_path / f"cocosplit/full_box_1shot_{OLD[0]}_trainval.json").write_text(json.dumps(listed))
    [[record]] = published_shots(dataset, tmp_path, 1, 0)
    assert [one["bbox"] for one in record["annotations"]] == [[1, 2, 31, 42]]


def test_tfa_gets_novel_boxes_in_starnets_supports_and_nowhere_else(scenes):
    dataset = load_training([scenes / "all"])
    given = dataset.with_records(r for own in drawn_shots(dataset, NEW, 7, 1) for r in own)
    boxed = {r["file_name"] for r in given.with_classes(NEW).records if r["annotations"]}
    supports = draw_supports(dataset.with_classes(NEW), 7, 1)
    assert boxed == {record["file_name"] for own in supports for record in own}


def test_compare_continues_after_a_stop_and_reuses_its_models(cli, scenes, tmp_path, monkeypatch):
    command = ["compare", scenes / "all", "--novel", *NEW, "--shots", 1, 2, "--draws", 2]
    command += ["--output", tmp_path, "--set", "SOLVER.MAX_ITER", 10]
    detect, calls = Duel._detect, []

    def stopping(*args):
        calls.append(1)
        if len(calls) == 8:
            raise KeyboardInterrupt
        return detect(*args)

    monkeypatch.setattr(Duel, "_detect", stopping)
    assert cli(*command)[0] == 130
    status, printed = cli(*command)
    assert status == 0 and "Training" not in printed and len(calls) == 8 + 8
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert [(row["method"], row["shots"]) for row in rows] == [
        (method, shots) for shots in (1, 2) for method in ("StarNet", "TFA")
    ] + [("StarNet with boxes", 1), ("StarNet with boxes", 2)]
    for ours, theirs, boxed in zip(rows[::2], rows[1::2], rows[4:]):
        assert boxed["novel_boxes"] == theirs["novel_boxes"] and boxed["AP50"] > 40
        assert [d["supports"] for d in ours["draws"]] == [d["supports"] for d in theirs["draws"]]
        assert ours["novel_boxes"] == 0 and theirs["novel_boxes"] >= 2 * theirs["shots"]
        assert "base_AP50" in theirs and "base_AP50" not in ours
    assert (tmp_path / "table.md").read_text().splitlines()[0] in printed
    assert all((tmp_path / name).stat().st_size for name in ("plot.png", "photos.jpg"))

    novel = shutil.copytree(scenes / "all", tmp_path / "novel")
    for labels in novel.glob("*/labels.json"):
        content = json.loads(labels.read_text())
        content["annotations"] = [one for one in content["annotations"] if one["category_id"] < 2]
        labels.write_text(json.dumps(content | {"categories": content["categories"][:2]}))
    cli("evaluate", novel, "--shots", 2, "--draws", 2, "--output", tmp_path / "alone")
    alone = json.loads((tmp_path / "alone/results.json").read_text())
    assert rows[2]["AP50"] == pytest.approx(alone["AP50"], abs=0.5)


def test_compare_trains_anew_only_for_settings_that_tfa_reads(scenes):
    dataset = load_training([scenes / "base"])

    def name(*settings):
        return _fingerprint(load_config("tfa/cpu_base.yaml", settings), dataset)

    assert (
        name("MODEL.PROTOTYPE.PENALTY", 1.0) == name() != name("MODEL.PROTOTYPE.STATISTICS", "mine")
    )


def test_compare_without_base_classes_takes_a_base_model_or_says_how_to_make_one(
    cli, novel_scenes, base_run, tmp_path
):
    command = ["compare", novel_scenes, "--shots", 1, "--draws", 1, "--output", tmp_path]
    status, printed = cli(*command)
    assert status == 2 and "--base-weights" in printed and "configs/tfa/cpu_base.yaml" in printed
    assert cli(*command, "--base-weights", base_run[0], "--shots", 3)[0] == 0
    theirs = json.loads((tmp_path / "results.json").read_text())["rows"][1]
    assert theirs["AP30"] > 10 and "base_AP50" not in theirs
    status, printed = cli("evaluate", novel_scenes, "--weights", base_run[0], "--output", tmp_path)
    assert status == 2 and "is a TFA model" in printed


def test_compare_scores_all_three_on_fixed_tasks(cli, scenes, base_run, tmp_path):
    task = tmp_path / "tasks/shapes"
    write_scenes(task / "labelled", NOVEL[:2], 2, 7)
    (write_scenes(task, NOVEL[:2], 3, 8) / "labels.json").rename(task / "truth.json")
    options = ["--tasks", "--base-weights", base_run[0], "--output", tmp_path / "out"]
    assert cli("compare", task.parent, *options, "--set", "SOLVER.MAX_ITER", 10)[0] == 0
    rows = [line.split("|") for line in (tmp_path / "out/table.md").read_text().splitlines()[2:]]
    assert [row[1].strip() for row in rows] == ["StarNet", "TFA", "StarNet with boxes"]
    assert float(rows[2][3]) > 60 and (tmp_path / "out/shapes/plot.png").is_file()
