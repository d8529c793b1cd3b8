"""`python -m starnet_d2`, which is how `torchrun` starts the `starnet-d2` command."""

from .cli import main

if __name__ == "__main__":
    main()
