"""The default detector, with floors that a fall of ten points would miss."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from skimage.data import chelsea
from torchvision.ops import box_iou

from starnet_d2 import StarNetPredictor, load_config
from starnet_d2.data.catalog import load_split
from starnet_d2.data.listing import list_photos
from starnet_d2.data.scenes import NOVEL, write_scenes
from starnet_d2.workflows.experiment import run_experiment


def scored(cli, dataset, folder, *options):
    assert cli("evaluate", dataset, "--output", folder, *options, quick=False)[0] == 0
    return json.loads((folder / "results.json").read_text())


def test_on_generated_scenes(cli, tmp_path):
    scenes = write_scenes(tmp_path / "scenes", NOVEL, 9, 5)
    figures = scored(cli, scenes, tmp_path, "--draws", 1, "--preset", "fast")
    assert figures["AP50"] > 85 and figures["F1"] > 0.85 * figures["best_F1"]


def test_on_the_voc_sample(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(shared))
    settings = ["DATASETS.TEST", "voc_2007_test_novel1", "EPISODES.TEST.SHOTS", "5"]
    more = ["EPISODES.TEST.DRAWS", 1, "OUTPUT_DIR", str(tmp_path)]
    figures = run_experiment(
        load_config("pretrained/default.yaml", settings + more), eval_only=True
    )
    assert figures["bbox/AP50"] > 60 and figures["bbox/false_photos"] < 8


@pytest.mark.parametrize(("supports", "floor"), [("support", 35), ("labelled", 60)])
def test_on_a_field(cli, shared, tmp_path, supports, floor):
    field = shared / "fields/groceries"
    StarNetPredictor.from_folder(field / supports).save(tmp_path / "detector.pt")
    figures = scored(cli, field / "truth.json", tmp_path, "--detector", tmp_path / "detector.pt")
    assert figures["AP50"] > floor


@pytest.fixture(scope="module")
def discs(novel_scenes):
    """A photo of one disc for each of three draws of a class, and that disc's box."""
    records = [r for r in load_split(novel_scenes).test.records if r["labels"] == [0]]
    alone = [record for record in records if len(record["annotations"]) == 1]
    return [(Image.open(r["file_name"]), r["annotations"][0]["bbox"]) for r in alone]


def tiled(photo, box, columns, rows, size=None):
    """Copies in a grid that fills `size`, or else edge to edge; and their boxes."""
    size = size or (columns * photo.width, rows * photo.height)
    sheet, boxes = Image.new("RGB", size, "grey"), []
    for column, row in np.ndindex(columns, rows):
        corner = column * size[0] // columns, row * size[1] // rows
        sheet.paste(photo, corner)
        boxes.append(np.add(box, corner * 2))
    return sheet, torch.tensor(np.array(boxes)).float()


def share_found_once(predictor, sheet, boxes):
    found = predictor(sheet)["instances"].pred_boxes.tensor
    assert len(found) <= 1.1 * len(boxes)
    return float(((box_iou(boxes, found) > 0.5).sum(1) == 1).float().mean())


@pytest.mark.parametrize(("columns", "rows"), [(2, 2), (3, 3), (6, 5)])
def test_each_copy_of_an_object_gets_one_box(scene_supports, discs, columns, rows):
    predictor = StarNetPredictor.from_folder(scene_supports)
    assert share_found_once(predictor, *tiled(*discs[-1], columns, rows)) >= 0.9


@pytest.mark.parametrize(("side", "columns", "rows"), [(400, 5, 4), (100, 20, 15)])
def test_many_objects_in_a_large_photo(discs, side, columns, rows):
    def enlarged(photo, box):
        zoom = side / (box[2] - box[0])
        whole = photo.resize([round(n * zoom) for n in photo.size], Image.Resampling.BICUBIC)
        return whole, np.multiply(box, zoom)

    predictor = StarNetPredictor()
    predictor.add_class("disc", [enlarged(*disc)[0] for disc in discs[:-1]])
    photo, box = enlarged(*discs[-1])
    copy, inside = photo.crop((*box[:2] - 40, *box[2:] + 40)), [40, 40, 40 + side, 40 + side]
    assert share_found_once(predictor, *tiled(copy, inside, columns, rows, (4000, 3000))) >= 0.98


def test_the_evidence_is_the_cells_inside_the_box(predictor, discs):
    output = predictor(discs[0][0])
    cells, box = output["evidence"][0].cells.cpu(), output["instances"].pred_boxes.tensor[0]
    rows, columns = ((torch.arange(count) + 0.5) / count for count in cells.shape)
    x0, y0, x1, y1 = box / torch.tensor(discs[0][0].size * 2)
    inside = ((rows > y0) & (rows < y1))[:, None] & (columns > x0) & (columns < x1)
    assert cells.sum() == pytest.approx(1, abs=0.01) and cells[inside].sum() > 0.8


def test_a_support_of_something_else_is_named(cli, novel_scenes, tmp_path):
    dataset = load_split(novel_scenes).test
    for label, name in enumerate(dataset.classes[:2]):
        (tmp_path / "s" / name).mkdir(parents=True)
        for number, record in enumerate(r for r in dataset.records if r["labels"] == [label]):
            Image.open(record["file_name"]).save(tmp_path / "s" / name / f"{number}.jpg")
    Image.fromarray(chelsea()).save(tmp_path / "s" / name / "cat.jpg")
    printed = cli(
        "detect",
        tmp_path / "s",
        list_photos(novel_scenes)[0],
        "--output",
        tmp_path / "o",
        quick=False,
    )[1]
    assert f"others: {name}/cat.jpg." in printed


def test_unwanted_photos_cut_false_finds_and_no_right_one(novel_scenes):
    dataset = load_split(novel_scenes).test
    own, other = ([r["file_name"] for r in dataset.records if r["labels"] == [n]] for n in (0, 1))
    predictor = StarNetPredictor(load_config("pretrained/fast.yaml"), min_score=0)
    predictor.add_class("disc", own[:2])

    def best(files):
        return torch.stack([output["instances"].scores[0] for output in predictor(files)])

    right, wrong = best(own[2:]), best(other[2:])
    predictor.add_unwanted(other[:2])
    assert (best(own[2:]) > right - 0.1).all() and (best(other[2:]) < wrong - 0.2).all()
