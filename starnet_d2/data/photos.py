"""Decoding photos as they are displayed."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence

from ..errors import InputError, optional
from ..files import PathLike

Size = tuple[int, int]  # (height, width)

MAX_PIXELS = 150_000_000
# Naming the decoders keeps Pillow from handing a mislabelled file to an outside program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "JPEG2000", "PPM")
#: The levels that stand for white in floats, and in 8, 10, 12, 14 and 16 bits.
_WHITES = (1, 255, 1023, 4095, 16383, 65535)
#: What a file may hold beside its pixels and still be passed on as it is.
_HARMLESS = ("jfif", "dpi", "progressi", "adobe", "icc_profile", "gamma", "srgb", "interlace")
_OWN_SUFFIXES = {"JPEG": (".jpg", ".jpeg"), "PNG": (".png",)}

if find_spec(
    "pillow_heif"
):  # It is optional, as it needs a newer Pillow than Detectron2 0.6 takes.
    import_module("pillow_heif").register_heif_opener()
# MAX_PIXELS takes the place of Pillow's lower warning threshold.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def _decoding(name: PathLike) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(
            f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down."
        ) from None
    except Exception as error:  # Damaged bytes fail in the decoders in arbitrary ways.
        cause = "not a known format" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(
            f"{name} cannot be read as a photo ({cause}). Replace or remove it."
        ) from None


def _has_pages(image: Image.Image) -> bool:
    """A phone's depth map or burst is no further page, nor is a TIFF's smaller copy or mask."""
    if image.format in ("MPO", "HEIF") or not getattr(image, "is_animated", False):
        return False
    if image.format != "TIFF":
        return True
    kinds = (
        page.getexif().get(ExifTags.Base.NewSubfileType, 0)
        for page in ImageSequence.Iterator(image)
    )
    pages = len(list(islice((kind for kind in kinds if not kind & 0b101), 2)))
    image.seek(0)
    return pages > 1


@contextmanager
def _opened(path: PathLike) -> Iterator[Image.Image]:
    if str(path).lower().endswith((".heic", ".heif")):
        optional("pillow_heif", "formats", str(path))
    Image.init()  # A Pillow may have been built without some of the decoders.
    known = [name for name in _FORMATS if name in Image.OPEN]
    with _decoding(path), Image.open(path, formats=known) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if _has_pages(image):
            raise InputError(
                f"{path} holds several pages or frames. Save each as a photo of its own."
            )
        yield image


def _header(image: Image.Image) -> tuple[Size, int]:
    tags, (width, height), tiff = image.getexif(), image.size, image.format == "TIFF"
    if tiff:  # Whether its `size` is turned already depends on the release of Pillow.
        width, height = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
    orientation = tags.get(ExifTags.Base.Orientation, 1)
    size = (width, height) if orientation in (5, 6, 7, 8) else (height, width)
    return size, 1 if tiff else orientation


def _upright(image: Image.Image) -> Image.Image:
    """A copy. Pillow's TIFF decoder turns the picture by itself."""
    return image.copy() if image.format == "TIFF" else ImageOps.exif_transpose(image)


def read_header(path: PathLike) -> tuple[Size, int]:
    """A photo's size as displayed, and its EXIF orientation."""
    with _opened(path) as image:
        return _header(image)


def _eight_bits(levels: np.ndarray) -> np.ndarray:
    """Levels that fill a quarter of a usual range keep that range. Any others are stretched."""
    step = 1 + int(levels.size**0.5 / 2000)
    sample = levels[::step, ::step][np.isfinite(levels[::step, ::step])].astype(float)
    if not sample.size:
        raise ValueError("it holds no finite level")
    low, high = np.quantile(sample, [0.0005, 0.9995])  # Sensors have dead and hot pixels.
    low, high = (low, high) if low < high else (sample.min(), sample.max())
    white = next((top for top in _WHITES if high <= 1.05 * top), high)
    if low == high or (low > -0.05 * white and high - low > white / 4):
        low, high = 0, white
    scaled = np.nan_to_num((levels.astype(np.float32) - float(low)) * float(255 / (high - low)))
    return scaled.round().clip(0, 255).astype(np.uint8)


def _to_rgb(image: Image.Image) -> Image.Image:
    """Upright eight-bit RGB with no metadata, and with transparent parts on white."""
    image.load()
    palette = image.palette.mode if image.palette else ""
    image = _upright(image)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    if "transparency" in image.info or {"A", "a"} & {*image.mode.replace("LAB", ""), *palette}:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info = {}
    return image


def displayed(image: Image.Image) -> Image.Image:
    """A caller's own image, as `read_photo` would give it."""
    with _decoding(getattr(image, "filename", "") or "The image"):
        return _to_rgb(image)


def _is_deep_colour(image: Image.Image) -> bool:
    return (
        image.mode in ("RGB", "RGBA")
        and any(";16" in str(t[3]) for t in getattr(image, "tile", ()))
        and image.format in ("PNG", "TIFF")
    )


def _deep_colour(path: PathLike, image: Image.Image) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, in which 10 bits are black."""
    cv2 = optional("cv2", "formats", f"{path} has 16-bit colour, which")
    levels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    colours = Image.fromarray(_eight_bits(np.asarray(levels)[..., ::-1]))
    if image.mode == "RGBA":
        colours.putalpha(_upright(image).getchannel("A"))
    return colours


def read_photo(
    path: PathLike, needed: Callable[[Size], Size] = lambda size: size
) -> tuple[Image.Image, Size]:
    """An upright RGB photo, and its full size as displayed.

    A JPEG is decoded at a fraction of its size where that still covers `needed(size)`.
    """
    with _opened(path) as image:
        deep = _is_deep_colour(image)
        size, orientation = _header(image)
        height, width = needed(size)
        image.draft("RGB", (height, width) if orientation in (5, 6, 7, 8) else (width, height))
        return _to_rgb(_deep_colour(path, image) if deep else image), size


def shareable(path: Path) -> tuple[str, bytes]:
    """A suffix, and a file of nothing but the picture, which every tool shows as we do."""
    with _opened(path) as image:
        plain = image.mode in ("RGB", "L") and not _is_deep_colour(image)
        segments = {name for name, _ in getattr(image, "applist", ())}
        kind = str(image.format)
        if kind == "PNG":
            image.load()  # Its text may follow its pixels.
        bare = all(key.startswith(_HARMLESS) for key in map(str, image.info))
        bare = bare and segments <= {"APP0", "APP2", "APP14"}
    if plain and bare and path.suffix.lower() in _OWN_SUFFIXES.get(kind, ()):
        return path.suffix, path.read_bytes()
    suffix, kind = (".png", kind) if kind == "PNG" else (".jpg", "JPEG")
    return suffix, encoded(read_photo(path)[0], kind)


def encoded(image: Image.Image, kind: str) -> bytes:
    image.save(buffer := io.BytesIO(), kind, quality=95)
    return buffer.getvalue()
