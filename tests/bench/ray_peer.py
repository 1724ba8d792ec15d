"""Ray as a peer: an actor holds the weights, and the driver is its client. peers.py starts it.

Payloads are NumPy arrays, which Ray reads in place from its object store. So a pull ends with a
read-only view, and not with a copy in the caller's memory.
"""

import sys

import numpy as np
import ray
from peer_store import Store
from peer_workloads import answer_requests, take_stdout


def main(folder):
    answers = take_stdout()
    ray.init(
        address="local",
        include_dashboard=False,
        log_to_driver=False,
        object_store_memory=1 << 30,
        _node_ip_address="127.0.0.1",
        _temp_dir=folder,
        # A pause between samples is no death.
        _system_config={"health_check_failure_threshold": 1_000_000},
    )
    # Without task events, which only the dashboard reads, each call costs less.
    actor = ray.remote(enable_task_events=False)(Store).remote(export=lambda tensor: tensor.numpy())

    def start(method, *arguments):
        return getattr(actor, method).remote(*arguments)

    answer_requests(answers, lambda *arguments: ray.get(start(*arguments)), start, ray.get, np.asarray)
    ray.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
