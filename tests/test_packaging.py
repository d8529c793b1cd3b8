import hashlib
import os
import runpy
import shutil
import subprocess
import sys
import tarfile

import pytest
from conftest import ROOT


def test_the_installed_package_trains_and_detects_from_any_folder(tiny, scene_supports, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("starnet_d2", "configs"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    install = [
        "install",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        site,
        source,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    shutil.rmtree(source)
    assert (site / "starnet_d2/py.typed").is_file()

    def run(*arguments):
        path = os.pathsep.join([str(site), *filter(None, [os.getenv("PYTHONPATH")])])
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env={**os.environ, "PYTHONPATH": path},
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    assert run("-c", "import starnet_d2; print(starnet_d2.__file__)").startswith(str(site))
    assert "AP50" in run(
        "-m", "starnet_d2.train_net", "--config-file", "configs/quick/starnet_scenes.yaml", *tiny
    )
    one_class = scene_supports / "red striped"
    assert "of 2 photos" in run(
        site / "bin/starnet-d2",
        "detect",
        one_class,
        one_class,
        "--output",
        "found",
        "--preset",
        "fast",
    )


def test_the_download_script_checks_and_unpacks_an_archive(tmp_path):
    script = runpy.run_path(str(ROOT / "datasets/download_voc.py"))
    with tarfile.open(tmp_path / "voc.tar", "w") as archive:
        archive.add(ROOT / "LICENSE", "VOCdevkit/VOC2012/file")
    script["ARCHIVES"]["2012"] = {"voc.tar": "wrong"}
    with pytest.raises(OSError, match="damaged"):
        script["download"]("2012", tmp_path / "data", tmp_path.as_uri())
    assert not list((tmp_path / "data").iterdir())
    script["ARCHIVES"]["2012"] = {
        "voc.tar": hashlib.md5((tmp_path / "voc.tar").read_bytes()).hexdigest()
    }
    script["download"]("2012", tmp_path / "data", tmp_path.as_uri())
    assert (tmp_path / "data/VOC2012/file").is_file()
