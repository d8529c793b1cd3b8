import shutil

import numpy as np
import pytest
import torch
from detectron2.utils.visualizer import Visualizer
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from torchvision.ops import box_iou

from starnet_d2 import InputError, StarNetPredictor
from starnet_d2.data.builtin import read_voc_split
from starnet_d2.data.episodes import draw_supports
from starnet_d2.data.listing import list_photos


def named(predictor, output):
    found = output["instances"]
    found = found[found.scores > 0.001]
    boxes = map(tuple, found.pred_boxes.tensor.tolist())
    return {
        (predictor.classes[c], box): float(s)
        for c, box, s in zip(found.pred_classes, boxes, found.scores)
    }


@pytest.fixture(scope="module")
def queries(novel_scenes):
    return list_photos(novel_scenes)[:4]


@pytest.fixture(scope="module")
def voc(shared):
    lists = shared / "VOC2007/ImageSets/Main"
    return [
        read_voc_split(lists / f"{name}.txt").with_classes(["dog", "train"])
        for name in ("train", "val")
    ]


@pytest.fixture(scope="module")
def default(voc):
    predictor = StarNetPredictor()
    for name, records in zip(voc[0].classes, draw_supports(voc[0], 5, 0)):
        predictor.add_class(name, [record["file_name"] for record in records])
    return predictor


def test_the_default_boxes_most_photos_of_a_class_and_few_others(default, voc):
    shown = voc[1].without_other_photos().records
    hits = 0
    for record, output in zip(shown, default([record["file_name"] for record in shown])):
        found, truth = output["instances"], record["annotations"]
        overlaps = box_iou(found.pred_boxes.tensor, torch.tensor([one["bbox"] for one in truth]))
        same = found.pred_classes[:, None] == torch.tensor([one["category_id"] for one in truth])
        hits += bool((overlaps[same] > 0.5).any())
    assert hits > 0.6 * len(shown)
    others = [r["file_name"] for r in voc[1].records if not r["annotations"]][:40]
    assert sum(len(output["instances"]) > 0 for output in default(others)) <= 2


def test_a_single_class_from_tight_crops_finds_each_of_two_instances(default, voc):
    files = [voc[1].records[index]["file_name"] for index in voc[1].photos_of[1]]
    finds = [(file, output["instances"]) for file, output in zip(files, default(files))]
    crops = [Image.open(file).crop(f.pred_boxes.tensor[0].tolist()) for file, f in finds if len(f)]
    predictor = StarNetPredictor(min_score=0)
    predictor.add_class("train", crops[2:])
    pair = Image.new("RGB", (640, 400), "grey")
    places = []
    for index, crop in enumerate(crops[:2]):
        small, x = ImageOps.contain(crop, (240, 300)), 60 + 280 * index
        pair.paste(small, (x, 60))
        places.append([x, 60, x + small.width, 60 + small.height])
    best = predictor(pair)["instances"].pred_boxes.tensor[:5]
    assert (box_iou(best, torch.tensor(places)).amax(0) > 0.5).all()


def test_a_path_an_image_and_a_bgr_array_give_the_same_drawable_result(predictor, queries):
    image = Image.open(queries[0])
    outputs = predictor([queries[0], image, np.asarray(image)[..., ::-1]])
    assert (
        named(predictor, outputs[0])
        == named(predictor, outputs[1])
        == named(predictor, outputs[2])
        != {}
    )
    drawn = Visualizer(np.asarray(image), predictor.metadata).draw_instance_predictions(
        outputs[0]["instances"][:2]
    )
    assert (drawn.get_image() != np.asarray(image)).any()
    with pytest.raises(InputError, match="uint8 array.*float64"):
        predictor(np.zeros((9, 9, 3)))


@settings(max_examples=10)
@given(st.integers(1, 400), st.integers(1, 400), st.booleans())
def test_boxes_lie_inside_any_photo(predictor, height, width, blank):
    pixels = np.random.default_rng(0).integers(
        1 if blank else 256, size=(height, width, 3), dtype=np.uint8
    )
    found = predictor(pixels)["instances"]
    boxes = found.pred_boxes.tensor
    assert found.image_size == (height, width) and found.pred_boxes.nonempty().all()
    assert (boxes >= 0).all() and (boxes <= torch.tensor([width, height] * 2)).all()
    assert ((found.scores > 0) & (found.scores < 1)).all()


def test_results_depend_on_neither_other_queries_nor_the_order_of_classes(
    predictor, scene_supports, queries
):
    alone = [named(predictor, predictor(query)) for query in queries]
    for output, expected in zip(predictor(queries), alone):  # A batch may round otherwise.
        pairs = zip(sorted(named(predictor, output).items()), sorted(expected.items()), strict=True)
        for ((name, box), score), ((own_name, own_box), own_score) in pairs:
            assert name == own_name and box == pytest.approx(own_box, abs=0.01)
            assert score == pytest.approx(own_score, abs=1e-4)
    backwards = StarNetPredictor(predictor.cfg, min_score=0)
    for name in reversed(predictor.classes):
        backwards.add_class(name, scene_supports / name)
    for query, expected in zip(queries, alone):
        assert named(backwards, backwards(query)) == pytest.approx(expected, abs=0.01)


def test_the_threshold_changes_no_box_above_it(scene_supports, small, queries):
    predictor = StarNetPredictor.from_folder(scene_supports, overrides=small, min_score=0)
    everything = [output["instances"] for output in predictor(queries)]
    predictor.min_score = 0.3
    for found, output in zip(everything, predictor(queries)):
        found, kept = found[found.scores >= 0.3], output["instances"]
        assert found.scores.tolist() == pytest.approx(kept.scores.tolist())
        assert torch.equal(found.pred_classes, kept.pred_classes)
    assert any((found.scores >= 0.3).any() for found in everything)


def test_a_saved_detector_takes_a_new_class_without_the_old_photos(
    predictor, scene_supports, small, queries, tmp_path
):
    supports = shutil.copytree(scene_supports, tmp_path / "supports")
    last = shutil.move(supports / predictor.classes[-1], tmp_path / "last")
    StarNetPredictor.from_folder(supports, overrides=small).save(tmp_path / "detector.pt")
    shutil.rmtree(supports)
    loaded = StarNetPredictor.load(tmp_path / "detector.pt", min_score=0)
    before = named(loaded, loaded(queries[0]))
    loaded.add_class(predictor.classes[-1], last)
    assert before != named(loaded, loaded(queries[0])) == named(predictor, predictor(queries[0]))
    assert str(tmp_path).encode() not in (tmp_path / "detector.pt").read_bytes()


def test_only_detectors_of_a_known_version_are_loaded_or_replaced(predictor, tmp_path):
    path = tmp_path / "file.pt"
    path.write_text("my notes")
    for action in (StarNetPredictor.load, predictor.save):
        with pytest.raises(InputError, match=r"file\.pt"):
            action(path)
    assert path.read_text() == "my notes"
    torch.save({"kind": "detector", "format_version": 99}, path)
    with pytest.raises(InputError, match="version 99.*Upgrade"):
        StarNetPredictor.load(path)


def test_a_photo_given_as_unwanted_loses_its_score(predictor, scene_supports, queries):
    other = StarNetPredictor(predictor.cfg, min_score=0)
    other.add_class("disc", scene_supports / predictor.classes[0])
    lookalike = list_photos(scene_supports / predictor.classes[1])[0]
    before = other(lookalike)["instances"].scores.max()
    other.add_unwanted(lookalike)
    assert other(lookalike)["instances"].scores.max() < before
    other.add_unlabelled(queries)
    assert set(other(queries[0])["instances"].pred_classes.tolist()) == {0}


def test_the_backbone_computes_what_timm_does(predictor):
    backbone = predictor.model.backbone
    images = torch.randn(1, 3, 56, 84, generator=torch.Generator().manual_seed(0)).to(
        predictor.model.device
    )
    outputs = backbone(images)
    expected = backbone.vit.forward_features(images.to(backbone.dtype))[0, 5:].float()
    cells = outputs["cells"][0].flatten(1).T.float()
    assert torch.cosine_similarity(cells, expected).min() > 0.99
    assert outputs["layers"].shape == (1, 4 * 384, 4, 6)


def test_a_backbone_that_cannot_be_had_is_a_clear_error(scene_supports, monkeypatch, tmp_path):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(InputError, match="could not be downloaded.*--backbone-weights"):
        StarNetPredictor.from_folder(scene_supports)
    with pytest.raises(InputError, match=r"gone\.safetensors does not exist"):
        StarNetPredictor.from_folder(
            scene_supports, overrides=["MODEL.DINOV2.WEIGHTS", str(tmp_path / "gone.safetensors")]
        )
