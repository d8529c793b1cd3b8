"""A user's boxes as supports, and measuring a detector of their own."""

import json

import pytest
import torch
from PIL import Image
from skimage.data import coins
from torchvision.ops import box_iou

from starnet_d2 import InputError, StarNetPredictor
from starnet_d2.data.catalog import load_split
from starnet_d2.data.records import Dataset
from starnet_d2.data.supports import sampled
from starnet_d2.modeling import StarNet
from starnet_d2.modeling.decoders.box_classifier import BoxClassifier
from starnet_d2.modeling.photo import Examples, Photo, Support, marks_of
from starnet_d2.modeling.structures import WHOLE, Candidates, Features, Objects, Shown, View


@pytest.fixture(scope="module")
def together(novel_scenes):
    """Photos that all show both of two classes, with the boxes of each."""
    records = [r for r in load_split(novel_scenes).test.records if len(r["annotations"]) == 1]
    photos = []
    for number, pair in enumerate(
        zip(*([r for r in records if r["labels"] == [n]] for n in (0, 1)))
    ):
        sheet, boxes = Image.new("RGB", (320, 128)), []
        for side, record in enumerate(pair):
            left = 160 * ((side + number) % 2)
            sheet.paste(Image.open(record["file_name"]), (left, 0))
            boxes.append(
                torch.tensor(record["annotations"][0]["bbox"]) + torch.tensor([left, 0] * 2)
            )
        photos.append((sheet, torch.stack(boxes)))
    return photos


def test_boxes_tell_classes_that_are_always_together_and_load_without_a_fit(
    predictor, together, tmp_path, monkeypatch
):
    boxed = StarNetPredictor(predictor.cfg)
    boxed.cfg.INPUT.SIZE = 280
    boxed = StarNetPredictor(boxed.cfg)
    for photo, boxes in together[:-1]:
        boxed.add_photo(photo, boxes, ["left", "right"])
    photo, boxes = together[-1]
    found = boxed(photo)["instances"]
    assert sorted(found.pred_classes.tolist()) == [0, 1]
    assert (box_iou(found.pred_boxes.tensor, boxes[found.pred_classes]).diag() > 0.7).all()

    boxed.save(tmp_path / "boxed.pt")
    monkeypatch.delattr(StarNet, "fit")
    loaded = StarNetPredictor.load(tmp_path / "boxed.pt")
    assert torch.equal(loaded(photo)["instances"].pred_boxes.tensor, found.pred_boxes.tensor)
    assert all(len(one.marks.objects.boxes) == 2 for one in loaded.fitted.examples.supports)


def test_a_support_teaches_its_boxes_of_other_classes_than_it_was_drawn_for(predictor, together):
    def fit(*classes):
        return predictor.model.fit(Examples([[marked[n] for n in own] for own in classes]))

    marked = [
        Support.of(Photo((128, 320), lambda _, sheet=sheet: sheet)).marked(
            marks_of(list(enumerate((boxes / torch.tensor([320, 128] * 2)).tolist())))
        )
        for sheet, boxes in together[:2]
    ]
    once, under_both = fit([0], [1]), fit([0, 1], [0, 1])
    assert torch.allclose(once.value.classes, under_both.value.classes, atol=1e-3)


def test_accepting_one_box_hides_few_of_its_photos_others(tmp_path):
    photo, fixed = Image.fromarray(coins()), StarNetPredictor()
    fixed.add_class("figure", map(photo.crop, [(186, 24, 244, 78), (298, 10, 370, 78)]))
    fixed.add_class("head", map(photo.crop, [(300, 152, 384, 230), (74, 168, 130, 222)]))
    before = fixed(photo := photo.resize((768, 606)))["instances"]
    fixed.add_photo(photo, before.pred_boxes.tensor[:1], fixed.classes[before.pred_classes[0]])
    fixed.save(tmp_path / "fixed.pt")
    after = StarNetPredictor.load(tmp_path / "fixed.pt")(photo)["instances"]
    kept = (box_iou(before.pred_boxes.tensor, after.pred_boxes.tensor) > 0.5).any(1)
    assert len(before) > 15 and kept.float().mean() > 0.7 and len(after) <= 24


def test_the_box_classifier_tells_classes_by_where_their_parts_lie():
    seeded = torch.Generator().manual_seed(0)
    parts = torch.randn(2, 32, generator=seeded)

    def shown(label, top):
        cells = torch.randn(12, 12, 32, generator=seeded)
        cells[top : top + 6, 3:9] += 2 * parts[[label, 1 - label]].repeat_interleave(3, 0)[:, None]
        boxes = torch.tensor([[3, top, 9, top + 6], [3, top, 9, top + 2], [0, 0, 3, 12]]) / 12
        found = Candidates(boxes, torch.zeros(3, 144), torch.ones(3))
        return Shown([View(WHOLE, Features(cells), found)], Objects.of(boxes[:1], label))

    assert BoxClassifier.fit([shown(0, 0), shown(1, 0)], [], 2) is None
    classifier = BoxClassifier.fit([shown(n % 2, n % 5) for n in range(30)], [], 2)
    for label in (0, 1):
        [view], heat = shown(label, 6).views, torch.full((3, 2), 0.5)
        whole, part, _ = classifier(heat, view.features.cells, view.candidates.boxes)
        assert whole[label] > 2 * max(whole[1 - label], *part)
        assert classifier(heat / 100, view.features.cells, view.candidates.boxes).max() < 0.01


@pytest.mark.parametrize(
    ("boxes", "classes"),
    [
        ([[1, 2, 3]], ["a"]),
        ([[1, 1, 9, 9]], ["a", "b"]),
        ([[900, 1, 990, 9]], ["a"]),
        ([[1, 1, 9, 9]], [0]),
    ],
)
def test_unusable_boxes_are_refused(predictor, together, boxes, classes):
    with pytest.raises(InputError):
        predictor.add_photo(together[0][0], boxes, classes)
    assert len(predictor.classes) == 3


def test_a_dataset_is_supports_with_or_without_its_boxes(
    cli, scene_supports, novel_scenes, tmp_path
):
    labels = novel_scenes / "labels.json"
    count = len(json.loads(labels.read_text())["annotations"])
    for options, learned in (
        ((labels, scene_supports), True),
        ((scene_supports, scene_supports, "--add", novel_scenes), True),
        ((novel_scenes, scene_supports, "--no-boxes"), False),
    ):
        status, printed = cli("detect", *options, "--output", tmp_path)
        assert status == 0 and (f"from {count} of your boxes" in printed) == learned
        assert all(f"{folder.name}: " in printed for folder in scene_supports.iterdir())


def test_past_a_budget_each_class_has_its_smallest_boxes_enlarged(predictor, together, monkeypatch):
    monkeypatch.setattr("starnet_d2.modeling.fitting._MOST_ENLARGED", 2)
    boxed = StarNetPredictor(predictor.cfg)
    for (photo, _), side in zip(together, (24, 22, 28, 26)):
        boxed.add_photo(photo, [[0, 0, side, side]], "speck" if side < 25 else "spot")
    views = [[len(photo.views) for photo in own] for own in boxed.fitted.examples.classes]
    assert views == [[1, 2], [1, 2]]


def test_a_large_dataset_is_sampled_with_its_rare_class_and_some_empty_photos():
    labels = [[1]] * 3 + [[]] * 500 + [[0]] * 9500
    records = [
        {
            "file_name": f"{n}.jpg",
            "width": 9,
            "height": 9,
            "labels": own,
            "unsure_labels": [],
            "annotations": [],
        }
        for n, own in enumerate(labels)
    ]
    shown = [one.classes for one in sampled(Dataset("", ["common", "rare"], records), True)]
    assert [shown.count(names) for names in (["common"], ["rare"], [])] == [50, 3, 20]


def test_a_saved_detector_is_scored_without_its_supports_and_takes_thresholds(
    cli, predictor, novel_scenes, tmp_path
):
    def run(detector, *options):
        assert (
            cli("evaluate", novel_scenes, "--detector", detector, "--output", tmp_path, *options)[0]
            == 0
        )
        return json.loads((tmp_path / "results.json").read_text())

    predictor.save(tmp_path / "first.pt")
    first = run(tmp_path / "first.pt", "--precision", 1, "--save", tmp_path / "strict.pt")
    assert first["draws"][0]["photos_scored"] == 12 and all(first["thresholds"].values())
    strict = run(tmp_path / "strict.pt")
    assert strict["precision"] == 100 and strict["recall"] > 50 and not strict["confusions"]
