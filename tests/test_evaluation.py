import numpy as np
import pytest
import torch
from detectron2.data import MetadataCatalog
from detectron2.evaluation import COCOEvaluator, PascalVOCDetectionEvaluator
from detectron2.structures import Boxes, Instances, pairwise_ioa

from starnet_d2 import register_dataset
from starnet_d2.data.builtin import VOC_CLASSES, read_voc_split
from starnet_d2.data.catalog import load_split
from starnet_d2.evaluation import COCOEvaluator30, VOCEvaluator30
from starnet_d2.evaluation.matching import match_photo


def outputs(dataset, move):
    """Two tries at each object, with scores that stay distinct at three decimals."""
    scores = iter(np.random.default_rng(0).permutation(999) + 1)
    for record in dataset.records:
        objects = record["annotations"] * 2
        boxes = torch.tensor(np.array([move(np.array(o["bbox"])) for o in objects])).view(-1, 4)
        found = Instances((record["height"], record["width"]), pred_boxes=Boxes(boxes))
        found.scores = torch.tensor([next(scores) / 1000 for _ in objects])
        found.pred_classes = torch.tensor([o["category_id"] for o in objects], dtype=torch.long)
        yield {"instances": found}


def jitter(seed):
    rng = np.random.default_rng(seed)
    return lambda box: (
        (box + np.tile(box[2:] - box[:2], 2) * rng.uniform(-0.2, 0.2, 4)).round() + 0.1
    )


def score(evaluator, dataset, move):
    evaluator.reset()
    evaluator.process(dataset.records, list(outputs(dataset, move)))
    return evaluator.evaluate()["bbox"]


def test_voc_figures_equal_detectron2s(shared, tmp_path):
    full = read_voc_split(shared / "VOC2007/ImageSets/Main/test.txt").with_classes(VOC_CLASSES)
    dataset = full.with_records(full.records[:110])
    dataset = dataset.with_classes(
        [c for c, photos in zip(dataset.classes, dataset.photos_of) if photos]
    )
    (tmp_path / "ImageSets/Main").mkdir(parents=True)
    (tmp_path / "ImageSets/Main/some.txt").write_text(
        "\n".join(r["image_id"] for r in dataset.records)
    )
    (tmp_path / "Annotations").symlink_to(shared / "VOC2007/Annotations")
    MetadataCatalog.get("some_voc").set(
        dirname=str(tmp_path), split="some", year=2007, thing_classes=dataset.classes
    )
    theirs = score(PascalVOCDetectionEvaluator("some_voc"), dataset, jitter(1))
    ours = score(VOCEvaluator30(dataset), dataset, jitter(1))
    assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=1e-6)
    assert 0 < ours["AP75"] < ours["AP50"] <= ours["AP30"]


def test_coco_figures_equal_detectron2s(base_scenes, tmp_path):
    register_dataset("scenes_to_score", base_scenes)
    dataset = load_split("scenes_to_score").test
    parent = COCOEvaluator("scenes_to_score", output_dir=str(tmp_path), use_fast_impl=False)
    theirs, ours = (score(e, dataset, jitter(2)) for e in (parent, COCOEvaluator30(dataset)))
    for key in ("AP", "AP50", "AP75", f"AP-{dataset.classes[0]}"):
        assert ours[key] == pytest.approx(theirs[key])


@pytest.mark.parametrize("evaluator", [COCOEvaluator30, VOCEvaluator30])
def test_a_loose_box_counts_at_iou_30_alone(base_scenes, evaluator):
    dataset = load_split(base_scenes).test
    dataset = dataset.with_records(r for r in dataset.records if len(r["annotations"]) == 1)
    figures = score(
        evaluator(dataset), dataset, lambda b: np.array([*b[:3], b[1] + 0.4 * (b[3] - b[1])])
    )
    assert figures["AP30"] > 70 and figures["AP50"] == 0


def test_a_part_of_an_object_is_right_by_intersection_over_prediction():
    record = {"annotations": [{"category_id": 0, "bbox": [0.0, 0, 100, 100]}]}
    found = Instances((100, 100), pred_boxes=Boxes(torch.tensor([[0.0, 0, 30, 30]])))
    found.scores, found.pred_classes = torch.ones(1), torch.zeros(1, dtype=torch.long)
    assert match_photo(found, record, [0.3]).outcomes.item() == 0
    assert match_photo(found, record, [2 / 3], pairwise_ioa).outcomes.item() == 1
