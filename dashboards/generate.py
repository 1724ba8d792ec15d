"""Writes the Grafana dashboards beside this file. `./dev dashboards` runs it."""

import argparse
import sys
from pathlib import Path

from cluster import cluster
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from references import references
from training import training


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev dashboards", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a file is outdated")
    check = parser.parse_args().check
    outdated = []
    for make in (cluster, references, training):
        path = Path(__file__).with_name(f"{make.__name__}.json")
        text = JSONEncoder(sort_keys=True, indent=2).encode(make()) + "\n"
        if not path.exists() or path.read_text() != text:
            outdated.append(path.name)
            if not check:
                path.write_text(text)
    if check and outdated:
        print(f"outdated: {', '.join(outdated)}; run ./dev dashboards", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
