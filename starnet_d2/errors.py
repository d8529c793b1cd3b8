"""The error that users are meant to read, and how a command reports it."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Something that the user gave is unusable. The message names it and the remedy."""


def listing(names: Iterable[object], most: int = 20) -> str:
    """Names joined for a message, with a count of those past `most`."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a command with a message and no traceback where the cause is not in our code."""
    try:
        yield
    except (InputError, OSError, FloatingPointError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        raise SystemExit(130) from None
