import logging
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from starnet_d2 import StarNetPredictor, load_config
from starnet_d2.cli import main
from starnet_d2.data.catalog import load_split
from starnet_d2.data.episodes import draw_supports
from starnet_d2.data.scenes import BASE, NOVEL, write_scenes

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parents[1]
TINY = [
    *("MODEL.DEVICE", "cpu", "MODEL.RESNET12.WIDTHS", "(8, 16)", "MODEL.RESNET12.DROPOUT", "0.1"),
    *("INPUT.SIZE", "32", "SOLVER.MAX_ITER", "4", "SOLVER.MAX_MINUTES", "0"),
    *("EPISODES.TRAIN.WAYS", "3", "EPISODES.TRAIN.QUERIES", "2", "EPISODES.VAL.COUNT", "4"),
    *("EPISODES.TEST.SHOTS", "2", "EPISODES.TEST.DRAWS", "1", "DATASETS.VAL_FRACTION", "0.2"),
]


@pytest.fixture(scope="session")
def shared():
    path = ROOT.parent / "shared" / "data"
    if not path.is_dir():
        pytest.skip("needs the sample photos in ../shared/data")
    return path


@pytest.fixture
def warned(monkeypatch):
    """The warnings that are logged."""
    lines = []
    monkeypatch.setattr(logging.Logger, "warning", lambda _, text, *args: lines.append(text % args))
    return lines


@pytest.fixture(scope="session")
def base_scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("base"), BASE[::3], 12, 0)


@pytest.fixture(scope="session")
def novel_scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("novel"), NOVEL[:3], 6, 1)


@pytest.fixture
def tiny(base_scenes, novel_scenes, tmp_path):
    """Overrides for a run of `quick/starnet_scenes.yaml` that takes a second."""
    data = ["DATASETS.TRAIN", str(base_scenes), "DATASETS.TEST", str(novel_scenes)]
    return [*TINY, *data, "OUTPUT_DIR", str(tmp_path / "run")]


@pytest.fixture
def tiny_config(tiny):
    return lambda *more: load_config("quick/starnet_scenes.yaml", [*tiny, *more])


@pytest.fixture(scope="session")
def scene_supports(novel_scenes, tmp_path_factory):
    """A folder for each class, of two photos."""
    folder, dataset = tmp_path_factory.mktemp("supports"), load_split(novel_scenes).test
    for name, records in zip(dataset.classes, draw_supports(dataset, 2, 0)):
        (folder / name).mkdir()
        for record in records:
            shutil.copy(record["file_name"], folder / name)
    return folder


@pytest.fixture(scope="session")
def small():
    """Overrides that make the pretrained detector quick."""
    return ["INPUT.SIZE", 140, "MODEL.VOTES.TUNING_STEPS", 40]


@pytest.fixture(scope="session")
def predictor(scene_supports, small):
    return StarNetPredictor.from_folder(scene_supports, overrides=small, min_score=0)


@pytest.fixture
def cli(capsys, small):
    """Runs `starnet-d2` in this process, and gives its exit status and all that it printed."""

    def run(*args, quick=True):
        settings = [item for pair in zip(small[::2], small[1::2]) for item in ("--set", *pair)]
        status = 0
        try:
            main([str(arg) for arg in (*args, *settings * quick)])
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    yield run
    for name in ("detectron2", "starnet_d2"):  # They hold this test's captured output.
        logging.getLogger(name).handlers.clear()
