"""Each photo's result, on disk as soon as it exists, so that a run can continue after a kill."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from detectron2.utils import comm

from .files import stamp
from .folder import STATE, OutputFolder


def _append(path: Path, entry: Any) -> None:
    with path.open("a", encoding="ascii") as lines:
        # The line break comes first, to end a line that a kill cut short.
        lines.write("\n" + json.dumps(entry))


class Journal:
    """A file for each process. `fingerprint` stands for the models, supports and settings."""

    def __init__(self, folder: OutputFolder, fingerprint: str) -> None:
        self._folder, self._fingerprint = folder.path / STATE, fingerprint
        self._own = self._folder / f"{fingerprint}.{comm.get_rank()}.jsonl"

    def drop_other_runs(self) -> bool:
        """Forget the results of other supports or settings. Returns whether there were any."""
        stale = [
            p for p in self._folder.glob("*.jsonl") if not p.name.startswith(self._fingerprint)
        ]
        for path in stale:
            path.unlink()
        return bool(stale)

    def add(self, file: str, result: Any, needs: str = "") -> None:
        """The result holds while `file` is unchanged, and the output folder has what it `needs`."""
        _append(self._own, [stamp(file), needs, result])

    def places(self, files: Iterable[str]) -> dict[str, tuple[Path, int]]:
        """Where the result is, of each of these photos that has one."""
        places = {}
        for path in self._folder.glob(f"{self._fingerprint}.*.jsonl"):
            offset = 0
            with path.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError):
                        key, needs, _ = json.loads(line)
                        if (self._folder.parent / needs).exists():
                            places[key] = (path, offset)
                    offset += len(line)
        return {file: places[key] for file in files if (key := stamp(file)) in places}

    @staticmethod
    def read(places: Iterable[tuple[Path, int]]) -> Iterator[Any]:
        with ExitStack() as stack:
            files = {}
            for path, offset in places:
                if path not in files:
                    files[path] = stack.enter_context(path.open("rb"))
                files[path].seek(offset)
                yield json.loads(files[path].readline())[2]


class FrameLog:
    """One video's results, in order."""

    def __init__(self, folder: OutputFolder, fingerprint: str, video: str, every: int) -> None:
        self.video, self.every, self.finished, self._folder = video, every, False, folder.path
        key = hashlib.sha256(ascii((stamp(video), every)).encode()).hexdigest()[:16]
        self._path = folder.path / STATE / f"{fingerprint}-{key}.jsonl"

    def _entries(self) -> Iterator[Any]:
        with suppress(FileNotFoundError), self._path.open("rb") as lines:
            for line in lines:
                with suppress(ValueError):
                    yield json.loads(line)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return filter(None, self._entries())

    def resume(self) -> int:
        """The number of the last frame that is done, or -1."""
        last = -1
        for entry in self._entries():
            if entry and not (self._folder / entry["copy"]).exists():
                self._path.unlink()
                return -1
            last, self.finished = (entry["frame"], False) if entry else (last, True)
        return last

    def add(self, result: Any) -> None:
        _append(self._path, result)

    def finish(self) -> None:
        self.add(None)
