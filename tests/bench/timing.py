"""How an operation is timed, the same for Tensorhold and for its peers."""

import statistics
import time
from collections import deque

IN_FLIGHT = 64


def call_times(operation, seconds):
    """Timed as floors.cpp times: three warm-ups, then single calls. Slow ones get fewer warm-ups."""
    end = time.perf_counter() + seconds / 2
    for _ in range(3):
        operation()
        if time.perf_counter() > end:
            break
    times = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        operation()
        times.append(time.perf_counter() - start)
    return times


def median_time(operation, seconds):
    return statistics.median(call_times(operation, seconds))


def p99(times):
    return sorted(times)[len(times) * 99 // 100]


def calls_per_second(operation, seconds):
    """After a third as long to warm up."""
    for span in (seconds / 3, seconds):
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < span or not calls:
            operation()
            calls += 1
    return calls / elapsed


def rate_in_flight(start, wait, seconds):
    """Calls a second, where the end of the oldest of IN_FLIGHT calls starts the next."""
    window = deque(start() for _ in range(IN_FLIGHT))

    def slide():
        wait(window.popleft())
        window.append(start())

    rate = calls_per_second(slide, seconds)
    for future in window:
        wait(future)
    return rate
