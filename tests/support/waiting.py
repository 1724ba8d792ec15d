"""Waiting on conditions instead of on sleeps."""

import time


def wait_until(condition, timeout=10.0):
    """Polls `condition` until it gives something true, and returns that. Fails after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"the condition still gives {result!r} after {timeout} s")
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
    return result
