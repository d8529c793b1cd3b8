"""Build a conda environment from a YAML file, with no conda: make_env.py FILE PREFIX."""

import asyncio
import sys
from pathlib import Path

import rattler
import yaml


async def build(specification: Path, prefix: Path) -> None:
    environment = yaml.safe_load(specification.read_text(encoding="utf-8"))
    packages = await rattler.solve(
        environment["channels"],
        environment["dependencies"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(packages, prefix.resolve(), show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(build(Path(sys.argv[1]), Path(sys.argv[2])))
