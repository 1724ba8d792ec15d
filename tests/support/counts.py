"""Waiting on what owners and clients count."""

import time

from support.waiting import wait_until

PATIENCE = 60  # seconds for something that must happen, on a machine that may be overloaded
LEASE = 2  # seconds, for a lease that a test waits out

PENDING = ("num_pending_users", "num_pending_children", "num_pending_futures", "num_pending_owners")
HELD = ("num_owner_rrefs", "num_forks", "num_tickets", "owned_bytes")


def await_counts(client, owner, **expected):
    """Waits until the debug counts of `owner`, or of the client itself for None, are as given."""
    seen = {}

    def reached():
        info = client.debug_info(owner)
        seen.update({key: info[key] for key in expected})
        return seen == expected

    try:
        wait_until(reached, PATIENCE)
    except AssertionError:
        raise AssertionError(f"{owner or 'the client'} still counts {seen}, not {expected}") from None


def await_empty(client):
    """Waits until nothing is held or pending, in the client or on any owner."""
    for owner in [None, *(member.name for member in client.members())]:
        await_counts(client, owner, **dict.fromkeys(HELD + PENDING, 0))


def assert_within(seconds, condition):
    """Fails only on a look that began too late and still found `condition` false, so not on a slow looker."""
    deadline = time.monotonic() + seconds

    def look():
        late = time.monotonic() > deadline
        met = condition()
        assert met or not late, f"not within {seconds} s"
        return met

    wait_until(look, seconds + PATIENCE)
