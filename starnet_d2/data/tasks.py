"""Few-shot tasks whose supports are fixed: each a folder with `labelled/` and `truth.json`."""

from pathlib import Path

from ..errors import InputError
from ..files import PathLike
from .catalog import Split
from .readers import read_dataset
from .records import Dataset, Record, merge


def list_tasks(folder: PathLike) -> list[Path]:
    tasks = sorted(file.parent for file in Path(folder).expanduser().glob("*/truth.json"))
    if not tasks:
        raise InputError(f"{folder} holds no task. Each is a folder with labelled/ and truth.json.")
    return tasks


def read_task(folder: Path) -> Split:
    labelled, test = (
        merge([*read_dataset(folder / p).values()]) for p in ("labelled", "truth.json")
    )
    return Split(labelled.with_classes(test.classes), test)


def supports_of(labelled: Dataset) -> list[list[Record]]:
    """A photo named like `cat 1.jpg` is a support of that class, and any other of all its own."""

    def labels(record: Record) -> list[int]:
        name = Path(record["file_name"]).stem.rpartition(" ")[0]
        return [labelled.classes.index(name)] if name in labelled.classes else record["labels"]

    supports = [
        [r for r in labelled.records if n in labels(r)] for n in range(len(labelled.classes))
    ]
    if not all(supports):
        raise InputError(f"{labelled.name} has no {labelled.classes[supports.index([])]}. Add one.")
    return supports
