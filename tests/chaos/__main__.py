"""Three owners and three counting clients under kills, restarts, pauses, partitions and packet loss.

With --replicas the cluster has two copies and an etcd of three members. Disks are wiped too, etcd is killed,
and owners are added and drained; no client may see an error or a stale read.

It runs in fresh network, mount and process namespaces, which reach nothing outside and end with it.
It lasts until it has dealt every kind of fault. A seed repeats the faults, but not their timing.
"""

import argparse
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from support.counts import PATIENCE

from chaos import replicated, scenario
from chaos.networks import Namespaces


def parse_arguments():
    parser = argparse.ArgumentParser(prog="./dev chaos", description=__doc__)
    parser.add_argument("--seconds", type=int, default=120, metavar="N", help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=random.randrange(2**32), metavar="S")
    parser.add_argument("--replicas", action="store_true", help="a replicated cluster, on etcd")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.seconds <= 0:
        parser.error("--seconds takes a whole number above 0")
    for program in ("etcd", "openssl") if args.replicas else ():
        if shutil.which(program) is None:
            parser.error(f"--replicas needs {program} on PATH")
    return args


def inside(args):
    if os.getpid() != 1:
        sys.exit("--inside is only for the namespaces that this program makes")
    subprocess.run(["mount", "-t", "tmpfs", "chaos", "/run"], check=True)  # where `ip netns` keeps its names
    programs = Path(os.environ["TENSORHOLD_BUILD_DIR"]) / "bin"
    run = replicated if args.replicas else scenario
    report = run.play(programs, Namespaces(run.NODES), args.inside, args.seconds, args.seed)
    print(report)
    return 1 if report.complaints else 0


def outside(args):
    """The kernel ends all that is inside when the first process there ends, and that one ends with us."""
    print(f"chaos for {args.seconds} s, with --seed {args.seed}", flush=True)
    folder = tempfile.mkdtemp(prefix="tensorhold-chaos-")
    command = ["setpriv", "--pdeathsig", "KILL", "unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    if os.geteuid() != 0:
        command.append("--map-root-user")
    command += [sys.executable, "-m", "chaos", f"--seconds={args.seconds}", f"--seed={args.seed}"]
    command += ["--replicas"] * args.replicas
    variables = os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    limit, status = args.seconds + 5 * PATIENCE, 1
    try:
        status = subprocess.run(
            [*command, "--inside", folder], env=variables, timeout=limit, start_new_session=True
        ).returncode
    except subprocess.TimeoutExpired:
        print(f"still not over after {limit} s")
    except KeyboardInterrupt:
        shutil.rmtree(folder, ignore_errors=True)
        return 130
    if status == 0:
        shutil.rmtree(folder)
        print("nothing hung, and the leak counts ended at zero")
    else:
        print(f"FAILED with --seed {args.seed}; the logs and records are in {folder}")
    return status


if __name__ == "__main__":
    arguments = parse_arguments()
    sys.exit(inside(arguments) if arguments.inside else outside(arguments))
