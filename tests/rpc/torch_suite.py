"""Runs the RPC tests that come with the installed torch, unchanged, on tensorhold.rpc.

Each test gets four forked workers. torch_suite_differences.py lists those that fail, by reason, and any other
outcome than the listed one fails this program.
"""

import argparse
import importlib
import multiprocessing
import multiprocessing.connection
import os
import re
import sys
import tempfile
import time
import traceback
import unittest
from collections import Counter
from pathlib import Path

from torch_suite_differences import HANGING, REASON_OF, TORCH_VERSION, WORDING

INTERNAL = "torch.testing._internal"
ALLOWED = f"{INTERNAL}.distributed.rpc.*,{INTERNAL}.dist_utils,time:sleep,operator:add"
SUITES = {
    "rpc_test": ("RpcTest", "TensorPipeAgentRpcTest"),
    "dist_autograd_test": ("DistAutogradTest",),
    "dist_optimizer_test": ("DistOptimizerTest",),
}
WORKERS = 4
SKIPPED = 77
QUICK_SHARE = 8  # --quick runs every eighth of the tests that pass


def load_tests():
    """(the suite's name, a test case) for each."""
    importlib.import_module("tensorhold.rpc").install()
    importlib.import_module("torch._dynamo")  # once, and not in every worker
    fixtures = importlib.import_module(f"{INTERNAL}.distributed.rpc.tensorpipe_rpc_agent_test_fixture")
    bases = (
        fixtures.TensorPipeRpcAgentTestFixture,
        importlib.import_module(f"{INTERNAL}.common_utils").TestCase,
    )
    for suite, class_names in SUITES.items():
        module = importlib.import_module(f"{INTERNAL}.distributed.rpc.{suite}")
        for tests in (getattr(module, name) for name in class_names):
            runnable = type(f"Runnable{tests.__name__}", (tests, *bases), {"__module__": "__main__"})
            setattr(sys.modules["__main__"], runnable.__name__, runnable)  # one test sends its own method
            yield from ((suite, runnable(name)) for name in vars(tests) if name.startswith("test_"))


def work(case, rank, folder):
    with (folder / f"log{rank}").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    case.rank, case.file_name = rank, str(folder / "store")
    status = 0
    try:
        getattr(case, case._testMethodName)()
    except unittest.SkipTest:
        status = SKIPPED
    except SystemExit as stop:  # how torch skips a test that needs GPUs
        status = SKIPPED if stop.code else 0
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stderr.flush()
    os._exit(status)


def run(case, seconds):
    """Gives "passed", "failed" or "skipped", and the end of the log of the worker that decided that."""
    with tempfile.TemporaryDirectory() as name:
        folder, deadline = Path(name), time.monotonic() + seconds
        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=work, args=(case, rank, folder)) for rank in range(WORKERS)]
        for worker in workers:
            worker.start()
        try:
            running = {worker.sentinel: rank for rank, worker in enumerate(workers)}
            while running:
                ended = multiprocessing.connection.wait(running, max(deadline - time.monotonic(), 0))
                if not ended:
                    return "failed", f"the ranks {sorted(running.values())} had not ended after {seconds} s"
                for rank in map(running.pop, ended):
                    workers[rank].join()
                    if status := workers[rank].exitcode:
                        log = (folder / f"log{rank}").read_text()[-1500:]
                        return "skipped" if status == SKIPPED else "failed", log
            return "passed", ""
        finally:
            for worker in workers:
                worker.kill()
                worker.join()


def passes_in_other_words(case):
    case.assertRaisesRegex = lambda cls, _: case.assertRaises(cls)
    verdict, log = run(case, 120)
    print(log, end="", flush=True)
    return verdict == "passed"


def main():
    parser = argparse.ArgumentParser(prog="./dev test-torch-rpc", description=__doc__)
    parser.add_argument(
        "only", nargs="?", default="", metavar="PATTERN", help="a regular expression for SUITE.TEST"
    )
    parser.add_argument("--quick", action="store_true", help=f"one in {QUICK_SHARE} of the tests that pass")
    parser.add_argument("--verbose", action="store_true", help="show why the listed tests fail too")
    options = parser.parse_args()
    del sys.argv[1:]  # torch's test modules read it
    os.environ.update(TENSORHOLD_RPC_ALLOW=ALLOWED, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")

    tests = {f"{suite}.{case._testMethodName}": case for suite, case in load_tests()}
    names = [name for name in tests if re.search(options.only, name)]
    if options.quick:
        names = [name for name in names if name not in REASON_OF][::QUICK_SHARE]
    if not names:
        parser.error(f"no test matches '{options.only}'")

    counts, surprises = {}, []
    for name in names:
        start = time.monotonic()
        verdict, log = run(tests[name], 5 if name in HANGING else 120)
        reason = REASON_OF.get(name)
        is_surprise = (verdict == "passed") != (reason is None)
        is_surprise |= reason == WORDING and not passes_in_other_words(tests[name])
        print(
            f"{verdict:<8}{time.monotonic() - start:5.1f} s  {name}",
            f"({reason})" if reason else "",
            flush=True,
        )
        if log and (is_surprise or options.verbose):
            print(log, flush=True)
        surprises += [name] * is_surprise
        counts.setdefault(name.partition(".")[0], Counter())["passed" if verdict == "passed" else reason] += 1

    for suite, tally in counts.items():
        print(f"\n{suite}: {tally['passed']} of {tally.total()} passed")
        for reason, count in tally.most_common():
            if reason != "passed":
                print(f"  {count:3}  {reason or 'not listed'}")
    if surprises:
        version = importlib.import_module("torch").__version__
        sys.exit(f"\nNot as listed for torch {TORCH_VERSION} (this is {version}): {', '.join(surprises)}")


if __name__ == "__main__":
    main()
