"""Timing whole commands on a fixed number of cores, and the table of results."""

import json
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[1]
NO_LISTENER = ("--set", "checks.listen=false")
SPEECH_ETL = [sys.executable, "-m", "etl_lib"]
_THREAD_VARIABLES = ["OMP", "MKL", "OPENBLAS", "NUMBA", "RAYON"]
# By default glibc maps each large array afresh, page by page. Every side runs both ways, and keeps its better time.
ALLOCATORS = ({}, {"MALLOC_MMAP_THRESHOLD_": str(2**32), "MALLOC_TRIM_THRESHOLD_": str(2**32)})
# Linux starts a child's peak memory at its parent's size, so the command's parent must be a small process.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as costs:
    print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=costs)
sys.exit(bool(status))
"""


@dataclass(frozen=True)
class Timing:
    seconds: float  # on the clock, start-up included
    cpu_seconds: float
    peak_mb: float
    output: str

    @property
    def json(self) -> dict:
        return json.loads(self.output.strip()[self.output.strip().index("{") :])


def run(*command: object, cores: int = 1, **variables: str) -> Timing:
    """Run a command that may use only `cores` cores, and whose libraries are told so."""
    allowed = sorted(os.sched_getaffinity(0))[-cores:]
    environment = os.environ | {f"{name}_NUM_THREADS": "1" for name in _THREAD_VARIABLES} | variables
    os.sync()  # so that the last command's unwritten files are not billed to this one
    with tempfile.NamedTemporaryFile("r") as costs:
        done = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, costs.name, *map(str, command)],
            capture_output=True,
            text=True,
            env=environment,
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
        return Timing(*map(float, costs.read().split()), done.stdout)


def both_ways(measures: dict[str, Callable[..., Timing]], rounds: int = 1) -> dict[str, list[Timing]]:
    """Runs with each allocator. In turns, so that a slow spell of the machine falls on all alike."""
    turns = [{name: measure(**allocator) for name, measure in measures.items()} for allocator in rounds * ALLOCATORS]
    return {name: [each[name] for each in turns] for name in measures}


def quickest(measures: dict[str, Callable[..., Timing]], rounds: int = 1) -> dict[str, Timing]:
    return {name: min(runs, key=lambda timing: timing.seconds) for name, runs in both_ways(measures, rounds).items()}


def in_turns(*measures: Callable[[], Timing], rounds: int = 3) -> list[Timing]:
    """The median run of each, by CPU time. They take turns, so that a slow spell of the machine falls on all alike."""
    timings = zip(*([measure() for measure in measures] for _ in range(rounds)), strict=True)
    return [sorted(each, key=lambda timing: timing.cpu_seconds)[rounds // 2] for each in timings]


def build(source: object, dataset: object, *options: object, cores: int = 1, **variables: str) -> Timing:
    """Without the listener, unless the options turn it on."""
    options = ("--json", "--workers", cores, *NO_LISTENER, *options)
    return run(*SPEECH_ETL, "build", source, dataset, *options, cores=cores, **variables)


@dataclass
class Table:
    """Prints each figure as it comes, and remembers the targets that were missed."""

    figures: dict[str, float] = field(default_factory=dict)
    missed: list[str] = field(default_factory=list)

    def note(self, name: str, value: float, unit: str = "") -> float:
        self.figures[name] = value
        print(f"  {name:<64} {value:>12,.2f} {unit}", flush=True)
        return value

    def time(self, name: str, timing: Timing) -> float:
        return self.note(name, timing.seconds, f"s ({timing.cpu_seconds:,.1f} s of CPU, {timing.peak_mb:,.0f} MB)")

    def cpu(self, name: str, timing: Timing) -> float:
        """As `time`, for a ratio of CPU time, which other work on the machine disturbs far less."""
        rest = f"s of CPU ({timing.seconds:,.1f} s on the clock, {timing.peak_mb:,.0f} MB)"
        return self.note(name, timing.cpu_seconds, rest)

    def target(self, name: str, value: float, least: float = 0, most: float = float("inf")) -> None:
        met = least <= value <= most
        self.note(
            name, value, f"{'met' if met else 'MISSED'}: {f'at least {least:g}' if least else f'at most {most:g}'}"
        )
        self.missed += [] if met else [name]


def check_out(commit: str, folder: Path | str) -> None:
    """Put an earlier release's library in the folder."""
    archive = subprocess.run(["git", "archive", commit, "etl_lib"], cwd=ROOT, capture_output=True, check=True)
    subprocess.run(["tar", "x", "-C", folder], input=archive.stdout, check=True)


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    return f"{name}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}"
