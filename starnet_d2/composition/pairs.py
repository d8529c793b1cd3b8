"""Reading a name as an (attribute, object) pair."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from ..errors import InputError, listing


class Pair(NamedTuple):
    attribute: str
    object: str

    def __str__(self) -> str:
        return f"{self.attribute} {self.object}"


def words(name: str) -> list[str]:
    return re.findall(r"[^\s_/-]+", unicodedata.normalize("NFC", name).casefold())


def readings(name: str) -> list[Pair]:
    """Each way to split a name. A slash says which is meant."""
    before, slash, after = name.partition("/")
    own = words(name)
    cuts = [len(words(before))] if slash and words(before) and words(after) else range(1, len(own))
    return [Pair(" ".join(own[:cut]), " ".join(own[cut:])) for cut in cuts]


def _ask_which(name: str, options: Sequence[Pair], remedy: str) -> InputError:
    choices = " or ".join(f'"{attribute}/{thing}"' for attribute, thing in options)
    return InputError(f"{name!r} splits more than one way. Which is meant: {choices}? {remedy}")


def split_names(names: Iterable[str], hints: Sequence[str] = ()) -> dict[str, Pair]:
    """The pair of each name of two words or more.

    A hint like "dark red/tomato" settles every name with that attribute or that object.
    """
    hinted = [readings(hint)[0] for hint in hints if len(readings(hint)) == 1]
    pairs = {}
    for name in names:
        options = readings(name)
        if len(options) > 1:
            exact = [pair for pair in options if pair in hinted]
            alike = [p for p in options if any(p[0] == h[0] or p[1] == h[1] for h in hinted)]
            if len(exact or alike) != 1:
                raise _ask_which(name, options, "Say so with --split.")
            options = exact or alike
        if options:
            pairs[name] = options[0]
    return pairs


def known_pair(name: str, attributes: Collection[str], objects: Collection[str]) -> Pair:
    """The one reading of a name whose attribute and object are both known."""
    options = readings(name)
    if not options:
        raise InputError(
            f'{name!r} is not a pair. Give an attribute and an object, like "red tomato".'
        )
    fitting = [pair for pair in options if pair.attribute in attributes and pair.object in objects]
    if len(fitting) > 1:
        raise _ask_which(name, fitting, "Write it with the slash.")
    if fitting:
        return fitting[0]
    nearest = max(
        options, key=lambda pair: (pair.attribute in attributes) + (pair.object in objects)
    )
    causes = [
        f"the {kind} {part!r} occurs in no seen pair. "
        f"The known {kind}s are {listing(sorted(known), 300)}."
        for kind, part, known in zip(Pair._fields, nearest, (attributes, objects))
        if part not in known
    ]
    raise InputError(f"In {name!r}, " + " Also, ".join(causes))
