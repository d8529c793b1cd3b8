"""Videos, counts and drawn copies."""

import csv
import json
import shutil

import av
import numpy as np
import pytest
from PIL import Image

from starnet_d2 import InputError, StarNetPredictor
from starnet_d2.data.listing import list_photos
from starnet_d2.data.supports import CORRECTIONS
from starnet_d2.data.videos import read_frames
from starnet_d2.output.counts import counts_csv


def write_video(path, images, rotation=0):
    with av.open(str(path), "w", options={"movflags": "faststart"}) as video:
        stream = video.add_stream("mpeg4", 10, bit_rate=4_000_000)
        stream.width, stream.height = images[0].size
        stream.codec_context.gop_size = 1
        if rotation:
            stream.set_display_rotation(rotation)
        for image in images:
            video.mux(stream.encode(av.VideoFrame.from_image(image)))
        video.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def photos(novel_scenes):
    return [Image.open(file).resize((128, 128)) for file in list_photos(novel_scenes)]


@pytest.fixture(scope="module")
def detector(predictor, tmp_path_factory):
    predictor.save(path := tmp_path_factory.mktemp("video") / "detector.pt")
    return path


def found(folder):
    return json.loads((folder / "detections.json").read_text())


def test_frames_get_boxes_counts_exports_and_a_drawn_copy(cli, detector, photos, tmp_path):
    clip, out = write_video(tmp_path / "clip.mp4", photos[:7]), tmp_path / "out"
    options = ["--output", out, "--every", 3, "--draw", "--export", "yolo"]
    status, printed = cli("detect", detector, clip, *options)
    assert status == 0 and "of 3 frames" in printed
    content = found(out)
    assert [(i["frame"], i["time"]) for i in content["images"]] == [(0, 0), (3, 0.3), (6, 0.6)]
    still = StarNetPredictor.load(detector)([photos[n] for n in (0, 3, 6)])
    rows = list(csv.reader((out / "counts.csv").read_text("utf-8-sig").splitlines()))
    assert rows[0][:3] == ["file", "frame", "time"] and rows[2][:3] == ["clip.mp4", "3", "0.3"]
    assert sum(int(cell) for row in rows[1:] for cell in row[3:]) == len(content["annotations"]) > 0
    for number, output in enumerate(still, 1):
        own = [one for one in content["annotations"] if one["image_id"] == number]
        assert own[0]["bbox"][:2] == pytest.approx(
            output["instances"].pred_boxes.tensor[0, :2], abs=4
        )
    exported = np.asarray(Image.open(out / "yolo/images/clip_000003.jpg"), float)
    assert np.abs(exported - photos[3]).mean() < 6
    drawn = list(read_frames(str(out / "drawn/clip.mp4")))
    assert [frame.time for frame in drawn] == [0, 0.3, 0.6]
    assert 2 < np.abs(np.asarray(drawn[1].image) - exported).mean() < 60
    assert "clip.mp4 frame 3" in (out / "report.html").read_text()


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_a_rotated_video_comes_out_upright(photos, tmp_path, rotation):
    upright = photos[0].crop((0, 0, 96, 128))
    clip = write_video(tmp_path / "a.mp4", [upright.rotate(-rotation, expand=True)], rotation)
    [frame] = read_frames(str(clip))
    assert np.abs(np.asarray(frame.image, float) - upright).mean() < 6


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_damaged_video_is_named_and_what_was_read_is_kept(
    cli, detector, photos, tmp_path, suffix
):
    clip = write_video(tmp_path / f"clip.{suffix}", photos)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 3])
    (tmp_path / "empty.mov").touch()
    status, printed = cli("detect", detector, tmp_path, "--output", tmp_path / "out")
    assert status == 1 and f"{clip.name} is damaged" in printed and "empty.mov cannot" in printed
    assert 3 <= len(found(tmp_path / "out")["images"]) <= 8


def test_a_playlist_is_not_followed(photos, tmp_path):
    write_video(tmp_path / "other.mp4", photos[:1])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(InputError, match="list.mp4 cannot be read as a video"):
        list(read_frames(str(tmp_path / "list.mp4")))


def test_a_killed_run_continues_and_a_long_video_is_thinned_in_the_report(
    cli, detector, photos, tmp_path, monkeypatch
):
    monkeypatch.setattr("starnet_d2.workflows.footage.MOST_SHOWN", 3)
    clip, out = write_video(tmp_path / "clip.mp4", photos[:9]), tmp_path / "out"
    cli("detect", detector, clip, "--output", out)
    whole = found(out)
    assert len(whole["images"]) == 9 and (out / "report.html").read_text().count("mp4 frame") == 3
    [log] = (out / ".starnet_d2").glob("*.jsonl")
    log.write_text("\n".join(log.read_text().split("\n")[:7])[:-9])
    given, stream = [], StarNetPredictor.stream
    monkeypatch.setattr(
        StarNetPredictor,
        "stream",
        lambda self, images, floor: stream(self, (given.append(i) or i for i in images), floor),
    )
    cli("detect", detector, clip, "--output", out)
    assert len(given) == 4 and found(out)["images"] == whole["images"]


def test_a_corrected_frame_is_learned_from(cli, detector, photos, tmp_path):
    clip = write_video(tmp_path / "clip.mp4", photos[:4])
    labels = {
        "info": {"description": CORRECTIONS},
        "categories": [{"id": 1, "name": "new"}],
        "images": [{"id": 1, "file_name": "clip.mp4 frame 2", "width": 128, "height": 128}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [9, 9, 40, 40]}],
    }
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    more = ["--add", tmp_path / "labels.json", "--save", tmp_path / "new.pt"]
    assert cli("detect", detector, clip, "--output", tmp_path / "out", *more)[0] == 0
    [support] = StarNetPredictor.load(tmp_path / "new.pt").fitted.examples.classes[-1]
    assert np.abs(np.asarray(support.decode(0), float) - photos[2]).mean() < 6


def test_photos_are_drawn_on_and_videos_among_them_are_counted_aloud(
    cli, detector, novel_scenes, photos, tmp_path
):
    source = shutil.copy(list_photos(novel_scenes)[0], tmp_path / "a.jpg")
    write_video(tmp_path / "a.mov", photos[:1])
    printed = cli("detect", detector, tmp_path, "--output", tmp_path / "out", "--draw")[1]
    assert "1 videos. Name them" in printed
    x, y, width, height = map(int, found(tmp_path / "out")["annotations"][0]["bbox"])
    change = np.abs(
        np.asarray(Image.open(tmp_path / "out/drawn/a.jpg"), float) - Image.open(source)
    )
    assert change[y + height - 1, x : x + width].mean() > 20


def test_names_stay_text_in_a_spreadsheet():
    risky = ["=1+1", "+x", "-x", "@x", "\t=x", "007", "1-2", "1e5", "TRUE", "MARCH1", "2 Sep"]
    plain = ["cat", 'a "b", c', "żuk", "7up", "e", "may", "1.jpg"]
    text = "".join(counts_csv(risky + plain, [], str, False))
    assert text.startswith("\ufeff")
    assert next(csv.reader([text[1:]])) == ["file", *(f"'{name}" for name in risky), *plain]
