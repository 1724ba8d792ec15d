"""Groups of real worker processes, for tests whose bodies run on one of them."""

import importlib
import multiprocessing
import os
import signal
import tempfile
import traceback

import pytest

pytest.importorskip("torch", reason="tensorhold.rpc needs torch")

from tensorhold import rpc

ALLOWED = ["rpc.*", "os:getpid", "time:sleep"]

# Its processes have imported torch already.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["pytest", "torch._dynamo", "tensorhold.rpc"])


def join(name, rank, world_size, store, device_maps=None, **options):
    meeting = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{store}", device_maps=device_maps)
    rpc.init_rpc(
        name, rank=rank, world_size=world_size, rpc_backend_options=meeting, allow=ALLOWED, **options
    )


def kill(worker):
    """Gives the pid that it had."""
    pid = rpc.rpc_sync(worker, os.getpid)
    os.kill(pid, signal.SIGKILL)
    return pid


def job(workers=2, *, on=0, is_open=False, **options):
    """Runs the test's body on the worker of rank `on`, while the others serve. They are called w0, w1, ..."""

    def decorate(body):
        def test():
            with tempfile.TemporaryDirectory() as folder:
                run(body.__module__, body.__name__, workers, on, is_open, f"{folder}/store", options)

        test.body = body
        return test

    return decorate


def run(module, name, count, on, is_open, store, options):
    ready, (verdict, report) = processes.Semaphore(0), processes.Pipe(duplex=False)
    workers = [
        processes.Process(
            target=work,
            args=(module, name, rank, count, is_open, store, options, ready, report if rank == on else None),
        )
        for rank in range(count)
    ]
    try:
        for worker in workers:
            worker.start()
        report.close()
        assert verdict.poll(120), "the job hangs"
        if problem := verdict.recv():
            pytest.fail(problem, pytrace=False)
        for worker in () if is_open else workers:
            worker.join(60)
            assert worker.exitcode in (0, -signal.SIGKILL)
    finally:
        for worker in workers:
            worker.kill()
            worker.join()


def work(module, name, rank, count, is_open, store, options, ready, report):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", JOB_STORE=store)
    body = getattr(importlib.import_module(module), name).body
    try:
        join(f"w{rank}", rank, None if is_open else count, store, **options)
        ready.release()
        if report is not None:
            for _ in range(count):
                ready.acquire()
            body()
        elif is_open:
            signal.pause()
        rpc.shutdown()
    except BaseException:
        if report is None:
            raise
        report.send(traceback.format_exc())
    else:
        if report is not None:
            report.send(None)
