"""The proof that the checker of `./dev chaos --replicas` can find fault."""

import dataclasses

import pytest

from chaos.history import Push, Read, as_line, complaints, from_line
from chaos.witness import COUNTERS, READER, WRITERS

PUSHES = [Push("writer", 1, 2), Push("writer", 3, 10)]


def read(start, end, least, most=None):
    return Read("reader", start, end, {"writer": least}, {"writer": most or least})


def kinds(found):
    return [complaint.partition(":")[0] for complaint in found]


@pytest.mark.parametrize(
    ("reads", "atomic", "expected"),
    [
        ([read(0, 0.5, 0), read(4, 5, 1), read(6, 7, 2), read(11, 12, 2)], True, []),
        ([read(0, 20, 0), read(4, 8, 1), read(5, 6, 2)], True, []),  # reads that overlap are in no order
        ([read(4, 5, 0)], True, ["stale"]),
        ([read(4, 5, 2), read(6, 7, 1)], True, ["stale"]),  # although that push is not yet answered
        ([read(11, 12, 1)], True, ["stale"]),  # a lost push
        ([read(11, 12, 3)], True, ["too many"]),  # a push that ran twice
        ([read(2.1, 2.9, 2)], True, ["too many"]),
        ([read(4, 5, 1, most=2)], True, ["torn"]),
        ([read(4, 5, 1, most=2)], False, []),
        ([read(11, 12, 1, most=2)], False, ["stale"]),  # in some of the rows
    ],
)
def test_stories(reads, atomic, expected):
    assert kinds(complaints(PUSHES + reads, ["writer"], atomic)) == expected


@pytest.mark.parametrize("counter", COUNTERS[-3:], ids=lambda counter: counter.name)
def test_a_stale_read_that_is_planted_in_a_recorded_history_is_found(client, counter):
    handle, events = counter.open(client), []
    for writer in 3 * WRITERS:
        events += [*counter.push(handle, writer, 2), counter.read(handle, READER)]
    events = [from_line(as_line(event)) for event in events]
    assert list(complaints(events, WRITERS, counter.atomic)) == []

    *_, earlier, last = (event for event in events if isinstance(event, Read))
    events[-1] = dataclasses.replace(earlier, start=last.start, end=last.end)
    assert kinds(complaints(events, WRITERS, counter.atomic)) == ["stale"]
