"""The ONNX file, beside the detector that it was made from."""

import json
import re
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from conftest import ROOT
from PIL import Image
from torchvision.ops import box_iou

from starnet_d2 import StarNetPredictor
from starnet_d2.cli import main
from starnet_d2.data.listing import list_photos


@pytest.fixture(scope="module")
def folder(novel_scenes, small, tmp_path_factory):
    """A detector with a head that boxes have tuned and a threshold for each class, exported."""
    folder = tmp_path_factory.mktemp("export")
    predictor = StarNetPredictor.from_dataset(
        novel_scenes, overrides=[*small, "INPUT.SIZE", 196, "INPUT.LEAST_OBJECT", 0.3]
    )
    fitted = predictor.fitted
    assert fitted.decoder.classifier.say > 0.3
    predictor.use(predictor.classes, fitted._replace(midpoints=torch.tensor([0.05, 0.06, 0.07])))
    predictor.save(folder / "birds.pt")
    main(["export", str(folder / "birds.pt"), "--output", str(folder / "birds.onnx")])
    return folder


@pytest.mark.parametrize(("across", "down"), [(1, 1), (3, 2), (9, 2), (0, 0)])
def test_it_gives_the_detectors_boxes_at_any_size(folder, novel_scenes, across, down):
    photo = np.asarray(Image.open(list_photos(novel_scenes)[4]))
    image = np.tile(photo, (down, across, 1)) if across else np.zeros((1, 5, 3), np.uint8)
    predictor = StarNetPredictor.load(folder / "birds.pt", overrides=["MODEL.PRECISION", "float32"])
    output = next(predictor.stream([Image.fromarray(image)], 0.5))
    ours, session = output[1]["instances"], onnxruntime.InferenceSession(folder / "birds.onnx")
    boxes, scores, classes = map(torch.from_numpy, session.run(None, {"image": image}))
    assert len(output[0].views) > 2 or across < 9, "the widest needs windows"
    assert len(ours) >= across * down * 0.8 and abs(len(boxes) - len(ours)) <= across // 3
    if across:
        overlaps, nearest = box_iou(ours.pred_boxes.tensor, boxes).max(1)
        same = (overlaps > 0.9) & (classes[nearest] == ours.pred_classes)
        assert (same & ((scores[nearest] - ours.scores).abs() < 0.03)).float().mean() > 0.8


def test_it_names_its_classes_and_holds_no_photo_or_path(folder):
    predictor, content = (
        StarNetPredictor.load(folder / "birds.pt"),
        (folder / "birds.onnx").read_bytes(),
    )
    metadata = onnxruntime.InferenceSession(content).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == predictor.classes
    assert predictor.fitted.examples.supports[0].jpeg[-64:] not in content
    assert str(ROOT).encode() not in content and sys.prefix.encode() not in content


def test_the_guides_example_runs_without_pytorch(folder, novel_scenes):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)
    assert len(example.splitlines()) < 10
    shutil.copy(list_photos(novel_scenes)[0], folder / "photo.jpg")
    code = "import sys; sys.modules['torch'] = None\n" + example
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0 and "striped" in done.stdout


def test_it_replaces_only_an_intact_export(cli, folder, tmp_path):
    copy = shutil.copy(folder / "birds.onnx", tmp_path / "copy.onnx")
    assert cli("export", folder / "birds.pt", "--output", copy, quick=False)[0] == 0
    with open(copy, "r+b") as file:
        file.seek(5_000_000)
        file.write(b"changed")
    for target in (copy, folder / "birds.pt"):
        status, printed = cli("export", folder / "birds.pt", "--output", target)
        assert status == 2 and "will not be overwritten" in printed


def test_the_papers_model_is_refused_with_a_reason(cli, tiny_config, scene_supports, tmp_path):
    predictor = StarNetPredictor(tiny_config())
    predictor.add_class("any", scene_supports)
    predictor.save(tmp_path / "star.pt")
    status, printed = cli("export", tmp_path / "star.pt", "--output", tmp_path / "a", quick=False)
    assert status == 2 and "Only the pretrained detector" in printed
