"""No command loses a user's file, or tells of their machine in what it writes."""

import json
import shutil

import cv2
import pytest
from PIL import Image

from starnet_d2 import InputError, StarNetPredictor
from starnet_d2.data.listing import list_photos
from starnet_d2.data.readers import read_dataset
from starnet_d2.data.supports import read_supports
from starnet_d2.folder import STATE, OutputFolder
from starnet_d2.workflows.experiment import run_experiment


@pytest.fixture
def supports(scene_supports, tmp_path):
    return shutil.copytree(scene_supports, tmp_path / "s")


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and STATE not in path.parts)
    return {path: path.read_bytes() for path in found}


def put(path, **content):
    with OutputFolder(path, content) as folder, folder.together():
        for name, text in content.items():
            folder.write(name, text)


@pytest.mark.parametrize("layout", ["coco", "voc", "yolo"])
def test_an_export_is_never_replaced_by_a_run_that_reads_it_or_reads_nothing(
    cli, supports, tmp_path, layout
):
    options = ("--output", out := tmp_path / "out", "--export", layout)
    assert cli("detect", supports, supports, *options)[0] == 0
    before = files(out)
    (tmp_path / "link").symlink_to(out / layout)
    (tmp_path / "broken.jpg").write_text("x")
    for query, cause in (("link", "is an input"), ("broken.jpg", "No photo could be read")):
        status, printed = cli("detect", supports, tmp_path / query, *options)
        assert status == 2 and cause in printed and "min-score" not in printed
        assert files(out) == before


def test_a_file_is_ours_only_at_its_own_path_and_as_last_written(tmp_path):
    put(tmp_path, a="", b="")
    put(tmp_path, a="0 1 1 1 1")
    (tmp_path / "a").write_text("")
    with pytest.raises(InputError, match="will not be overwritten"):
        put(tmp_path, a="anew")
    assert (tmp_path / "a").read_text() == ""


def test_nothing_is_replaced_until_all_is_whole(tmp_path):
    def failing():
        yield "half"
        raise OSError(28, "No space left on device")

    put(tmp_path, **{"set/a": "old", "set/b": "old"})
    before = files(tmp_path)
    with pytest.raises(OSError, match="set/c"), OutputFolder(tmp_path, []) as out, out.together():
        out.clear("set")
        out.write("set/a", "new")
        out.write("set/c", failing())
    assert files(tmp_path) == before


def test_a_second_run_into_one_folder_stops_at_once(cli, supports, novel_scenes, tmp_path):
    with OutputFolder(tmp_path / "out", []):
        for command in (("detect", supports, supports), ("train", novel_scenes)):
            status, printed = cli(*command, "--output", tmp_path / "out")
            assert status == 2 and "Another run" in printed


@pytest.mark.parametrize("name", ["config.yaml", "metrics.json", "model_best.pth"])
def test_training_leaves_a_users_file_alone(tiny_config, tmp_path, name):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        run_experiment(tiny_config(), resume=True)
    assert (tmp_path / "run" / name).read_text() == "mine"


def test_a_run_resumes_without_its_ledger_and_its_checkpoints_name_no_folder(tiny_config, tmp_path):
    run_experiment(tiny_config("DATASETS.TEST", "()"))
    shutil.rmtree(tmp_path / "run" / STATE)
    (tmp_path / "run/config.yaml").write_text("edited")
    run_experiment(tiny_config("DATASETS.TEST", "()", "SOLVER.MAX_ITER", 6), resume=True)
    assert (tmp_path / "run/config.yaml").read_text() == "edited"
    assert (
        json.loads((tmp_path / "run/metrics.json").read_text().splitlines()[-1])["iteration"] == 5
    )
    assert str(tmp_path.parent).encode() not in (tmp_path / "run/model_final.pth").read_bytes()


def test_output_and_links_among_the_supports_change_no_class(cli, supports):
    before = read_supports(supports)
    (supports / "red striped/up").symlink_to("..")
    (supports / "itself").symlink_to("itself")
    (supports / "here").symlink_to(".")
    for output in ("red striped", "out", "deep/er"):
        options = ("--output", supports / output, "--export", "voc")
        status, printed = cli("detect", supports, supports, *options)
        assert status == 0 and "of 6 photos" in printed
        assert read_supports(supports) == before
    assert read_dataset(supports)["all"].classes == sorted({one.classes[0] for one in before})
    assert cli("detect", supports, supports / "itself", "--output", supports / "out")[0] == 2


def test_a_detector_with_zeroed_bytes_is_refused(predictor, tmp_path):
    predictor.save(path := tmp_path / "detector.pt")
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 300] = bytes(300)
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        StarNetPredictor.load(path)


def test_what_is_passed_on_holds_no_path_position_or_comment(cli, supports, tmp_path):
    exif = Image.Exif()
    exif.get_ifd(0x8825)[0x001B] = "SECRET position"
    for file in list_photos(supports):
        Image.open(file).save(file, exif=exif, comment="SECRET comment", xmp=b"SECRET xmp")
    out, saved = tmp_path / "out", tmp_path / "out/saved.pt"
    (tmp_path / "q").mkdir()
    (tmp_path / "q/broken.jpg").symlink_to("nowhere")
    options = ("--output", out, "--save", saved, "--export", "coco", "--export", "yolo")
    assert cli("detect", supports, supports, tmp_path / "q", *options)[0] == 1
    assert cli("evaluate", supports, "--shots", 1, "--draws", 1, "--output", out / "scores")[0] == 0
    written = files(out)
    assert str(supports).encode() in written.pop(out / "detections.json")
    for path, content in written.items():
        assert b"SECRET" not in content and str(tmp_path).encode() not in content, path


def test_bad_settings_and_odd_names_give_plain_lines(cli, supports, tmp_path):
    status, printed = cli("classify", supports, supports, "--set", "MODEL.DEVICE", "gpu")
    assert status == 2 and "Use cpu" in printed
    shutil.copy(list_photos(supports)[0], odd := tmp_path / "a\tb\nc.jpg")
    [line] = cli("classify", supports, odd)[1].splitlines()
    assert line.count("\t") == 2 and r"a\tb\nc.jpg" in line


def test_python_takes_one_array_and_the_home_folder_and_refuses_the_rest(
    predictor, supports, tmp_path, monkeypatch
):
    file = list_photos(supports)[0]
    assert len(predictor.predict_batch(cv2.imread(file))) == 1
    monkeypatch.setenv("HOME", str(tmp_path))
    predictor.save("~/x.pt")
    assert (tmp_path / "x.pt").is_file()
    with open(file, "r+b") as photo:
        photo.truncate(900)
    for wrong in (
        lambda: predictor(Image.open(file)),
        lambda: predictor.predict_batch(7),
        lambda: StarNetPredictor(min_score=50),
        lambda: StarNetPredictor.load("~/x.pt", overrides={"INPUT.SIZE": 140, "SEED": 1}),
    ):
        with pytest.raises(InputError):
            wrong()
