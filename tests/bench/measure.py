"""What the benchmarks share: how long they run, how they time, and what they report."""

import os
import statistics
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import tensorhold as ps

MIB = 1 << 20
OWNER = "ps-0"


@dataclass(frozen=True)
class Effort:
    rounds: int
    seconds: float  # for one sample
    idle_seconds: float
    objects: int
    cycles: int
    table_rows: int  # that a table grows to, from a tenth as many
    checkpoint_bytes: int


FULL = Effort(
    rounds=7,
    seconds=1.0,
    idle_seconds=10,
    objects=1_000_000,
    cycles=10_000_000,
    table_rows=10_000_000,
    checkpoint_bytes=2048 * MIB,
)
QUICK = Effort(
    rounds=1,
    seconds=0.3,
    idle_seconds=2,
    objects=50_000,
    cycles=50_000,
    table_rows=2_000_000,
    checkpoint_bytes=512 * MIB,
)


class Skipped(Exception):
    """A row cannot run on this machine. The message says what it lacks."""


@dataclass
class Figure:
    """A measured quantity. Its bounds apply to its ratio to `against` if that is named, else to itself."""

    name: str
    unit: str
    samples: list[float] = field(default_factory=list)  # none if it could not be measured
    against: "Figure | None" = None
    at_least: float | None = None
    at_most: float | None = None
    why_unmeasured: str = "'./dev setup --torch' installs it"

    @property
    def median(self):
        return statistics.median(self.samples) if self.samples else None

    @property
    def ratio(self):
        both_measured = self.samples and self.against and self.against.samples
        return self.median / self.against.median if both_measured else None

    @property
    def met(self):
        """None if there is no target, or nothing to hold it against."""
        value = self.ratio if self.against else self.median
        if value is None or (self.at_least is None and self.at_most is None):
            return None
        return value >= self.at_least if self.at_most is None else value <= self.at_most


def interleave(effort, *pairs):
    """Samples each (figure, sampler) once a round, so that the machine's moods touch all alike."""
    for _ in range(effort.rounds):
        for figure, sampler in pairs:
            figure.samples.append(sampler())
    return [figure for figure, _ in pairs]


def median_time(operation, seconds):
    """Timed as floors.cpp times: three warm-ups, then the median of single calls."""
    for _ in range(3):
        operation()
    times = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        operation()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def calls_per_second(operation, seconds):
    """After a third as long to warm up."""
    for span in (seconds / 3, seconds):
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < span:
            operation()
            calls += 1
    return calls / elapsed


def output_of(program, *arguments):
    path = Path(os.environ["TENSORHOLD_BUILD_DIR"]) / "bin" / program
    return subprocess.check_output([path, *map(str, arguments)])


def floor_time(kind, size, seconds):
    return float(output_of("floors", kind, size, seconds))


@contextmanager
def one_owner(*flags):
    """A fresh psd, so that no row inherits another's heap. Gives a client and the owner's pid."""
    with ps.local_cluster(args=flags) as cluster, ps.connect(cluster.address, name="bench") as client:
        yield client, cluster.owners[0].pid


def resident_bytes(pid="self"):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def cpu_seconds(pid):
    after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = map(int, after_name[11:13])
    return (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK")
