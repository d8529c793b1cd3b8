"""The `starnet-d2` command. It parses arguments, and imports PyTorch only once they are valid."""

import gc
from collections.abc import Sequence

from ..errors import exit_on_error
from .arguments import build_parser


def main(argv: Sequence[str] | None = None) -> None:
    args = build_parser().parse_args(argv)
    with exit_on_error():
        gc.disable()  # The libraries make many lasting objects, and nothing to collect.
        from .commands import run

        gc.freeze()
        gc.enable()
        run(args)
