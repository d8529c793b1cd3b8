"""Finding photos, and decoding them as they are displayed."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps
from pillow_heif import register_heif_opener

from ..errors import InputError
from ..files import PathLike

Size = tuple[int, int]  # (height, width)

MAX_PIXELS = 150_000_000
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp"),
    *(".tif", ".tiff", ".bmp", ".heic", ".heif"),
)
# Naming the decoders keeps Pillow from handing a mislabelled file to an outside program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "HEIF")
#: A file that marks a folder of our thumbnails or exports, whose pictures are no input.
OUTPUT_MARK = ".starnet_d2_output"
_LITTER = ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")

register_heif_opener()
# MAX_PIXELS takes the place of Pillow's lower warning threshold.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def is_litter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by a file manager."""
    return name.startswith(".") or name in _LITTER


def is_photo(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def walk(folder: PathLike) -> Iterator[str]:
    """Every file below a folder, in order. Links are followed, each folder once."""
    seen: set[str] = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in seen or (seen and OUTPUT_MARK in files):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_litter(name))
        prefix = os.path.join(parent, "")
        yield from (prefix + name for name in sorted(files) if not is_litter(name))


def list_photos(path: PathLike) -> list[str]:
    """The photos below a folder, or the one file that `path` names."""
    if Path(path).is_dir():
        return [file for file in walk(path) if is_photo(file)]
    if not Path(path).exists():
        raise InputError(f"{path} does not exist. Check the path.")
    return [os.fspath(path)]


@contextmanager
def _opened(path: PathLike) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise InputError(
            f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down."
        ) from None
    except Exception as error:  # Damaged bytes fail in the decoders in arbitrary ways.
        cause = "not a known format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(
            f"{path} cannot be read as a photo ({cause}). Replace or remove it."
        ) from None


def _header(image: Image.Image) -> tuple[Size, int]:
    # Pillow's TIFF decoder reports the size as displayed already.
    orientation = 1 if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation, 1)
    turned = orientation in (5, 6, 7, 8)
    return (image.size if turned else (image.height, image.width)), orientation


def read_header(path: PathLike) -> tuple[Size, int]:
    """A photo's size as displayed, and its EXIF orientation."""
    with _opened(path) as image:
        return _header(image)


def to_rgb(image: Image.Image) -> Image.Image:
    """Eight-bit RGB, with transparent parts on white."""
    if image.mode.startswith(("I", "F")):
        levels = np.nan_to_num(np.asarray(image, dtype=np.float32))
        peak = float(levels.max())
        white = next((top for top in (1, 255, 4095, 65535) if peak <= top), peak)
        image = Image.fromarray((levels * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def read_photo(
    path: PathLike, needed: Callable[[Size], Size] = lambda size: size
) -> tuple[Image.Image, Size]:
    """An upright RGB photo, and its full size as displayed.

    A JPEG is decoded at a fraction of its size where that still covers `needed(size)`.
    """
    with _opened(path) as image:
        size, orientation = _header(image)
        height, width = needed(size)
        image.draft("RGB", (height, width) if orientation in (5, 6, 7, 8) else (width, height))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image), size
