"""Build a conda environment from a YAML file, with no conda: make_env.py FILE PREFIX."""

import asyncio
import os
import sys
from functools import partial
from pathlib import Path

import rattler
import rattler.exceptions
import yaml

CUDA_BUILDS = ["pytorch * cuda*", "detectron2 * cuda*"]


async def build(specification: Path, prefix: Path) -> None:
    environment = yaml.safe_load(specification.read_text(encoding="utf-8"))
    machine = rattler.VirtualPackage.detect()
    solve = partial(rattler.solve, environment["channels"], virtual_packages=machine)
    packages = await solve(environment["dependencies"])
    if any(one.into_generic().name.normalized == "__cuda" for one in machine):
        try:
            packages = await solve(environment["dependencies"] + CUDA_BUILDS)
        except rattler.exceptions.SolverError:
            print("No CUDA build fits this machine's driver, so its GPU goes unused.", flush=True)
    await rattler.install(packages, prefix.resolve(), show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(build(Path(sys.argv[1]), Path(sys.argv[2])))
    os._exit(0)  # rattler's threads can abort the interpreter as it shuts down.
