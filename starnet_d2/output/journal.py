"""Each photo's result, on disk as soon as it exists, so that a run can continue after a kill."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from ..files import stamp
from ..folder import STATE, OutputFolder
from .labels import Result


class Journal:
    """A file for each process. `fingerprint` stands for the supports and the settings."""

    def __init__(self, folder: OutputFolder, fingerprint: str, rank: int) -> None:
        self._folder, self._fingerprint = folder.path / STATE, fingerprint
        self._own = self._folder / f"{fingerprint}.{rank}.jsonl"

    def drop_other_runs(self) -> bool:
        """Forget the results of other supports or settings. Returns whether there were any."""
        stale = [
            p for p in self._folder.glob("*.jsonl") if not p.name.startswith(self._fingerprint)
        ]
        for path in stale:
            path.unlink()
        return bool(stale)

    def add(self, result: Result) -> None:
        with self._own.open("a", encoding="ascii") as file:
            # The line break comes first, to end a line that a kill cut short.
            file.write("\n" + json.dumps({"stamp": stamp(result["file"]), **result}))

    def index(self) -> dict[str, tuple[Path, int]]:
        """Where each finished photo's result is, by its stamp."""
        places = {}
        for path in self._folder.glob(f"{self._fingerprint}.*.jsonl"):
            offset = 0
            with path.open("rb") as file:
                for line in file:
                    with suppress(ValueError):
                        result = json.loads(line)
                        if (self._folder.parent / result["thumbnail"]).exists():
                            places[result["stamp"]] = (path, offset)
                    offset += len(line)
        return places

    @staticmethod
    def read(places: Iterable[tuple[Path, int]]) -> Iterator[Result]:
        with ExitStack() as stack:
            files = {}
            for path, offset in places:
                if path not in files:
                    files[path] = stack.enter_context(path.open("rb"))
                files[path].seek(offset)
                result = json.loads(files[path].readline())
                del result["stamp"]  # It holds the full path, which is not for the report.
                yield result
