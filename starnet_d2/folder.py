"""An output folder, and the one rule for replacing files.

A file is replaced only if we wrote it at that path and it is unchanged, never if it is an input,
and only once everything that is replaced with it is whole.
"""

import hashlib
import json
import os
import shutil
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from detectron2.utils import comm
from filelock import FileLock, Timeout

from .errors import InputError
from .files import PathLike, atomic_open

#: A hidden folder for the ledger of what we wrote, the lock, and a run's progress.
STATE = ".starnet_d2"
#: A file that marks a folder of our thumbnails or exports, whose pictures are no input.
OUTPUT_MARK = ".starnet_d2_output"
#: In place of a digest: a file that we began, and only ever add to.
_LOG = "log"


def _digest(path: PathLike) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()[:24]


def read_ledger(folder: PathLike) -> dict[str, deque[str]]:
    """The last two digests of each file that we wrote in a folder.

    A digest is noted before its file takes its name, and again afterwards. So the two differ
    only where a kill came in between, and then either file may be there.
    """
    ledger: dict[str, deque[str]] = defaultdict(lambda: deque(maxlen=2))
    with suppress(FileNotFoundError), open(Path(folder, STATE, "ledger"), "rb") as lines:
        for line in lines:
            with suppress(ValueError, TypeError):
                name, digest = json.loads(line)
                ledger[name].append(digest)
    return ledger


class OutputFolder:
    """Entering it locks it, and refuses if anything of the user's is among `names`.

    `names` are the files and folders that will be written. Every process of a job enters it.
    """

    def __init__(self, path: PathLike, names: Iterable[str]) -> None:
        self.path, self._names = Path(path).expanduser(), list(names)
        self._state = self.path / STATE
        self._lock = FileLock(self._state / "lock", timeout=0)
        self._waiting: dict[str, Path] | None = None

    def __enter__(self) -> "OutputFolder":
        if os.path.lexists(self.path) and not self.path.is_dir():
            raise InputError(f"{self.path} is not a folder. Give a folder for the output.")
        self._ours = read_ledger(self.path)
        if comm.is_main_process():
            self._state.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire()
                self.check(self._names)
            except Timeout:
                raise InputError(
                    f"Another run is writing to {self.path}. Wait for it, or choose another folder."
                ) from None
            except BaseException:
                self._lock.release()
                raise
            shutil.rmtree(self._state / "staged", ignore_errors=True)
        comm.synchronize()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def protect(self, inputs: Iterable[PathLike | None]) -> None:
        """Refuse if any of these files, which the run reads, is one that it would replace."""
        places = tuple(os.path.join(os.path.realpath(self.path / n), "") for n in self._names)
        for file in (file for file in inputs if file):
            if os.path.join(os.path.realpath(os.path.expanduser(file)), "").startswith(places):
                raise InputError(
                    f"{file} is an input, and lies where this run writes its output. Choose "
                    "another output folder, or copy the inputs elsewhere."
                )

    def _files(self, name: str) -> list[str]:
        target = self.path / name
        found = (
            (f for f in target.rglob("[!.]*") if not f.is_dir()) if target.is_dir() else [target]
        )
        return [file.relative_to(self.path).as_posix() for file in found]

    def knows(self, name: str) -> bool:
        return bool(self._ours.get(name))

    def is_free(self, name: str) -> bool:
        """Whether nothing is there, or only what we wrote."""
        file = self.path / name
        if not os.path.lexists(file):
            return True
        if file.is_symlink() or not file.is_file():
            return False
        digest = _LOG if _LOG in self._ours[name] else _digest(file)
        if digest not in self._ours[name]:  # Another process of this job may have written it.
            self._ours = read_ledger(self.path)
        return digest in self._ours[name]

    def check(self, names: Iterable[str]) -> None:
        for file in (file for name in names for file in self._files(name)):
            if not self.is_free(file):
                raise InputError(
                    f"{self.path / file} is not as starnet-d2 wrote it, so it will not be "
                    "overwritten. Move it away, or choose another output folder."
                )

    def _note(self, name: str, digest: str) -> None:
        self._ours[name].append(digest)
        with open(self._state / "ledger", "a", encoding="ascii") as ledger:
            # The line break comes first, to end a line that a kill cut short.
            ledger.write("\n" + json.dumps([name, digest]))

    def adopt(self, name: str, log: bool = False) -> None:
        """Take a file for ours as it is now. A `log` stays ours as it grows."""
        self._note(name, _LOG if log else _digest(self.path / name))

    @contextmanager
    def together(self) -> Iterator[None]:
        """What is written inside takes its place at the end, or else not at all."""
        if self._waiting is not None:
            yield
            return
        waiting: dict[str, Path] = {}
        self._waiting = waiting
        try:
            yield
            self.check(waiting)
            for name, staged in waiting.items():
                self._place(name, staged)
        finally:
            self._waiting = None
            for staged in waiting.values():
                staged.unlink(missing_ok=True)

    def _place(self, name: str, staged: Path) -> None:
        target = self.path / name
        if not staged.exists():  # It is to be removed.
            target.unlink(missing_ok=True)
            return
        if target.is_dir():
            raise InputError(
                f"{target} is a folder. Move it away, or choose another output folder."
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        if "/" in name:
            (self.path / name.partition("/")[0] / OUTPUT_MARK).touch()
        digest = _digest(staged)
        self._note(name, digest)
        shutil.move(staged, target)
        self._note(name, digest)

    def _staged(self, name: str) -> Path:
        assert self._waiting is not None
        own = f"{os.getpid()}.{len(self._waiting)}.{Path(name).name[:40]}"
        return self._waiting.setdefault(name, self._state / "staged" / own)

    @contextmanager
    def open(self, name: str, durable: bool = False) -> Iterator[IO[bytes]]:
        with self.together():
            try:
                with atomic_open(self._staged(name), durable) as file:
                    yield file
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(self.path / name)) from error

    def write(self, name: str, content: str | bytes | Iterable[str]) -> Path:
        """Text may come in pieces, so that it is never held."""
        with self.open(name) as file:
            for piece in [content] if isinstance(content, str | bytes) else content:
                file.write(piece.encode("utf-8", "replace") if isinstance(piece, str) else piece)
        return self.path / name

    def clear(self, name: str, keep: Container[str] = ()) -> None:
        """Remove what an earlier run wrote below a folder, unless it is being written anew."""
        with self.together():
            for file in self._files(name) if (self.path / name).is_dir() else []:
                if file not in keep:
                    self._staged(file)
