"""Collection, pickling, fork() and the interpreter's exit."""

import copy
import gc
import multiprocessing
import pickle

import numpy as np
import pytest
from support.waiting import wait_until

import tensorhold as ps


def total(client, key):
    return sum(client.debug_info(member.name)[key] for member in client.members())


def assert_quiet_exit(process, out=""):
    assert process.communicate(timeout=60) == (out, "")
    assert process.returncode == 0


def push_one(model):
    model.push([1.0])
    return model.created


def test_collecting_a_reference_releases_it(client):
    cycle = [client.put(1)]
    cycle.append(cycle)
    client.flush()
    assert total(client, "num_owner_rrefs") == 1
    del cycle
    gc.collect()
    client.flush()
    assert total(client, "num_owner_rrefs") == 0


def test_a_client_lives_as_long_as_its_handles(cluster, client):
    leases = total(client, "num_leases")
    ref = ps.connect(cluster.address, lease_ttl=3600).put("kept")
    gc.collect()
    assert ref.to_here() == "kept"
    del ref
    wait_until(lambda: total(client, "num_leases") == leases)


def test_references_and_futures_refuse_to_be_pickled(client):
    for duplicate in (pickle.dumps, copy.copy, copy.deepcopy):
        with pytest.raises(ps.InvalidArgument, match=r"share\(\).*adopt"):
            duplicate(client.put(1))
        with pytest.raises(ps.InvalidArgument, match=r"result\(\)"):
            duplicate(ps.Future())


def test_a_pickled_client_is_a_connection_of_its_own(cluster, monkeypatch):
    monkeypatch.setenv("TENSORHOLD_ADDR", cluster.owners[1].address)
    with ps.connect(name="trainer") as client:
        monkeypatch.setenv("TENSORHOLD_ADDR", "not an address")
        ref = client.put(1)
        with pickle.loads(pickle.dumps(client)) as twin:
            assert (twin.name, twin.members()) == ("trainer", client.members())
            assert twin.adopt(ref.share()).to_here() == 1
        assert ref.to_here() == 1
    with pytest.raises(ps.Closed):
        pickle.loads(pickle.dumps(client)).members()


def test_a_pickled_handle_never_reaches_a_new_set_of_its_name(client):
    pickled = pickle.dumps(client.parameters("p", [1.0]))
    assert pickle.loads(pickled).pull().tolist() == [1]
    client.drop("p")
    with pytest.raises(ps.NotFound):
        pickle.loads(pickled).pull()
    client.parameters("p", [2.0])
    with pytest.raises(ps.NotFound, match="was dropped"):
        pickle.loads(pickled).pull()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_handles_work_in_multiprocessing_and_its_children_end_their_leases(cluster, method):
    with ps.connect(cluster.address, lease_ttl=3600) as client:
        model = client.parameters("p", np.zeros(1, np.float32), optimizer=ps.Sum())
        leases = total(client, "num_leases")
        workers = [
            multiprocessing.get_context(method).Process(target=push_one, args=(model,)) for _ in range(3)
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(60)
        assert [worker.exitcode for worker in workers] == [0, 0, 0]
        assert model.pull().tolist() == [3]
        wait_until(lambda: total(client, "num_leases") == leases)


def test_a_forked_child_starts_afresh_and_leaves_its_parent_alone(python):
    process = python("""
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # about fork() with threads

        cluster = ps.local_cluster()
        answer, events = ps.Future(), []
        server = ps.serve(functions={"later": lambda: answer})
        request = server.client.call_async("ps-0", "later")
        client = ps.connect(cluster.address)
        ref, model = client.put("parent's"), client.parameters("p", [0.0], optimizer=ps.Sum())
        observer = ps.observe(events.append)

        if os.fork() == 0:
            for use in (ref.to_here, ref.share, request.result, request.done, answer.result, server.close,
                        lambda: answer.set_result(1), lambda: request.then(print)):
                try:
                    use()
                except ps.Closed:
                    continue
                print("not refused:", use)
            with ps.observe(id):
                print(model.push_pull_async([1.0]).then(lambda done: done.result().item()).result())
            print(client.put("child's").to_here(), events)
            del ref, request, answer
            client.close()
            cluster.stop()
            sys.exit()

        print(os.wait()[1], ref.to_here(), model.pull().item())
        answer.set_result("answered")
        print(request.result())
    """)
    assert_quiet_exit(process, "1.0\nchild's []\n0 parent's 1.0\nanswered\n")


def test_forking_while_other_threads_are_busy_never_hangs_the_child(python, cluster):
    process = python(
        """
        import os, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        client = ps.connect(sys.argv[1])

        def work():
            ref = client.put(np.ones(5000))
            return client.call_async("ps-0", "sum", ref).then(lambda done: done.result()).result()

        def keep_working():
            while True:
                work()

        for _ in range(3):
            threading.Thread(target=keep_working, daemon=True).start()
        for _ in range(25):
            if (child := os.fork()) == 0:
                os._exit(0 if work() == 5000 else 1)
            assert os.waitpid(child, 0)[1] == 0
        """,
        cluster.address,
    )
    assert_quiet_exit(process)


def test_exit_without_close_is_quiet_and_ends_the_leases(python, cluster, client):
    leases = total(client, "num_leases")
    process = python(
        """
        refs = [ps.connect(sys.argv[1], lease_ttl=3600).put(np.ones(10)) for _ in range(3)]
        print(sum(ref.to_here().sum() for ref in refs))
        """,
        cluster.address,
    )
    assert_quiet_exit(process, "30.0\n")
    wait_until(lambda: (total(client, "num_leases"), total(client, "num_owner_rrefs")) == (leases, 0))


def test_exit_does_not_wait_for_a_dead_owner(python, cluster):
    process = python(
        """
        client = ps.connect(sys.argv[1], timeout=float("inf"))
        print(client.put("connected").to_here())
        input()
        pending = [client.put(1), client.call_async("ps-0", "identity", np.ones(10_000)).then(id)]
        """,
        cluster.address,
    )
    assert process.stdout.readline() == "connected\n"
    for owner in cluster.owners:
        owner.kill()
    assert process.communicate("\n", timeout=60) == ("", "")
    assert process.returncode == 0


@pytest.mark.parametrize("attempt", range(3))
def test_exit_is_quiet_with_threads_in_calls_functions_and_callbacks(python, attempt):
    process = python("""
        import threading, time
        started, never = threading.Semaphore(0), ps.Future()

        def forever(step):
            started.release()
            while True:
                step()

        def nap():
            forever(lambda: time.sleep(0.001))

        server = ps.serve(functions={"spin": lambda: forever(int), "nap": nap})
        client = ps.connect(server.address, timeout=float("inf"))
        ps.observe(id)
        client.call_async("ps-0", "identity", 1).then(lambda _: forever(int))
        for target in (
            lambda: client.call("ps-0", "spin"),
            lambda: client.call_async("ps-0", "nap").result(),
            lambda: forever(lambda: client.put(np.ones(5000)).to_here()),
            lambda: forever(lambda: never.result(float("inf"))),
        ):
            threading.Thread(target=target, daemon=True).start()
        for _ in range(5):
            started.acquire()
    """)
    assert_quiet_exit(process)


def test_a_local_cluster_ends_with_the_interpreter(python):
    process = python("print(ps.local_cluster().address); input()")
    address = process.stdout.readline().strip()
    with ps.connect(address) as client:
        assert client.call("ps-0", "identity", 1) == 1
    assert process.communicate("\n", timeout=60) == ("", "")
    with pytest.raises(ps.Unavailable):
        ps.connect(address, timeout=0.2)
