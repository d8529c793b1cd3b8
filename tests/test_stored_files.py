"""What each released format version stored still opens, whole.

`stored/version1/` was written by commit 3879406, from generated scenes.
"""

import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from starnet_d2 import StarNetPredictor, load_config
from starnet_d2.data.listing import list_photos
from starnet_d2.engine.detector_file import load_composer
from starnet_d2.engine.weights import own_state
from starnet_d2.workflows.experiment import run_experiment

VERSION_1 = Path(__file__).parent / "stored" / "version1"


def jpegs(groups):
    return [[(photo["name"], photo["jpeg"].numpy().tobytes()) for photo in g] for g in groups]


def held(groups):
    return [[(photo.name, photo.jpeg) for photo in group] for group in groups]


def test_a_detector_keeps_every_class_photo_and_weight_and_still_detects(tmp_path):
    old = torch.load(VERSION_1 / "detector.pt")
    StarNetPredictor.load(VERSION_1 / "detector.pt").save(tmp_path / "again.pt")
    for path in (VERSION_1 / "detector.pt", tmp_path / "again.pt"):
        predictor = StarNetPredictor.load(path)
        examples = predictor.fitted.examples
        assert predictor.classes == old["classes"] and predictor.cfg.INPUT.SIZE == 98
        assert held(examples.groups) == jpegs(
            [*old["supports"], old["unwanted"], old["unlabelled"]]
        )
        assert_close(own_state(predictor.model), old["model"], rtol=0, atol=0, check_device=False)
        for label, photos in enumerate(examples.classes):
            assert predictor(photos[0].decode(0))["instances"].pred_classes[0] == label


def test_a_composer_keeps_its_classifiers_and_photos(novel_scenes):
    old, composer = torch.load(VERSION_1 / "composer.pt"), load_composer(VERSION_1 / "composer.pt")
    assert torch.equal(composer.classifiers, old["classifiers"])
    assert held(composer.examples) == jpegs(old["examples"])
    predictor = StarNetPredictor.from_composer(
        VERSION_1 / "composer.pt", ["red striped"], min_score=0
    )
    assert len(predictor(composer.examples[1][0].decode(0))["instances"])


@pytest.mark.parametrize("name", ["adapter.pth", "run/model_final.pth"])
def test_a_checkpoint_detects_with_its_own_weights(scene_supports, name):
    predictor = StarNetPredictor.from_folder(scene_supports, weights=VERSION_1 / name, min_score=0)
    old = torch.load(VERSION_1 / name)["model"]
    assert_close(own_state(predictor.model), old, rtol=0, atol=0, check_device=False)
    assert len(predictor(list_photos(scene_supports)[0])["instances"])


def test_a_run_resumes_from_its_own_config(novel_scenes, tmp_path):
    run = shutil.copytree(VERSION_1 / "run", tmp_path / "run")
    places = ["OUTPUT_DIR", str(run), "DATASETS.TRAIN", str(novel_scenes)]
    run_experiment(load_config(run / "config.yaml", [*places, "SOLVER.MAX_ITER", 5]), resume=True)
    assert torch.load(run / "model_final.pth")["iteration"] == 4
