"""Running one function in every process of a job, on CPUs or GPUs."""

import os
import socket
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from ..errors import exit_on_error


class _Job(NamedTuple):
    device: str
    url: str
    processes: int  # On this machine.
    world: int


def _join(local_rank: int, run: Callable[[], Any], job: _Job, rank: int) -> Any:
    gpus = torch.cuda.device_count() if job.device.startswith("cuda") else 0
    if gpus:
        torch.cuda.set_device(local_rank % gpus)
    # NCCL refuses processes that share a GPU.
    backend = "nccl" if job.device == "cuda" and job.processes <= gpus else "gloo"
    # Ranks wait for the slowest one's share of a dataset, which can take long on a CPU.
    dist.init_process_group(backend, job.url, timedelta(hours=6), job.world, rank)
    try:
        return run()
    finally:
        dist.destroy_process_group()


def _spawned(local_rank: int, run: Callable[[], Any], job: _Job, first: int, threads: int) -> None:
    torch.set_num_threads(threads)
    with exit_on_error():
        _join(local_rank, run, job, first + local_rank)


def launch(
    run: Callable[[], Any],
    device: str,
    processes: int = 1,
    machines: int = 1,
    machine: int = 0,
    url: str = "auto",
) -> Any:
    """Join `torchrun`'s job if there is one, or else start `processes` on this machine.

    Detectron2's own `launch` needs CUDA. Returns what `run` does, unless it ran in new processes.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        local_rank, world, rank = (int(os.environ[k]) for k in ("LOCAL_RANK", "WORLD_SIZE", "RANK"))
        here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return _join(local_rank, run, _Job(device, "env://", here, world), rank)
    if processes * machines <= 1:
        return run()
    if url == "auto":
        with socket.create_server(("127.0.0.1", 0)) as free:
            url = f"tcp://127.0.0.1:{free.getsockname()[1]}"
    threads = max(1, torch.get_num_threads() // processes)
    arguments = (
        run,
        _Job(device, url, processes, processes * machines),
        machine * processes,
        threads,
    )
    try:
        torch.multiprocessing.spawn(_spawned, arguments, processes)
    except torch.multiprocessing.ProcessExitedException as error:
        raise SystemExit(error.exit_code) from None
