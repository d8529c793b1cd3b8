"""Writing files whole or not at all, and the container of everything that we store."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import torch

from .errors import InputError

PathLike = str | os.PathLike[str]

FORMAT_VERSIONS = {"checkpoint": 1, "detector": 1, "composer": 1}
_USES = {
    "checkpoint": "Give it as --weights.",
    "detector": "Give it as SUPPORT, without --pairs.",
    "composer": "Give it as SUPPORT, with --pairs.",
}


@contextmanager
def atomic_open(path: PathLike, durable: bool = True) -> Iterator[IO[bytes]]:
    """A file that takes its name only once it is complete: on the disk itself, if `durable`."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:50]}.{os.getpid()}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def stamp(file: str) -> str:
    """Changes when a file does."""
    try:
        status = os.stat(file)
    except OSError:
        return file
    return f"{status.st_size} {status.st_mtime_ns} {file} {os.path.abspath(file)}"


def write_text(path: PathLike, text: str) -> None:
    with atomic_open(path) as file:
        file.write(text.encode("utf-8", "replace"))


def _stored(kind: str, content: dict[str, Any]) -> dict[str, Any]:
    """Tensors and plain values, under a kind and that kind's format version."""
    return {"kind": kind, "format_version": FORMAT_VERSIONS[kind], **content}


def stored_bytes(kind: str, content: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(_stored(kind, content), buffer)
    return buffer.getvalue()


def save_tensors(path: PathLike, content: dict[str, Any]) -> None:
    with atomic_open(path) as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # On a full disk, its clean-up fails too and hides the cause.
            raise error.__context__ or error from None


def save_stored(path: PathLike, kind: str, content: dict[str, Any]) -> None:
    save_tensors(path, _stored(kind, content))


def load_tensors(path: PathLike) -> dict[str, Any]:
    """A PyTorch file's dictionary of tensors and plain values. It cannot run code."""
    if not Path(path).is_file():
        raise InputError(f"{path} does not exist or is not a file. Check the path.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # Arbitrary bytes fail in the unpickler in arbitrary ways.
        content = None
    if not isinstance(content, dict):
        raise InputError(
            f"{path} is damaged, or is not a PyTorch file of tensors and plain values. "
            "Check the path, or copy the file again."
        )
    kind, version = content.get("kind"), content.get("format_version")
    if kind in list(FORMAT_VERSIONS) and version != FORMAT_VERSIONS[kind]:
        raise InputError(
            f"{path} has format version {version}, and this release reads "
            f"{FORMAT_VERSIONS[kind]}. Upgrade starnet_d2."
        )
    return content


def load_stored(path: PathLike, kind: str) -> dict[str, Any]:
    content = load_tensors(path)
    if content.get("kind") != kind:
        found = f", but a {content['kind']}" if "kind" in content else ""
        remedy = _USES.get(str(content.get("kind")), "Check the path.")
        raise InputError(f"{path} is not a {kind} saved by starnet_d2{found}. {remedy}")
    return content
