"""The error that users are meant to read, and how a command reports it."""

import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


class InputError(ValueError):
    """Something that the user gave is unusable. The message names it and the remedy."""


def optional(module: str, extra: str, what: str) -> Any:
    """A library that only one of our extras installs."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(
            f'{what} needs {module}. Run pip install ".[{extra}]" in a clone of starnet_d2.'
        ) from None


def listing(names: Iterable[object], most: int = 20) -> str:
    """Names joined for a message, with a count of those past `most`."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def printable(text: object) -> str:
    """With tabs, line breaks and terminal codes spelled out, so that a name stays one field."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", lambda m: ascii(m[0])[1:-1], str(text))


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a command with a message and no traceback where the cause is not in our code."""
    try:
        yield
    except (InputError, OSError, FloatingPointError) as error:
        print(f"error: {printable(error)}", file=sys.stderr)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        raise SystemExit(130) from None
