"""What the benchmarks share: how long they run, how they time, and what they report."""

import os
import statistics
import subprocess
import sysconfig
import time
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import tensorhold as ps

MIB = 1 << 20
OWNER = "ps-0"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorhold"


@dataclass(frozen=True)
class Effort:
    rounds: int
    seconds: float  # for one sample
    idle_seconds: float
    objects: int
    cycles: int
    table_rows: int  # that a table grows to, from a tenth as many
    checkpoint_bytes: int
    faults: int  # of each kind
    saturated_seconds: float
    peers: bool = True


FULL = Effort(
    rounds=7,
    seconds=1.0,
    idle_seconds=10,
    objects=1_000_000,
    cycles=10_000_000,
    table_rows=10_000_000,
    checkpoint_bytes=2048 * MIB,
    faults=50,
    saturated_seconds=600,
)
SPEED = replace(FULL, rounds=5, seconds=0.4)  # the rows of `speed` have many figures, and six minutes
QUICK = Effort(
    rounds=1,
    seconds=0.3,
    idle_seconds=2,
    objects=50_000,
    cycles=50_000,
    table_rows=2_000_000,
    checkpoint_bytes=512 * MIB,
    faults=3,
    saturated_seconds=10,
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
    why_unmeasured: str | None = None
    speedup: bool = False  # of a time: the ratio is how many times shorter it is

    def versus(self, other, **target):
        """The same samples, held against another figure."""
        return Figure(self.name, self.unit, self.samples, against=other, **target)

    @property
    def median(self):
        return statistics.median(self.samples) if self.samples else None

    @property
    def ratio(self):
        both_measured = self.samples and self.against and self.against.samples
        if not both_measured:
            return None
        return self.against.median / self.median if self.speedup else self.median / self.against.median

    @property
    def met(self):
        """None if there is no target, or nothing to hold it against."""
        value = self.ratio if self.against else self.median
        if value is None or (self.at_least is None and self.at_most is None):
            return None
        return value >= self.at_least if self.at_most is None else value <= self.at_most


def best(choose, figures):
    """The measured figure whose median `choose`, which is min or max, picks."""
    measured = [figure for figure in figures if figure.samples]
    return choose(measured, key=lambda figure: figure.median, default=figures[0])


def interleave(effort, *pairs):
    """Samples each (figure, sampler) once a round, so that the machine's moods touch all alike.

    With a list of figures, the sampler gives a value for each. A sampler may raise Skipped.
    """
    groups = [figures if isinstance(figures, list) else [figures] for figures, _ in pairs]
    for _ in range(effort.rounds):
        for group, (figures, sampler) in zip(groups, pairs, strict=True):
            try:
                values = sampler() if isinstance(figures, list) else [sampler()]
            except Skipped as reason:
                for figure in group:
                    figure.why_unmeasured = str(reason)
            else:
                for figure, value in zip(group, values, strict=True):
                    figure.samples.append(float(value))
    return [figure for group in groups for figure in group]


def cached_package(name):
    """The folder that tools/install.sh installs an optional package into."""
    return CACHE / f"{name}-python{sysconfig.get_python_version()}"


def output_of(program, *arguments):
    path = Path(os.environ["TENSORHOLD_BUILD_DIR"]) / "bin" / program
    return subprocess.check_output([path, *map(str, arguments)])


def floor_time(kind, size, seconds):
    return float(output_of("floors", kind, size, seconds))


@contextmanager
def one_owner(*flags, shared_memory=True):
    """A fresh psd, so that no row inherits another's heap. Gives a client and the owner's pid."""
    with (
        ps.local_cluster(args=flags) as cluster,
        ps.connect(cluster.address, name="bench", shared_memory=shared_memory) as client,
    ):
        yield client, cluster.owners[0].pid


def resident_bytes(pid="self"):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def cpu_seconds(pid):
    """Of all its threads. The clock is the one of clock_getcpuclockid(3); /proc counts only in 10 ms."""
    return time.clock_gettime(~pid << 3 | 2)
