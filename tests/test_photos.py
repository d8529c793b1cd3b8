import io

import cv2
import numpy as np
import pytest
from PIL import Image

from starnet_d2 import InputError
from starnet_d2.data import photos
from starnet_d2.data.listing import list_photos
from starnet_d2.data.mapper import PhotoMapper
from starnet_d2.data.photos import read_header, read_photo, shareable

RAMP = np.add.outer(np.arange(40), 3 * np.arange(64)).astype(np.uint8)
GREY = np.dstack([RAMP] * 3)
COLOUR = np.dstack([RAMP, 255 - RAMP, RAMP // 2])
FULL = (GREY * (255 / GREY.max())).round().astype(np.uint8)
PALETTE = Image.fromarray(COLOUR).quantize()


def difference(path, expected):
    return np.abs(np.asarray(read_photo(path)[0]).astype(int) - expected).mean()


@pytest.mark.parametrize(
    "name", ["a.jpg", "a.JPEG", "a.png", "a.webp", "a.tif", "a.bmp", "a.avif", "写真.heic"]
)
def test_every_format_gives_the_same_photo_upright(tmp_path, name):
    exif, image = Image.Exif(), Image.fromarray(COLOUR)
    if not name.endswith(("bmp", "heic")):
        exif[0x0112], image = 6, image.transpose(Image.Transpose.ROTATE_90)
    image.save(tmp_path / name, exif=exif)
    assert list_photos(tmp_path) == [str(tmp_path / name)]
    assert read_header(tmp_path / name)[0] == read_photo(tmp_path / name)[1] == (40, 64)
    assert difference(tmp_path / name, COLOUR) < 3


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", Image.fromarray(RAMP), GREY),
        ("deep.png", Image.fromarray(RAMP.astype(np.uint16) * 257), GREY),
        ("twelve_bit.tif", Image.fromarray(RAMP.astype(np.uint16) * 16), GREY),
        ("float.tif", Image.fromarray(RAMP.astype(np.float32) / 255), GREY),
        ("ten_bit.png", Image.fromarray(RAMP.astype(np.uint16) * 4), GREY),
        ("bright.tif", Image.fromarray(FULL[..., 0].astype(np.float32) / 250), FULL),
        ("signed.tif", Image.fromarray(FULL[..., 0].astype(np.float32) - 900), FULL),
        ("thermal.png", Image.fromarray(FULL[..., 0].astype(np.uint16) + 29000), FULL),
        ("palette.gif", PALETTE, np.asarray(PALETTE.convert("RGB"))),
        ("cmyk.jpg", Image.fromarray(COLOUR).convert("CMYK"), COLOUR),
        ("palette.png", PALETTE, np.asarray(PALETTE.convert("RGB"))),
        ("clear.png", Image.fromarray(np.dstack([COLOUR, 0 * RAMP])), 255),
    ],
)
def test_every_colour_mode_becomes_rgb(tmp_path, name, image, expected):
    image.save(tmp_path / name)
    assert difference(tmp_path / name, expected) < 3


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_ten_bit_colour_is_not_black(tmp_path, name):
    cv2.imwrite(str(tmp_path / name), COLOUR[..., ::-1].astype(np.uint16) * 4)
    assert difference(tmp_path / name, COLOUR) < 3


def test_a_hot_pixel_and_a_gap_do_not_flatten_a_deep_photo(tmp_path):
    levels = FULL[..., 0].astype(np.float32) / 100 + 293
    levels[0, :2] = np.nan, 65535
    Image.fromarray(levels).save(tmp_path / "a.tif")
    assert difference(tmp_path / "a.tif", FULL) < 3


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.webp"])
def test_further_pages_are_never_passed_over(tmp_path, name):
    Image.fromarray(COLOUR).save(
        tmp_path / name, save_all=True, append_images=[Image.fromarray(GREY)]
    )
    with pytest.raises(InputError, match="several pages"):
        read_photo(tmp_path / name)


def test_pictures_that_cannot_be_decoded_are_counted(tmp_path, warned):
    (tmp_path / "a.CR2").touch()
    assert list_photos(tmp_path) == [] and "1 .cr2" in warned[0]


def test_a_copy_to_pass_on_is_the_format_that_it_says_and_a_clean_one_is_unchanged(tmp_path):
    Image.fromarray(COLOUR).save(path := tmp_path / "a.jpg", "HEIF")
    suffix, content = shareable(path)
    assert (suffix, Image.open(io.BytesIO(content)).format) == (".jpg", "JPEG")
    Image.fromarray(COLOUR).save(path)
    assert shareable(path) == (".jpg", path.read_bytes())


def test_litter_is_not_listed(tmp_path):
    for name in ("a.JPG", "._a.JPG", ".DS_Store", "Thumbs.db", "__MACOSX/b.jpg", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert list_photos(tmp_path) == [str(tmp_path / "a.JPG")]


def test_a_large_jpeg_is_decoded_small_but_keeps_its_size(tmp_path):
    Image.new("RGB", (4000, 3000)).save(tmp_path / "a.jpg")
    inputs = PhotoMapper(448, True, 14)({"file_name": tmp_path / "a.jpg"})
    assert (inputs["height"], inputs["width"], *inputs["image"].shape) == (3000, 4000, 3, 336, 448)


@pytest.mark.parametrize("length", [0, 20, 700])
def test_a_cut_off_photo_is_named(tmp_path, length):
    path = tmp_path / "cut.jpg"
    Image.fromarray(COLOUR).save(path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=r"cut\.jpg cannot be read"):
        read_photo(path)


def test_a_photo_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(photos, "MAX_PIXELS", 1000)
    Image.fromarray(COLOUR).save(tmp_path / "a.png")
    with pytest.raises(InputError, match=r"a\.png is over the limit.*Scale it down"):
        read_photo(tmp_path / "a.png")
