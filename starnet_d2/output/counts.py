"""`counts.csv`: a row for each photo or frame, and a column for each class."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from .labels import Result

_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
#: What a spreadsheet would take for a formula, a number, a date or a truth value.
_NOT_TEXT = re.compile(
    rf"\s*[=+\-@#'].*|\s*(true|false)\s*|(?=.*\d)([\d\s.,:/%$€£()+\-e]|[ap]m|({_MONTHS})[a-z]*\b)*"
    rf"|({_MONTHS})[a-z]*\d+",
    re.IGNORECASE | re.DOTALL,
)


def _row(cells: Iterable[object]) -> str:
    line = io.StringIO()
    texts = (f"'{c}" if isinstance(c, str) and _NOT_TEXT.fullmatch(c) else c for c in cells)
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(texts)
    return line.getvalue()


def counts_csv(
    classes: Sequence[str], results: Iterable[Result], short: Callable[[str], str], frames: bool
) -> Iterator[str]:
    """The byte order mark tells Excel that the file is UTF-8."""
    about = ["frame", "time"] if frames else []
    yield "\ufeff" + _row(["file", *about, *classes])
    for result in results:
        found = Counter(one["label"] for one in result["detections"])
        counts = (found[label] for label in range(len(classes)))
        yield _row([short(result["file"]), *(result.get(key, "") for key in about), *counts])
