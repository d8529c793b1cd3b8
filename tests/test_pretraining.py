"""The scenes, and the command that makes a vote head."""

import subprocess
import sys

import numpy as np
import torch
from conftest import ROOT, TINY
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data
from torch.testing import assert_close

from starnet_d2 import StarNetPredictor, load_config
from starnet_d2.data.listing import list_photos
from starnet_d2.pretraining.scenes import BARE, SceneMaker, Source, cut_out
from starnet_d2.pretraining.tree import find_regions


@given(st.integers(0, 10**6), st.booleans())
def test_every_box_of_a_scene_is_exactly_around_its_object(seed, lone):
    objects = np.zeros((300, 451), np.uint8)
    objects[40:260, 100:300] = 1
    source = Source(data.chelsea(), objects)
    maker = SceneMaker([source], [cut_out(source, 1)], np.zeros((1, 1), int))
    scene = maker(np.random.default_rng(seed), 140, 196, lone)
    assert scene.pixels.shape == (140, 196, 3) and not scene.boxes[: BARE + 1].any()
    for owner in np.flatnonzero(scene.boxes.any(1)):
        rows, columns = np.nonzero(scene.owners == owner)
        assert scene.boxes[owner].tolist() == [
            columns.min(),
            rows.min(),
            columns.max() + 1,
            rows.max() + 1,
        ]
    assert set(scene.cell_owners(10, 14)) <= set(scene.owners.flat)


def test_cells_that_attend_to_each_other_form_a_region():
    groups = torch.zeros(6, 8)
    groups[1:4, 1:4], groups[1:4, 4:6] = 1, 2
    regions = find_regions((groups.view(-1, 1) == groups.view(1, -1)) + 0.01, 8)
    index = int(((regions.boxes == torch.tensor([4, 1, 6, 4])).all(1) * regions.cells).argmax())
    assert_close(regions.members[index], (groups == 2).flatten().float())
    assert [1, 1, 4, 4] in regions.boxes.tolist()
    assert regions.closure(torch.ones(1, 48))[0, index] > 0.9


def test_either_backbone_takes_either_decoder(scene_supports, small, tmp_path):
    (tmp_path / "photos").mkdir()
    for name in ("rocket", "coffee", "astronaut", "horse", "camera"):
        Image.fromarray(getattr(data, name)()).save(tmp_path / "photos" / f"{name}.png")
    config, tiny = "configs/quick/starnet_scenes.yaml", [*TINY, "SOLVER.IMS_PER_BATCH", "1"]
    command = [sys.executable, ROOT / "tools/make_vote_head.py", tmp_path / "photos"]
    settings = [*tiny, "SCENES.BATCHES", "2", "OUTPUT_DIR", str(tmp_path / "head")]
    subprocess.run([*command, "--config-file", config, "--set", *settings], check=True)
    head = ["MODEL.VOTES.WEIGHTS", str(tmp_path / "head/votes.safetensors")]
    cut = ["MODEL.BOXES.DECODER", "cut", *small]
    for cfg, decoder in (
        (load_config(config, tiny + head), "VoteDecoder"),
        (load_config("pretrained/default.yaml", cut), "CutDecoder"),
    ):
        predictor = StarNetPredictor(cfg, min_score=0)
        predictor.add_classes({folder.name: folder for folder in scene_supports.iterdir()})
        assert type(predictor.model.decoder).__name__ == decoder
        assert len(predictor(list_photos(scene_supports)[0])["instances"])
