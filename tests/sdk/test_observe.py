"""Observers and profiles."""

import asyncio
import json
import threading

import numpy as np
import pytest

import tensorhold as ps


def spans(profile):
    """(process, name, request) for each span of the trace."""
    events = json.loads(profile.to_json())["traceEvents"]
    processes = {event["pid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
    return [(processes[e["pid"]], e["name"], e["args"]["request"]) for e in events if e["ph"] == "X"]


def functions_in(profile):
    return {request.split("'")[1] for _, _, request in spans(profile)}


def test_an_observer_sees_both_ends_of_each_request_until_it_closes(client):
    events = []
    with ps.observe(events.append) as observer:
        client.call("ps-1", "identity", 1)
        client.call_async("ps-0", "missing").exception()
    client.call("ps-0", "identity", 1)
    assert [(e.phase, e.operation, e.subject, e.owner, e.error) for e in events] == [
        ("start", "call", "identity", "ps-1", None),
        ("end", "call", "identity", "ps-1", None),
        ("start", "call", "missing", "ps-0", None),
        ("end", "call", "missing", "ps-0", "NotFound"),
    ]
    assert events[0].id == events[1].id != events[2].id
    assert (events[0].duration, events[1].duration > 0, observer.dropped) == (None, True, 0)


def test_sampling_keeps_pairs_together_on_one_thread(client):
    seen, threads = {}, set()

    def record(event):
        seen.setdefault(event.id, []).append(event.phase)
        threads.add(threading.current_thread())

    with ps.observe(record, sample=0.25):
        ps.wait_all([client.call_async("ps-0", "identity", 1) for _ in range(2000)])
    assert 350 < len(seen) < 650  # more than seven standard deviations either way
    assert all(phases == ["start", "end"] for phases in seen.values())
    assert len(threads) == 1


def test_an_observers_own_requests_are_not_observed(client):
    subjects, results = [], []

    def record(event):
        subjects.append(event.subject)
        request = client.call_async("ps-0", "zeros", [1], "int8")
        results.append(request.then(lambda done: client.call("ps-0", "sum", done.result())).result())

    with ps.observe(record) as observer:
        client.call("ps-0", "identity", 1)
        ps._observe.await_events(20)
        observer.close(timeout=20)
    assert (subjects, results) == (["identity", "identity"], [0, 0])


def test_an_observer_that_raises_is_logged_and_harms_nothing(client, caplog):
    with ps.observe(lambda event: 1 / 0):
        assert client.call("ps-0", "identity", 1) == 1
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError] * 2


def test_events_beyond_the_backlog_are_dropped_and_counted(client):
    requests, gate, delivered = 34_000, threading.Event(), []
    observer = ps.observe(lambda event: delivered.append(gate.wait(120)))
    for _ in range(requests):
        client.call_async("ps-0", "identity", 1)
    client.flush(timeout=120)
    gate.set()
    observer.close(timeout=120)
    assert observer.dropped > 0
    assert len(delivered) + observer.dropped == 2 * requests


def test_a_profile_holds_the_clients_and_the_owners_spans(client, tmp_path):
    client.call("ps-0", "identity", "before")
    with ps.profile() as profile:
        client.call("ps-0", "sum", np.ones(3))
        client.call("ps-1", "scale", np.ones(3), 2)
    client.call("ps-0", "identity", "after")
    assert functions_in(profile) == {"sum", "scale"}
    assert {process for process, _, _ in spans(profile)} == {client.name, "ps-0", "ps-1"}
    assert {process for process, name, _ in spans(profile) if name == "running"} == {"ps-0", "ps-1"}
    profile.save(tmp_path / "trace.json")
    assert (tmp_path / "trace.json").read_text() == profile.to_json()


def test_a_profile_follows_continuations_and_nested_calls(serving):
    client = serving(outer=lambda: client.call("ps-0", "inner"), inner=int, continued=int, unrelated=int)
    gate = ps.Future()
    unrelated = gate.then(lambda _: client.call("ps-0", "unrelated"))
    with ps.profile() as profile:
        client.call_async("ps-0", "outer").then(lambda _: client.call("ps-0", "continued")).result()
        gate.set_result(None)
    unrelated.result()
    assert functions_in(profile) == {"outer", "inner", "continued"}


def test_interleaved_tasks_keep_their_profiles_apart(serving):
    client = serving(first=int, second=int)

    async def profiled(function):
        with ps.profile() as profile:
            for _ in range(3):
                await asyncio.sleep(0)
                await client.call_async("ps-0", function)
        return functions_in(profile)

    async def main():
        return await asyncio.gather(profiled("first"), profiled("second"))

    assert asyncio.run(main()) == [{"first"}, {"second"}]


def test_a_profile_covers_one_block():
    profile = ps.profile()
    with pytest.raises(ps.InvalidArgument, match="nothing was profiled"):
        profile.to_json()
    with profile, pytest.raises(ps.Conflict), profile:
        pass
    assert spans(profile) == []
