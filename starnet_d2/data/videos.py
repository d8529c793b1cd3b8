"""Decoding a video's frames as they are displayed, one at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..errors import InputError
from .photos import MAX_PIXELS

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi"),
    *(".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".flv", ".ogv"),
)
# Naming the containers keeps FFmpeg from following a playlist to other files or hosts.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv,ogg"
#: A video whose packets end this many seconds before its stated length has been cut short.
_SLACK = 0.5


class Frame(NamedTuple):
    number: int  # From 0
    time: float  # Seconds from the first frame
    image: Image.Image


def is_video(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def frame_name(video: str, number: int) -> str:
    return f"{video} frame {number}"


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import av  # Slow to import.

    try:
        with open(path, "rb") as file:
            options = {"format_whitelist": _CONTAINERS}
            with av.open(file, "r", container_options=options) as video:
                if not video.streams.video or not video.streams.video[0].codec_context:
                    raise InputError(f"{path} holds no picture that we can decode. Convert it.")
                yield video
    except (av.FFmpegError, OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(
            f"{path} cannot be read as a video ({cause}). Replace or remove it."
        ) from None


def length(path: str) -> int:
    """About how many frames it has, or 0 if it does not say."""
    with _opened(path) as video:
        stream = video.streams.best("video")
        return stream.frames or round((video.duration or 0) / 1e6 * (stream.guessed_rate or 0))


def _upright(frame: Any, pixel_aspect: float) -> Image.Image:
    pixels = frame.to_ndarray(format="rgb24", width=round(frame.width * pixel_aspect))
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        (a, b, _), (c, d, _), _ = np.frombuffer(matrix, np.int32).reshape(3, 3).tolist()
        pixels, across, down = (pixels.swapaxes(0, 1), c, b) if abs(b) > abs(a) else (pixels, a, d)
        pixels = pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
    return Image.fromarray(np.ascontiguousarray(pixels))


def _decoded(video: Any, stream: Any, path: str) -> Iterator[Any]:
    """Every frame that can be read. Then it raises, if some could not."""
    import av

    damaged, end, count = False, 0.0, 0
    stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
    for packet in video.demux():
        if (start := packet.dts if packet.pts is None else packet.pts) is not None:
            end = max(end, float((start + (packet.duration or 0)) * packet.time_base))
        if packet.stream is stream:
            try:
                frames = packet.decode()
            except av.FFmpegError:
                damaged, frames = True, []
            damaged |= packet.is_corrupt or any(frame.is_corrupt for frame in frames)
            count += len(frames)
            yield from frames
    if damaged or not count or end < (video.duration or 0) / 1e6 - _SLACK:
        raise InputError(
            f"{path} is damaged or cut short, and {count} of its frames could be read. "
            "Copy it again."
        )


def read_frames(path: str, wanted: Callable[[int], bool] = lambda _: True) -> Iterator[Frame]:
    with _opened(path) as video:
        stream, first = video.streams.best("video"), None
        aspect = float(np.clip(float(stream.sample_aspect_ratio or 1), 0.25, 4))
        for number, frame in enumerate(_decoded(video, stream, path)):
            time = number / (stream.guessed_rate or 25) if frame.time is None else frame.time
            first = time if first is None else first
            if wanted(number):
                yield Frame(number, round(float(time - first), 4), _upright(frame, aspect))
