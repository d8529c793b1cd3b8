import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from starnet_d2.data.listing import list_photos
from starnet_d2.data.readers import read_dataset
from starnet_d2.data.records import merge


@pytest.fixture
def queries(novel_scenes, tmp_path):
    """Two folders with the same file names; one photo is stored on its side."""
    photos = list_photos(novel_scenes)
    for folder, photo in zip(("one", "два"), photos):
        (tmp_path / "queries" / folder).mkdir(parents=True)
        shutil.copy(photo, tmp_path / "queries" / folder / "same.JPG")
        (tmp_path / "queries" / folder / "._same.JPG").write_bytes(b"\0")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(photos[2]).resize((150, 300)).save(tmp_path / "queries/turned.webp", exif=exif)
    return tmp_path / "queries"


def detections(folder):
    return json.loads((folder / "detections.json").read_text())


def boxes_by_photo(path):
    dataset = merge(list(read_dataset(path).values()))
    photos = [
        [(dataset.classes[o["category_id"]], *o["bbox"]) for o in r["annotations"]]
        for r in sorted(dataset.records, key=lambda record: record["file_name"])
    ]
    return [[value for box in boxes for value in box] for boxes in photos]


def test_detections_are_coco_and_every_export_reads_back_the_same(
    cli, scene_supports, queries, tmp_path
):
    out, exports = (
        tmp_path / "out",
        [word for layout in ("coco", "voc", "yolo") for word in ("--export", layout)],
    )
    status, printed = cli(
        "detect", scene_supports, queries, "--output", out, "--min-score", 0.05, *exports
    )
    assert status == 0 and "of 3 photos" in printed
    content = detections(out)
    assert len({image["file_name"] for image in content["images"]}) == 3
    turned = next(image for image in content["images"] if "turned" in image["file_name"])
    assert (turned["width"], turned["height"]) == (300, 150)
    assert content["annotations"] and all(one["score"] >= 0.05 for one in content["annotations"])
    expected = boxes_by_photo(out / "coco")
    assert sum(map(len, expected)) == 5 * len(content["annotations"])
    for layout in ("voc", "yolo"):
        assert boxes_by_photo(out / layout) == [
            pytest.approx(photo, abs=0.51) for photo in expected
        ]


def test_an_unreadable_query_is_named_and_the_rest_are_written(
    cli, scene_supports, queries, tmp_path
):
    (queries / "broken.png").write_text("no photo")
    status, printed = cli("detect", scene_supports, queries, "--output", tmp_path / "out")
    assert status == 1 and "broken.png cannot be read" in printed
    assert len(detections(tmp_path / "out")["images"]) == 3


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "red striped/bad.jpg").write_text("x"), "bad.jpg cannot be read"),
        (lambda root: (root / "nothing").mkdir(), "nothing holds no photo"),
        (lambda root: (root / "stray.jpg").touch(), "outside any class folder: stray.jpg"),
        (shutil.rmtree, "is not a folder"),
    ],
)
def test_bad_supports_are_a_clear_error(cli, scene_supports, queries, tmp_path, spoil, message):
    spoil(shutil.copytree(scene_supports, tmp_path / "supports"))
    status, printed = cli("detect", tmp_path / "supports", queries, "--output", tmp_path / "out")
    assert status == 2 and message in printed and not (tmp_path / "out/detections.json").exists()


def test_only_our_own_unedited_files_are_replaced(cli, scene_supports, queries):
    command = ("detect", scene_supports, queries, "--output", queries, "--export", "voc")
    (queries / "detections.json").write_text("mine")
    assert cli(*command)[0] == 2 and (queries / "detections.json").read_text() == "mine"
    (queries / "detections.json").unlink()
    assert cli(*command)[0] == 0
    status, printed = cli(*command)
    assert status == 0 and "of 3 photos" in printed  # Thumbnails and copies are no queries.
    (queries / "voc/same.xml").write_text("corrected")
    status, printed = cli(*command)
    assert (
        status == 2
        and "same.xml" in printed
        and (queries / "voc/same.xml").read_text() == "corrected"
    )


def test_a_saved_detector_in_two_processes_gives_what_the_folder_gives_in_one(
    cli, scene_supports, queries, tmp_path
):
    saved, everything = tmp_path / "detector.pt", ("--min-score", "0")
    cli(
        "detect",
        scene_supports,
        queries,
        "--output",
        tmp_path / "one",
        "--save",
        saved,
        *everything,
    )
    command = [
        sys.executable,
        "-m",
        "starnet_d2",
        "detect",
        saved,
        queries,
        "--output",
        tmp_path / "two",
    ]
    done = subprocess.run(
        [*command, *everything, "--num-gpus", "2", "--set", "MODEL.DEVICE", "cpu"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    one, two = detections(tmp_path / "one"), detections(tmp_path / "two")
    assert one["images"] == two["images"]
    best = [
        [(a["image_id"], a["category_id"], a["bbox"]) for a in c["annotations"] if a["score"] > 0.3]
        for c in (one, two)
    ]
    assert best[0] == best[1] != []


def test_classify_names_each_supports_own_class(cli, scene_supports):
    status, printed = cli("classify", scene_supports, scene_supports)
    rows = [line.split("\t") for line in printed.splitlines()]
    assert status == 0 and len(rows) == 6
    assert all(Path(file).parent.name == name for file, name, _ in rows)


def test_help_needs_no_pytorch():
    code = "import sys, atexit; atexit.register(lambda: print('torch' in sys.modules))\n"
    code += "import starnet_d2.cli as c; c.main(['detect', '-h'])"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "--min-score" in printed and printed.endswith("False\n")
