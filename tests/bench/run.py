"""Measures Tensorhold beside this machine's floors and, if it is installed, torch RPC.

A missed target is reported and is no failure: timings depend on what else the machine is doing.
"""

import argparse
import importlib.metadata
import json
import os
import platform
import re
from pathlib import Path

import torch_peer
from checkpoint_rows import checkpoint
from gpu_rows import gpu_adam, gpu_name, gpu_pull
from key_rows import curve
from measure import FULL, QUICK, Skipped
from reference_rows import churn, object_memory, references
from request_rows import bulk, idle, interrupt, round_trip
from table_rows import id_patterns, table_growth, table_speed

ROWS = {
    row.__name__: row
    for family in (
        (round_trip, bulk, interrupt, idle),
        (table_speed, table_growth, id_patterns),
        (references, object_memory, churn),
        (checkpoint, curve),
        (gpu_adam, gpu_pull),
    )
    for row in family
}
VERDICTS = {True: "met", False: "MISSED", None: "not judged"}


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {name:<15}{row.__doc__}" for name, row in ROWS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all")
    parser.add_argument(
        "--quick", action="store_true", help="short samples and small counts, for a first look"
    )
    report = Path(os.environ["TENSORHOLD_BUILD_DIR"]) / "bench.json"
    parser.add_argument("--json", type=Path, default=report, metavar="FILE", help="default: %(default)s")
    args = parser.parse_args()
    for name in args.rows:
        if name not in ROWS:
            parser.error(f"there is no row '{name}'; choose from {', '.join(ROWS)}")
    if not args.json.parent.is_dir():
        parser.error(f"there is no folder {args.json.parent} for the report")
    return args


def describe_machine():
    model = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "gpu": gpu_name(),
        "load": round(os.getloadavg()[0], 2),
        "python": platform.python_version(),
        "torch": importlib.metadata.version("torch") if torch_peer.available() else None,
    }


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2f}"


def as_line(figure):
    if not figure.samples:
        return f"  {figure.name:<30}not measured; {figure.why_unmeasured}"
    spread = f"({number(min(figure.samples))} to {number(max(figure.samples))})" if figure.samples[1:] else ""
    ratio = "" if figure.ratio is None else f"{figure.ratio:.2f}x"
    line = f"  {figure.name:<30}{number(figure.median):>8} {figure.unit:<12}{spread:<22}{ratio:>7}"
    for words, bound in (("at least", figure.at_least), ("at most", figure.at_most)):
        if bound is not None:
            line += f"  {words} {bound:g}{'x' if figure.against else ''}: {VERDICTS[figure.met]}"
    return line.rstrip()


def as_json(figure):
    fields = ("name", "unit", "median", "samples", "ratio", "at_least", "at_most", "met")
    against = figure.against and figure.against.name
    why = None if figure.samples else figure.why_unmeasured
    return {field: getattr(figure, field) for field in fields} | {"against": against, "why_unmeasured": why}


def main():
    args = parse_arguments()
    machine = describe_machine()
    print(", ".join(f"{key}: {value}" for key, value in machine.items()))

    report = {"machine": machine, "quick": args.quick, "rows": {}, "skipped": {}}
    for name in args.rows or ROWS:
        print(f"\n{name}: {ROWS[name].__doc__}", flush=True)
        try:
            figures = ROWS[name](QUICK if args.quick else FULL)
        except Skipped as reason:
            print(f"  skipped: {reason}", flush=True)
            report["skipped"][name] = str(reason)
        else:
            print("\n".join(map(as_line, figures)), flush=True)
            report["rows"][name] = list(map(as_json, figures))
        args.json.write_text(json.dumps(report, indent=2) + "\n")  # after each row, as the last takes minutes
    print(f"\nWrote {args.json}")


if __name__ == "__main__":
    main()
