"""How many workers this machine has room for. In a container or a Slurm job, the host has more."""

import os
from collections.abc import Iterator
from pathlib import Path

import joblib
import torch

ROOT = Path("/")
BYTES_PER_WORKER = 2 * 2**30


def layout(devices: list[str], workers: int, trials: int) -> tuple[list[str], int]:
    """A device for each worker, and the number of threads that each worker gets.

    `trials` counts finished ones too, so that a resumed run computes as a whole one would.
    """
    cores = min(torch.get_num_threads(), joblib.cpu_count())
    if devices == ["cpu"]:
        by_memory = [limit // BYTES_PER_WORKER for limit in _memory_limits() if limit]
        room = min([cores, *by_memory])
        devices = devices * max(1, min(trials, workers or room))
    return devices, max(1, cores // len(devices))


def _memory_limits() -> Iterator[int]:
    """The limits of the machine, of Slurm and of Linux's control groups, in bytes. 0 is none."""
    if hasattr(os, "sysconf"):
        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    # Not every Slurm uses control groups.
    megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE")
    yield megabytes * 2**20

    for line in _read(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)  # version 2 names no controllers
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            limit = _read(ROOT / "sys/fs/cgroup" / controllers / folder / file)
            if limit.isdigit():
                yield int(limit)


def _slurm(name: str) -> int:
    return int(os.environ.get(f"SLURM_{name}") or 0)


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
