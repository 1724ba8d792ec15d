"""Waiting on where a replicated cluster keeps its partitions."""

import collections

from support.counts import PATIENCE
from support.waiting import wait_until


def await_partitions(client, condition, what):
    """Waits until `condition` holds of client.partitions(), and gives those."""
    seen = []

    def reached():
        seen[:] = client.partitions()
        return condition(seen)

    try:
        wait_until(reached, PATIENCE)
    except AssertionError:
        raise AssertionError("\n".join([f"gave up waiting until {what}:", *map(str, seen)])) from None
    return seen


def await_ok(client, owners, copies=2):
    """Waits until each partition has so many copies, and these owners share copies and heads evenly."""

    def are_even(names):
        counts = collections.Counter(names)
        shares = [counts[owner] for owner in owners]
        return sum(shares) == len(names) and max(shares) - min(shares) <= 1

    def settled(partitions):
        return (
            all(each.state == "ok" and len(each.copies) == copies for each in partitions)
            and are_even([name for each in partitions for name in each.copies])
            and are_even([each.head for each in partitions])
        )

    return await_partitions(client, settled, f"all is ok, with {copies} copies on {', '.join(owners)}")


def await_dropped(client, owner):
    """Waits until the others serve every partition without this owner."""

    def dropped(partitions):
        return all(each.head and owner not in each.copies for each in partitions)

    return await_partitions(client, dropped, f"{owner} is dropped")


def await_left(client, owner):
    wait_until(lambda: owner not in member_names(client), PATIENCE)


def member_names(client):
    return sorted(member.name for member in client.members())
