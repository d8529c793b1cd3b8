"""Kills, full disks and losses that are not finite."""

import json
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from test_training import SCENES, TRAIN_NET, weights
from torch.testing import assert_close

from starnet_d2.data.listing import list_photos
from starnet_d2.journal import Journal
from starnet_d2.workflows.experiment import run_experiment

KILL_WHILE_SAVING = """
import os, signal, torch
save = torch.save
def half(content, file):
    save(content, file)
    if "model_0000009" in file.name:
        file.truncate(file.tell() // 2)
        os.kill(os.getpid(), signal.SIGKILL)
torch.save = half
"""


def kill_when(command, happened):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        while not happened() and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL


@contextmanager
def disk_full_at(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_run_killed_twice_resumes_to_the_weights_of_an_unbroken_one(tiny, tiny_config, tmp_path):
    schedule = ["SOLVER.MAX_ITER", "60", "SOLVER.CHECKPOINT_PERIOD", "1", "DATASETS.TEST", "()"]
    command, run = [*TRAIN_NET, SCENES, "--resume", *tiny, *schedule], tmp_path / "run"
    (tmp_path / "killer.py").write_text(KILL_WHILE_SAVING)
    done = subprocess.run([*command, "DATASETS.MODULES", "killer"], cwd=tmp_path)
    assert done.returncode == -signal.SIGKILL and list(run.rglob("*model_0000009*"))
    assert max(run.glob("model_0*")).name == "model_0000008.pth"
    kill_when(command, (run / "model_0000013.pth").exists)
    assert not (run / "model_final.pth").exists()
    run_experiment(tiny_config(*schedule), resume=True)
    run_experiment(tiny_config(*schedule, "OUTPUT_DIR", str(tmp_path / "unbroken")))
    assert_close(weights(run), weights(tmp_path / "unbroken"), rtol=0, atol=0)
    assert not list(run.rglob("*.partial"))


def test_a_killed_detect_continues_unless_the_supports_or_settings_changed(
    cli, small, scene_supports, base_scenes, tmp_path
):
    supports, out = shutil.copytree(scene_supports, tmp_path / "supports"), tmp_path / "out"
    command = ["detect", supports, *list_photos(base_scenes)[:30], "--min-score", 0.1]
    settings = [item for pair in zip(small[::2], small[1::2]) for item in ("--set", *pair)]
    kill_when(
        [sys.executable, "-m", "starnet_d2", *command, "--output", out, *settings],
        lambda: any(path.read_text().count("\n") > 2 for path in out.glob(".*/*.jsonl")),
    )
    assert not (out / "detections.json").exists()
    assert "done earlier" in cli(*command, "--output", out)[1]
    cli(*command, "--output", tmp_path / "unbroken")
    resumed, unbroken = (
        json.loads((folder / "detections.json").read_text())
        for folder in (out, tmp_path / "unbroken")
    )
    assert resumed == unbroken and len(resumed["images"]) == 30
    again = [*command[:3], "--min-score", 0.1, "--output", out]
    Path(list_photos(supports)[0]).unlink()
    for more in ([], ["--set", "MODEL.VOTES.OVERLAP", 0.3]):
        printed = cli(*again, *more)[1]
        assert "have changed" in printed and "done earlier" not in printed


def test_results_that_never_reach_the_output_folder_are_an_error(
    cli, scene_supports, tmp_path, monkeypatch
):
    monkeypatch.setattr(Journal, "add", lambda *_: None)
    status, printed = cli("detect", scene_supports, scene_supports, "--output", tmp_path)
    assert status == 2 and "do not share that folder" in printed
    assert not (tmp_path / "detections.json").exists()


def test_a_full_disk_leaves_the_earlier_file_whole(predictor, tmp_path):
    predictor.save(path := tmp_path / "detector.pt")
    before = path.read_bytes()
    with disk_full_at(len(before) // 2), pytest.raises(OSError, match=r"detector\.pt"):
        predictor.save(path)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == before


def test_a_diverging_run_stops_with_its_last_checkpoint_intact(tiny_config, tmp_path):
    cfg = tiny_config("SOLVER.BASE_LR", 1e30, "SOLVER.CHECKPOINT_PERIOD", 1, "SOLVER.MAX_ITER", 20)
    with pytest.raises(FloatingPointError, match="stopped being finite"):
        run_experiment(cfg)
    last = torch.load(tmp_path / "run" / (tmp_path / "run/last_checkpoint").read_text())
    assert all(tensor.isfinite().all() for tensor in last["model"].values())
