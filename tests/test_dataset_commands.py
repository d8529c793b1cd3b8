import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import TINY
from detectron2.structures import pairwise_iou
from PIL import Image

from starnet_d2 import StarNetPredictor
from starnet_d2.data.catalog import load_split
from starnet_d2.data.listing import list_photos
from starnet_d2.data.scenes import NOVEL, write_scenes
from starnet_d2.engine.predictor import detector_config
from starnet_d2.modeling.memory import Memory
from starnet_d2.workflows.paper_tables import paper_table

SAMPLES = ["exports/coco", "exports/roboflow_chess", "exports/labelimg_cards", "VOC2007"]


def results(folder):
    return json.loads((folder / "results.json").read_text())


@pytest.mark.parametrize("sample", SAMPLES)
def test_evaluate_and_train_run_on_real_exports_as_they_are(cli, shared, tmp_path, sample):
    options = ("--shots", 1, "--draws", 2, "--max-photos", 12)
    status, printed = cli("evaluate", shared / sample, "--output", tmp_path, *options)
    assert status == 0 and "AP30" in printed and "±" in printed
    figures = results(tmp_path)
    assert 0 <= figures["AP"] <= figures["AP50"] <= figures["AP30"] <= 100
    assert len(figures["draws"]) == 2 and len(figures["classes"]) > 1
    assert (tmp_path / "report.html").is_file()
    status, printed = cli("train", shared / sample, "--output", tmp_path / "model")
    assert status == 0 and Path(printed.split("--weights ")[1].split()[0]).is_file()


def test_supports_are_never_scored_and_small_classes_are_named(cli, novel_scenes, tmp_path):
    dataset = shutil.copytree(novel_scenes, tmp_path / "set")
    content = json.loads((dataset / "labels.json").read_text())
    content["categories"].append({"id": 9, "name": "rarity"})
    content["annotations"].append({"image_id": 0, "category_id": 9, "bbox": [1, 1, 9, 9]})
    for one in content["annotations"]:
        if one["category_id"] == 0:
            one["bbox"] = [0, 0, 2, 2]
    (dataset / "labels.json").write_text(json.dumps(content))
    status, printed = cli("evaluate", dataset, "--output", tmp_path, "--shots", 2)
    figures = results(tmp_path)
    assert status == 0 and figures["left_out"] == ["rarity"] and "rarity" in printed
    assert (
        "red striped scores near 0" in printed
        and "scores near 0" in (tmp_path / "report.html").read_text()
    )
    for draw in figures["draws"]:
        assert draw["photos_scored"] == 18 - len(
            {f for files in draw["supports"].values() for f in files}
        )
    status, printed = cli("evaluate", dataset, "--output", tmp_path, "--shots", 50)
    assert status == 2 and "lower --shots" in printed


def test_without_boxes_it_classifies(cli, scene_supports, tmp_path):
    status, printed = cli("evaluate", scene_supports, "--output", tmp_path, "--shots", 1)
    assert status == 0 and "no boxes" in printed
    assert results(tmp_path)["accuracy"] > 50 and "AP50" not in results(tmp_path)


def test_training_on_many_photos_mends_a_support_that_shows_two_things(cli, tmp_path):
    scenes = write_scenes(tmp_path / "scenes", NOVEL[:3], 10, 3)
    assert "4 rounds" in cli("train", scenes, "--output", tmp_path / "model")[1]
    weights = tmp_path / "model/model_final.pth"
    assert b"JFIF" not in weights.read_bytes()
    dataset = load_split(scenes).test
    files = [[r["file_name"] for r in dataset.records if r["labels"] == [n]] for n in (0, 1)]
    both = Image.fromarray(np.hstack([Image.open(own[0]) for own in files]))
    predictor = StarNetPredictor(detector_config(weights=weights), min_score=0)
    predictor.add_classes({name.upper(): both for name in dataset.classes[:2]})
    for label, own in enumerate(files):
        assert {int(output["instances"].pred_classes[0]) for output in predictor(own)} == {label}
    assert cli("train", scenes, "--output", tmp_path / "model")[0] == 2
    assert cli("train", scenes, "--output", tmp_path / "model", "--resume")[0] == 0


def test_a_backdrop_that_was_learned_does_not_replace_the_supports_objects(
    scene_supports, novel_scenes
):
    def scores(share):
        predictor = StarNetPredictor.from_folder(scene_supports, preset="fast", min_score=0)
        if share:
            memory = predictor.model.memory = Memory(predictor.classes, 384)
            memory.cells.normal_(generator=torch.Generator().manual_seed(0))
            memory.extents[:] = torch.tensor([share, 100])
        return predictor(list_photos(novel_scenes)[0])["instances"].scores

    plain = scores(0)
    assert torch.equal(scores(1), plain) and not torch.equal(scores(0.3), plain)


def test_training_fits_a_tiny_set_stops_on_time_and_changes_the_detector(
    cli, scene_supports, novel_scenes, tmp_path
):
    options = ("--backbone", "resnet12", "--minutes", 0.03, "--set", "INPUT.TRAIN_SIZE", 56)
    status, printed = cli("train", scene_supports, "--output", tmp_path, *options)
    assert status == 0 and "3-way, 1-shot, 1 queries" in printed
    weights = tmp_path / "model_final.pth"
    assert 0 < torch.load(weights)["iteration"] < 999
    assert not any("vit" in key for key in torch.load(weights)["model"])
    scores = []
    for model in ((), ("--weights", weights)):
        query = list_photos(novel_scenes)[0]
        assert (
            cli(
                "detect",
                scene_supports,
                query,
                "--output",
                tmp_path / "out",
                "--min-score",
                0,
                *model,
            )[0]
            == 0
        )
        scores.append(
            [
                a["score"]
                for a in json.loads((tmp_path / "out/detections.json").read_text())["annotations"]
            ]
        )
    assert scores[0] != scores[1] != []


def test_even_a_wild_adapter_leaves_the_best_box_in_place(predictor, scene_supports, small):
    overrides = [*small, "MODEL.PROTOTYPE.ADAPTER", True]
    adapted = StarNetPredictor.from_folder(scene_supports, overrides=overrides, min_score=0)
    generator = torch.Generator().manual_seed(0)
    for weight in adapted.model.scorer.adapter.parameters():
        weight.data.copy_(10 * torch.randn(weight.shape, generator=generator))
    photo = list_photos(scene_supports)[0]
    before, after = (p(photo)["instances"].pred_boxes[:1] for p in (predictor, adapted))
    assert pairwise_iou(before, after) > 0.5


def test_the_papers_tables_share_their_models(base_scenes, tmp_path):
    data = ["DATASETS.TRAIN", str(base_scenes), "DATASETS.TEST", str(base_scenes)]
    settings = [
        *TINY,
        *data,
        "EPISODES.TEST.SHOTS",
        "1,5",
        "EPISODES.TEST.COUNT",
        2,
        "EPISODES.TEST.QUERIES",
        1,
    ]
    assert "52.9" in paper_table(1, "quick/starnet_scenes.yaml", tmp_path, settings)
    trained = (tmp_path / "star/model_final.pth").stat().st_mtime_ns
    for number, rows, published in ((2, 2, "89.5"), (3, 5, "72.92"), (4, 2, "71.4")):
        text = paper_table(number, "quick/starnet_scenes.yaml", tmp_path, settings)
        assert text.count("ours: ") == rows and published in text
    assert (tmp_path / "star/model_final.pth").stat().st_mtime_ns == trained
