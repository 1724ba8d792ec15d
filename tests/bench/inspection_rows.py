"""Looking into an owner that has very many references."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from measure import MIB, OWNER, Figure, interleave, output_of

import tensorhold as ps

TABLES = 100
SCRAPER = """
import sys, time, urllib.request
while True:
    urllib.request.urlopen(sys.argv[1]).read()
    print(flush=True)
    time.sleep(1)
"""


def milliseconds(action):
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1e3


def scrape(url):
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", "/metrics")
    assert b"tensorhold_rref_forks" in connection.getresponse().read()
    connection.close()


@contextmanager
def scraped_every_second(url):
    with subprocess.Popen([sys.executable, "-c", SCRAPER, url], stdout=subprocess.PIPE) as scraper:
        try:
            scraper.stdout.readline()
            yield
        finally:
            scraper.kill()


def call_rate(client):
    calls, end = 0, time.perf_counter() + 2
    while time.perf_counter() < end:
        client.call(OWNER, "identity", 1)
        calls += 1
    return calls / 2


def listing_cost(address):
    """The seconds and the MiB that psctl takes to print every reference."""
    psctl = Path(os.environ["TENSORHOLD_BUILD_DIR"]) / "bin" / "psctl"
    start = time.perf_counter()
    with subprocess.Popen([psctl, "--addr", address, "refs"], stdout=subprocess.PIPE) as process:
        process.stdout.read(1)  # by now it has them all, and waits for us
        peak = int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
        process.stdout.read()
    return time.perf_counter() - start, peak / MIB


def inspection(effort):
    """psctl and scrapes, with a million references and a hundred tables on the owner"""
    with ps.local_cluster() as cluster, ps.connect(cluster.address) as client:
        url = cluster.owners[0].metrics_url
        for number in range(TABLES):
            client.table(f"table-{number}", dim=8, init=ps.Zeros()).pull(np.arange(100))
        held = []
        while len(held) < effort.objects:
            held += [client.put(0) for _ in range(1000)]
            client.flush()
        psctl = partial(output_of, "psctl", "--addr", cluster.address)
        assert json.loads(psctl("status", "-ojson"))[0]["references"] == len(held)

        def while_scraped():
            with scraped_every_second(url):
                return call_rate(client)

        alone = Figure("small calls", "/s")
        figures = interleave(
            effort,
            (Figure("psctl status", "ms", at_most=100), partial(milliseconds, partial(psctl, "status"))),
            (
                Figure("psctl refs --by line", "ms"),
                partial(milliseconds, partial(psctl, "refs", "--by=line")),
            ),
            (alone, partial(call_rate, client)),
            (Figure("the same, scraped every second", "/s", against=alone, at_least=0.9), while_scraped),
            (Figure("a scrape", "ms", at_most=20), partial(milliseconds, partial(scrape, url))),
        )
        seconds, mebibytes = listing_cost(cluster.address)
        return [
            *figures,
            Figure(f"psctl refs, all {len(held):,}", "ms", [seconds * 1e3], at_most=3000),
            Figure("its memory", "MiB", [mebibytes]),
        ]
