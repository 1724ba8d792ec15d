"""What the clients of a replicated cluster did to one counter and saw of it, and the checker of that.

A counter has a column for each writer, and a push adds 1 to all of its writer's column. So a read tells how
many of each writer's pushes it holds, and the times tell how many it must and may hold.
"""

import bisect
import itertools
import json
from dataclasses import dataclass


@dataclass
class Push:
    """Times are those of the monotonic clock, which all namespaces share."""

    client: str
    start: float
    end: float


@dataclass
class Read:
    client: str
    start: float
    end: float
    least: dict[str, float]  # by writer, over its column
    most: dict[str, float]


def as_line(event):
    return json.dumps(vars(event)) + "\n"


def from_line(line):
    fields = json.loads(line)
    return Read(**fields) if "least" in fields else Push(**fields)


def complaints(events, writers, atomic):
    """`atomic`: whether a read must hold each push in all of the column, or in none of it."""
    reads = sorted((each for each in events if isinstance(each, Read)), key=lambda read: read.end)
    for writer in writers:
        pushes = [each for each in events if isinstance(each, Push) and each.client == writer]
        yield from _check_column(writer, pushes, reads, atomic)


def _check_column(writer, pushes, reads, atomic):
    """`reads` are in the order of their ends."""
    starts, ends = sorted(push.start for push in pushes), sorted(push.end for push in pushes)
    read_ends = [read.end for read in reads]
    seen_by = [0, *itertools.accumulate((read.least[writer] for read in reads), max)]  # the first so many
    for read in reads:
        least, most = read.least[writer], read.most[writer]
        if least < (answered := bisect.bisect_left(ends, read.start)):
            yield f"stale: {answered} pushes of {writer} were answered before {read}"
        elif least < (seen := seen_by[bisect.bisect_left(read_ends, read.start)]):
            yield f"stale: {seen:.0f} pushes of {writer} were read before {read}"
        if most > (begun := bisect.bisect_right(starts, read.end)):
            yield f"too many: only {begun} pushes of {writer} had begun by the end of {read}"
        if atomic and least != most:
            yield f"torn: only a part of a push of {writer} is in {read}"
