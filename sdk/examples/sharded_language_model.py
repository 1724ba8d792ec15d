"""FSDP2 trains distilgpt2 on two ranks, and inference engines with other layouts come, go and die.

Run it without arguments, on a CPU. It needs torch and transformers, and downloads the model (350 MB).
The learner's ranks hold rows of each weight. An engine holds columns, or is one process with whole weights.
Nobody gathers the model to publish it, and after an engine's first pull only the changed elements travel.
"""

import itertools
import multiprocessing
import os
import re
import signal
import tempfile
import urllib.request
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from multiprocessing.synchronize import Event
from typing import Any

import torch
import torch.distributed as dist
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard

import tensorhold as ps

MODEL = "distilbert/distilgpt2"
TEXT = "The learner publishes its weights, and the engines pull only what has changed."
EPISODES = 3  # of each engine
LEASE_TTL = 5.0  # seconds: the longest that a dead engine keeps its version alive

PROCESSES = multiprocessing.get_context("spawn")


def learn(rank: int, ranks: int, address: str, stop: Event) -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    shard(model, ranks, lambda _: Shard(0))
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-6)
    tokens = tokens_of(TEXT)
    with ps.connect(address, name=f"learner-{rank}") as client:
        for step in itertools.count(1):
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            client.publish(
                "policy",
                model.state_dict(),  # DTensors: each rank sends its own rows
                version=step,
                rank=rank,
                ranks=ranks,
                group="run-1",
                dtype=torch.bfloat16,
                meta={"fingerprint": fingerprint(model)},
            )
            if sum_over_ranks(stop.is_set()):
                break


def roll_out(rank: int, ranks: int, address: str, name: str, dies: bool) -> None:
    config = transformers.AutoConfig.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_config(
        config, dtype=torch.bfloat16
    ).eval()  # random weights
    if ranks > 1:
        shard(model, ranks, lambda weight: Shard(weight.ndim - 1))
    tokens = tokens_of(TEXT)
    held = None
    with ps.connect(address, name=f"{name}-{rank}", lease_ttl=LEASE_TTL) as client:
        for episode in range(1, EPISODES + 1):
            # An engine's ranks must run one version. Rank 0 chooses it, and holds it while the others ask.
            if rank == 0:
                snapshot = next(client.versions("policy", newer_than=held))
            version = sum_over_ranks(snapshot.version if rank == 0 else 0)
            if rank > 0:
                snapshot = client.snapshot("policy", version)
            with snapshot:
                snapshot.pull(out=model.state_dict(), since=held)
                held = version
                if fingerprint(model) != snapshot.meta["fingerprint"]:
                    raise SystemExit(f"{name} got weights that are not those of version {version}")
                if dies and episode == 2:
                    print(f"{name} is killed while it holds version {version}", flush=True)
                    os.kill(os.getpid(), signal.SIGKILL)
            with torch.no_grad():
                loss = model(tokens, labels=tokens).loss  # stands in for generating
            if rank == 0:
                print(f"{name} runs version {version}, with a loss of {loss:.3f}", flush=True)


def shard(model: Any, ranks: int, placement_of: Callable[[Any], Any]) -> None:
    mesh = init_device_mesh("cpu", (ranks,))
    for module in (*model.transformer.h, model):
        fully_shard(module, mesh=mesh, shard_placement_fn=placement_of)


def tokens_of(text: str) -> Any:
    return transformers.AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids


def fingerprint(model: Any) -> int:
    """The sum of the weights' bits in bfloat16, the same in any layout. It is only for checking."""
    blocks = (each.to_local() if isinstance(each, DTensor) else each for each in model.state_dict().values())
    return sum_over_ranks(sum(int(each.bfloat16().view(torch.int16).numpy().sum()) for each in blocks))


def sum_over_ranks(number: int) -> int:
    total = torch.tensor(int(number))
    dist.all_reduce(total)
    return int(total)


def run_rank(meeting: str, work: Callable[..., None], rank: int, ranks: int, *arguments: object) -> None:
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    dist.init_process_group("gloo", init_method=f"file://{meeting}", rank=rank, world_size=ranks)
    work(rank, ranks, *arguments)
    dist.destroy_process_group()


def start(folder: str, work: Callable[..., None], ranks: int, *arguments: object) -> list[BaseProcess]:
    """A job with a process group of its own, as torchrun would start it."""
    meeting = os.path.join(tempfile.mkdtemp(dir=folder), "meeting")
    job: list[BaseProcess] = [
        PROCESSES.Process(target=run_rank, args=(meeting, work, rank, ranks, *arguments), daemon=True)
        for rank in range(ranks)
    ]
    for process in job:
        process.start()
    return job


def finish(job: list[BaseProcess], learner: list[BaseProcess], status: int = 0) -> None:
    for process in job:
        while process.is_alive() and not any(each.exitcode for each in learner):
            process.join(1)
        if process.exitcode != status:
            raise SystemExit("a process has failed")


def megabytes_sent(cluster: ps.LocalCluster, form: str) -> float:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    pages = "".join(opener.open(owner.metrics_url).read().decode() for owner in cluster.owners)
    return sum(map(float, re.findall(rf'publication_sent_bytes_total{{form="{form}"}} (\S+)', pages))) / 1e6


def main() -> None:
    stop = PROCESSES.Event()
    with ps.local_cluster(owners=2) as cluster, tempfile.TemporaryDirectory() as folder:
        learner = start(folder, learn, 2, cluster.address, stop)
        columns = start(folder, roll_out, 2, cluster.address, "columns", False)
        finish(start(folder, roll_out, 1, cluster.address, "doomed", True), learner, -signal.SIGKILL)
        finish(start(folder, roll_out, 1, cluster.address, "latecomer", False), learner)
        finish(columns, learner)
        stop.set()
        finish(learner, learner)

        with ps.connect(cluster.address) as client:
            (policy,) = client.objects()
        print(f"The learner left after version {policy.version}. The owners keep {policy.bytes / 1e6:.0f} MB")
        whole, changes = (megabytes_sent(cluster, form) for form in ("whole", "changes"))
        print(f"The engines pulled {whole:.0f} MB whole, and {changes:.0f} MB as changes")


if __name__ == "__main__":
    main()
