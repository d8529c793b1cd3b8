"""An output folder, in which only our own, unedited files are ever replaced."""

import hashlib
from collections.abc import Container, Iterable
from pathlib import Path

from ..data.photos import OUTPUT_MARK
from ..errors import InputError
from ..files import PathLike, atomic_open

#: A hidden folder for the digests of what we wrote, and for a run's progress.
STATE = ".starnet_d2"


def _digest(path: PathLike) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()[:24]


class OutputFolder:
    def __init__(self, path: PathLike, names: Iterable[str]) -> None:
        """Refuse now if any of the files or folders `names` holds something of the user's."""
        self.path = Path(path).expanduser()
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{path} is a file. Give a folder for the output.")
        self._ledger = self.path / STATE / "written"
        written = self._ledger.read_text("ascii", "ignore") if self._ledger.is_file() else ""
        self._ours = set(written.split())
        for name in names:
            for file in self._files(name):
                self._check(file)
        self._ledger.parent.mkdir(parents=True, exist_ok=True)

    def _files(self, name: str) -> list[Path]:
        target = self.path / name
        found = target.rglob("[!.]*") if target.is_dir() else [target]
        return [file for file in found if file.is_file()]

    def _check(self, file: Path) -> None:
        if file.is_file() and _digest(file) not in self._ours:
            raise InputError(
                f"{file} is not as starnet-d2 wrote it, so it will not be overwritten. "
                "Move it away, or choose another output folder."
            )

    def write(self, name: str, content: str | bytes | Iterable[str]) -> Path:
        """Write a file whole or not at all. Text may come in pieces, so that it is never held."""
        target = self.path / name
        self._check(target)
        if "/" in name and not (mark := self.path / name.partition("/")[0] / OUTPUT_MARK).exists():
            mark.parent.mkdir(exist_ok=True)
            mark.touch()
        digest = hashlib.sha256()
        with atomic_open(target, durable=False) as file:
            for piece in [content] if isinstance(content, str | bytes) else content:
                data = piece.encode("utf-8", "replace") if isinstance(piece, str) else piece
                digest.update(data)
                file.write(data)
            # Noted before the file takes its name, so that a kill cannot leave it unclaimed.
            self._ours.add(digest.hexdigest()[:24])
            with self._ledger.open("a", encoding="ascii") as ledger:
                ledger.write(f"\n{digest.hexdigest()[:24]}")
        return target

    def clear(self, name: str, keep: Container[str] = ()) -> None:
        """Remove what an earlier run wrote below a folder."""
        for file in self._files(name):
            if file.relative_to(self.path).as_posix() not in keep:
                self._check(file)
                file.unlink()
