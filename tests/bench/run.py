"""Measures Tensorhold beside this machine's floors and, if they are installed, torch RPC, Ray and Redis.

A missed target is reported and is no failure: timings depend on what else the machine is doing.
"""

import argparse
import json
import math
import os
import platform
import re
import time
from dataclasses import replace
from pathlib import Path

import chart
import peers
import tables
from allocation_rows import allocations
from checkpoint_rows import checkpoint
from dense_rows import bulk, host_adam, host_pull, many_tensors, owner_threads
from gpu_rows import gpu_adam, gpu_name, gpu_pull
from inspection_rows import inspection
from journal_rows import atomic_push, increment, journal, replay
from key_rows import curve
from measure import FULL, QUICK, SPEED, Skipped
from publication_rows import deltas, host_publish, slices
from reference_rows import churn, object_memory, references
from replica_rows import failover, false_alarms, new_owner, second_copy
from request_rows import idle, interrupt
from rpc_rows import torch_rpc
from scaling_rows import beside_bulk, many_clients, many_owners, more_data
from serving_rows import changes, mirror_lag, narrow_rows
from small_rows import in_flight, round_trip
from table_rows import id_patterns, many_tables, table_growth, table_speed
from torch_rows import dlrm

SCALING_ROWS = (many_clients, many_owners, more_data, owner_threads)
SPEED_ROWS = (
    *(round_trip, in_flight, bulk, host_pull, host_adam, many_tensors, table_speed, many_tables, beside_bulk),
    *SCALING_ROWS,
)
REPLICA_ROWS = (failover, new_owner, second_copy)
PUBLICATION_ROWS = (slices, deltas, host_publish)
SERVING_ROWS = (changes, mirror_lag, narrow_rows)
OTHER_ROWS = (
    *(interrupt, idle, table_growth, id_patterns, references, object_memory, churn, checkpoint, curve),
    *(journal, replay, atomic_push, increment),
    *REPLICA_ROWS,
    *PUBLICATION_ROWS,
    *SERVING_ROWS,
    *(allocations, dlrm, torch_rpc, inspection, gpu_adam, gpu_pull),
)
USUAL_ROWS = SPEED_ROWS + OTHER_ROWS
ROWS = {row.__name__: row for row in (*USUAL_ROWS, false_alarms)}
GROUPS = {
    "speed": SPEED_ROWS,
    "scaling": SCALING_ROWS,
    "replicas": REPLICA_ROWS,
    "publications": PUBLICATION_ROWS,
    "serving": SERVING_ROWS,
}
PUBLISHED_CHART = Path(__file__).resolve().parents[2] / "docs" / "performance.svg"


def above_zero(kind):
    def parse(text):
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError("must be above 0")
        return kind(text)

    parse.__name__ = kind.__name__  # for argparse's message
    return parse


def parse_arguments():
    listing = {name: row.__doc__ for name, row in ROWS.items()}
    listing |= {name: f"all from {rows[0].__name__} to {rows[-1].__name__}" for name, rows in GROUPS.items()}
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {name:<15}{text}" for name, text in listing.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add, build = parser.add_argument, Path(os.environ["TENSORHOLD_BUILD_DIR"])
    add("rows", nargs="*", metavar="ROW", help="default: all but false_alarms")
    add("--quick", action="store_true", help="short samples and small counts, for a first look")
    add("--rounds", type=above_zero(int), metavar="N", help="samples of each figure")
    add("--seconds", type=above_zero(float), metavar="S", help="for one sample")
    add("--no-peers", action="store_true", help="leave out torch RPC, Ray and Redis")
    add("--json", type=Path, default=build / "bench.json", metavar="FILE", help="default: %(default)s")
    add("--chart", type=Path, metavar="FILE", help="an .svg or a .png; default: an .svg beside the JSON")
    add("--publish", action="store_true", help="write docs/performance.svg, and print the table as Markdown")
    add("--load", type=Path, metavar="FILE", help="measure nothing, and show this JSON of an earlier run")
    args = parser.parse_intermixed_args()

    for name in args.rows:
        if name not in listing:
            parser.error(f"there is no row '{name}'; choose from {', '.join(listing)}")
    if args.load and (args.rows or not args.load.is_file()):
        parser.error("--load takes the JSON file of an earlier run, and no rows")
    if (args.chart or args.publish) and not chart.available():
        parser.error("a chart needs matplotlib; './dev setup --chart' installs it")
    args.chart = args.chart or (PUBLISHED_CHART if args.publish else args.json.with_suffix(".svg"))
    if args.chart.suffix not in (".svg", ".png"):
        parser.error("the chart's name must end in .svg or .png")
    for path in (args.json, args.chart):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent} for {path.name}")
    return args


def chosen_rows(names):
    named = [row for name in names for row in GROUPS.get(name) or [ROWS[name]]]
    return list(dict.fromkeys(named or USUAL_ROWS))


def effort_of(row, args):
    usual = QUICK if args.quick else SPEED if row in SPEED_ROWS else FULL
    rounds, seconds = args.rounds or usual.rounds, args.seconds or usual.seconds
    return replace(usual, rounds=rounds, seconds=seconds, peers=not args.no_peers)


def describe_machine():
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "gpu": gpu_name(),
        "load": round(os.getloadavg()[0], 2),
        "python": platform.python_version(),
        "torch": peers.version("torch"),
        "ray": peers.version("ray"),
        "redis-py": peers.version("redis"),
    }


def as_json(figure):
    fields = ("name", "unit", "median", "samples", "ratio", "speedup", "at_least", "at_most", "met")
    against = figure.against and figure.against.name
    why = None if figure.samples else figure.why_unmeasured
    return {field: getattr(figure, field) for field in fields} | {"against": against, "why_unmeasured": why}


def measure(args):
    machine = describe_machine()
    print(", ".join(f"{key}: {value}" for key, value in machine.items()))

    report = {"machine": machine, "quick": args.quick, "rows": {}, "skipped": {}, "seconds": {}}
    for row in chosen_rows(args.rows):
        name, start = row.__name__, time.monotonic()
        print(f"\n{name}: {row.__doc__}", flush=True)
        try:
            report["rows"][name] = list(map(as_json, row(effort_of(row, args))))
        except Skipped as reason:
            print(f"  skipped: {reason}", flush=True)
            report["skipped"][name] = str(reason)
        else:
            print(tables.as_text(report["rows"][name]), flush=True)
        report["seconds"][name] = round(time.monotonic() - start, 1)
        args.json.write_text(json.dumps(report, indent=2) + "\n")  # after each row, as the last takes minutes
    print(f"\nWrote {args.json}, after {sum(report['seconds'].values()):.0f} s")
    return report


def speed_rows_of(report):
    return report | {
        "rows": {name: rows for name, rows in report["rows"].items() if ROWS[name] in SPEED_ROWS}
    }


def main():
    args = parse_arguments()
    if args.load:
        report = json.loads(args.load.read_text())
        for name, figures in report["rows"].items():
            print(f"{name}\n{tables.as_text(figures)}\n")
    else:
        try:
            report = measure(args)
        finally:
            peers.end_all()

    if not chart.available():
        print("No chart; './dev setup --chart' installs matplotlib")
    elif chart.draw(speed_rows_of(report) if args.publish else report, args.chart):
        print(f"Wrote {args.chart}")
    print(f"\n{tables.summary(report)}")
    if args.publish:
        print(f"\n{tables.as_markdown(report)}")


if __name__ == "__main__":
    main()
