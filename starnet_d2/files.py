"""Writing files whole or not at all, and the container of everything that we store."""

import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import torch

from .errors import InputError

PathLike = str | os.PathLike[str]

FORMAT_VERSIONS = {"checkpoint": 1, "detector": 2, "composer": 2}
_USES = {
    "checkpoint": "Give it as --weights.",
    "detector": "Give it as SUPPORT, without --pairs.",
    "composer": "Give it as SUPPORT, with --pairs.",
}


@contextmanager
def atomic_open(path: PathLike, durable: bool = True) -> Iterator[IO[bytes]]:
    """A file that takes its name only once it is complete: on the disk itself, if `durable`."""
    path = Path(path).expanduser()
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


def namer(files: Iterable[PathLike]) -> Callable[[PathLike], str]:
    """Names files from the folder that these share, so that no name tells of this machine."""
    folders = {os.path.dirname(os.path.abspath(file)) for file in files}
    shared = os.path.commonpath(folders) if folders else ""
    # Files that share no more than this would be named by the user's own name.
    if len(Path(shared).parts) < len(Path.home().parts) and len(folders) > 1:
        return lambda file: Path(*Path(os.path.abspath(file)).parts[1:][-2:]).as_posix()
    return lambda file: Path(os.path.relpath(file, shared)).as_posix()


def write_text(path: PathLike, text: str) -> None:
    with atomic_open(path) as file:
        file.write(text.encode("utf-8", "replace"))


def write_tensors(file: IO[bytes], content: dict[str, Any], kind: str | None = None) -> None:
    """Tensors and plain values; with a `kind`, under it and its format version."""
    header = {"kind": kind, "format_version": FORMAT_VERSIONS[kind]} if kind else {}
    try:
        torch.save(header | content, file)
    except RuntimeError as error:  # On a full disk, its clean-up fails too and hides the cause.
        raise error.__context__ or error from None


def save_tensors(path: PathLike, content: dict[str, Any], kind: str | None = None) -> None:
    with atomic_open(path) as file:
        write_tensors(file, content, kind)


def load_tensors(path: PathLike) -> dict[str, Any]:
    """A PyTorch file's dictionary of tensors and plain values. It cannot run code."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"{path} does not exist or is not a file. Check the path.")
    try:
        content = torch.load(file, map_location="cpu", weights_only=True)
        if "kind" in content:  # PyTorch writes a checksum for each tensor, but never reads it.
            with zipfile.ZipFile(file) as archive:
                content = None if archive.testzip() else content
    except Exception:  # Arbitrary bytes fail in the unpickler in arbitrary ways.
        content = None
    if not isinstance(content, dict):
        raise InputError(
            f"{path} is damaged, or is not a PyTorch file of tensors and plain values. "
            "Check the path, or copy the file again."
        )
    kind, version = content.get("kind"), content.get("format_version")
    if kind in list(FORMAT_VERSIONS) and version not in range(1, FORMAT_VERSIONS[kind] + 1):
        raise InputError(
            f"{path} has format version {version}, and this release reads up to "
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
