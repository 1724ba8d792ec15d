"""The client's side of a peer: the workloads, and the loop that samples them for peers.py."""

import json
import os
import sys
from functools import cache, partial

import numpy as np
import table_workload
from peer_store import BULK_FLOATS
from timing import calls_per_second, median_time, rate_in_flight

MEASURES = {"time": median_time, "rate": calls_per_second}
COMPUTING = ("push + SGD", "push + Adam", "table pull", "table step")


def take_stdout():
    """Gloo and Ray chatter on stdout, so that goes to the log, and the answers get a copy of their own."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return answers


def operations(call, wrap):
    """For each workload, what the Store must prepare, and one call of it."""
    gradient = wrap(np.random.default_rng(0).standard_normal(BULK_FLOATS, np.float32))
    table = table_workload.operations(partial(call, "pull_rows"), partial(call, "push_rows"), wrap)
    return {
        "small pull": (None, partial(call, "pull_small")),
        "pull": ("dense", partial(call, "pull")),
        "push + SGD": ("dense", partial(call, "push_sgd", gradient)),
        "push + Adam": ("dense", partial(call, "push_adam", gradient)),
        "table pull": ("table", table["pull"]),
        "table step": ("table", table["step"]),
    }


def answer_requests(answers, call, start, wait, wrap, more=None):
    """Until an empty line. `call` and `start` take a method of the Store, and its arguments."""
    known = operations(call, wrap) | {name: (None, operation) for name, operation in (more or {}).items()}

    @cache
    def best_threads(workload, seconds):
        """One or all, whichever a trial finds faster. The trial is also the first warm-up."""
        kind, operation = known[workload]

        def trial(threads):
            call("prepare", kind, threads)
            return median_time(operation, seconds)

        return min({1, len(os.sched_getaffinity(0))} if workload in COMPUTING else {1}, key=trial)

    while line := sys.stdin.readline().strip():
        workload, measure, seconds = json.loads(line)
        kind, operation = known[workload]
        call("prepare", kind, best_threads(workload, seconds))
        # The timers that ran out during the pause fire now, and are no part of the sample.
        calls_per_second(known["small pull"][1], 0.05)
        if measure == "in flight":
            value = rate_in_flight(partial(start, "pull_small"), wait, seconds)
        else:
            value = MEASURES[measure](operation, seconds)
        print(value, file=answers, flush=True)
