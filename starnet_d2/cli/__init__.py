"""The `starnet-d2` command. It parses arguments, and imports PyTorch only once they are valid."""

from collections.abc import Sequence

from ..errors import exit_on_error
from .arguments import build_parser


def main(argv: Sequence[str] | None = None) -> None:
    args = build_parser().parse_args(argv)
    with exit_on_error():
        from .commands import run

        run(args)
