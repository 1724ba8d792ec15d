"""A GPU: the Adam kernel beside the memory's bandwidth, and pulls to it beside pulls to the host."""

import importlib.util
import json
import statistics
import time

import numpy as np
from measure import MIB, Figure, Skipped, interleave, one_owner, output_of
from timing import median_time

GPU = "cuda:0"
WEIGHTS = 1 << 26  # each array is far larger than a GPU's cache
PULLED_BYTES = 64 * MIB
NO_TORCH = "needs a PyTorch that sees the GPU"


def gpu_bench(weights):
    result = json.loads(output_of("gpu_bench", weights))
    if "skipped" in result:
        raise Skipped(f"needs a GPU: {result['skipped']}")
    return result


def gpu_name():
    try:
        return gpu_bench(1)["device"]
    except Skipped:
        return None


def torch_with_gpu():
    if importlib.util.find_spec("torch") is None:
        return None
    import torch

    return torch if torch.cuda.is_available() else None


def fused_adam_rate(torch, samples=7, calls=50):
    """In GB/s, timed and counted as gpu_bench.cpp does: a step reads four arrays, and writes three."""
    weights = torch.ones(WEIGHTS, device=GPU, requires_grad=True)
    weights.grad = torch.full_like(weights, 0.01)
    optimizer = torch.optim.Adam([weights], fused=True)

    def seconds_per_step():
        optimizer.step()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            optimizer.step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    return 7 * weights.nbytes / 1e9 / statistics.median(seconds_per_step() for _ in range(samples))


def gpu_adam(effort):
    """an Adam step on 2^26 weights, and torch's fused one, against a device-to-device copy"""
    copy = Figure("device-to-device copy", "GB/s")
    ours = Figure("Adam", "GB/s", against=copy, at_least=0.8)
    fused = Figure("torch's fused Adam", "GB/s", against=copy, why_unmeasured=NO_TORCH)
    for _ in range(effort.rounds):
        result = gpu_bench(WEIGHTS)
        copy.samples.append(result["copy_gb_per_s"])
        ours.samples.append(result["adam_gb_per_s"])
        if torch := torch_with_gpu():
            fused.samples.append(fused_adam_rate(torch))
    return [copy, ours, fused]


def gpu_pull(effort):
    """64 MiB pulled into a CUDA tensor, until its stream has them, against a pull into host memory"""
    gpu_bench(1)
    torch = torch_with_gpu()
    if torch is None:
        raise Skipped(NO_TORCH)
    weights = np.random.default_rng(0).standard_normal(PULLED_BYTES // 4, np.float32)

    def case(figure, parameters, device):
        out = torch.zeros(len(weights), device=device)

        def pull():
            parameters.pull(out=out)
            if device == GPU:
                torch.cuda.current_stream().synchronize()

        pull()
        assert np.array_equal(out.cpu().numpy(), weights), f"{figure.name}: other values arrived"
        return figure, lambda: median_time(pull, effort.seconds) * 1e3

    floor = Figure("host set to host", "ms")
    with one_owner("--devices", GPU) as (client, _):
        on_host = client.parameters("on host", weights)
        on_gpu = client.parameters("on gpu", weights, device=GPU)
        return interleave(
            effort,
            case(floor, on_host, "cpu"),
            case(Figure("host set to GPU", "ms", against=floor, at_most=1.25), on_host, GPU),
            case(Figure("GPU set to host", "ms", against=floor), on_gpu, "cpu"),
            case(Figure("GPU set to GPU", "ms", against=floor), on_gpu, GPU),
        )
