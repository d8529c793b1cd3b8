"""Build a conda environment from a YAML file, with no conda: make_env.py FILE PREFIX."""

import asyncio
import sys
from pathlib import Path

import rattler
import yaml

CUDA_BUILDS = ["pytorch * cuda*", "detectron2 * cuda*"]


async def build(specification: Path, prefix: Path) -> None:
    environment = yaml.safe_load(specification.read_text(encoding="utf-8"))
    machine = rattler.VirtualPackage.detect()
    has_gpu = any(one.into_generic().name.normalized == "__cuda" for one in machine)
    wanted = environment["dependencies"] + (CUDA_BUILDS if has_gpu else [])
    print(
        "Installing PyTorch and Detectron2 for",
        "CUDA." if has_gpu else "the CPU: no GPU was found.",
    )
    packages = await rattler.solve(environment["channels"], wanted, virtual_packages=machine)
    await rattler.install(packages, prefix.resolve(), show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(build(Path(sys.argv[1]), Path(sys.argv[2])))
