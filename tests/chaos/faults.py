"""Dealing faults to a cluster, from shuffled decks, so that even a short run sees every kind."""

import collections
import functools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

LONGEST_FAULT = 4  # seconds; most are short, and the long ones outlast a call and a lease
LEAST_FIRST_FAULT = 1  # of each kind; long enough for a failover


class Deck:
    """`faults()` gives {kind: {victim: afflict}} as things stand, and `afflict(rng)` a context manager.

    Each pass has every kind once, and those in `again` twice. No victim has two faults at a time.
    """

    def __init__(self, faults, seed, again=(), longest_calm=1.5):
        self.dealt = collections.Counter()
        self.longest_calm = longest_calm  # seconds between two faults of a gremlin
        self._faults, self._rng = faults, random.Random(seed)
        self._kinds = [*faults(), *again]
        self._cards, self._busy = [], set()

    def has_dealt_all(self):
        return self.dealt.keys() == set(self._kinds)

    def draw(self):
        """Gives the kind, the victim, the seconds, what afflicts the victim, and a generator for it."""
        if not self._cards:
            self._cards = self._rng.sample(self._kinds, len(self._kinds))
        kind, rng = self._cards.pop(), random.Random(self._rng.getrandbits(64))
        victims = self._faults()[kind]
        victim = rng.choice([name for name in victims if name not in self._busy])
        seconds = max(LONGEST_FAULT * rng.random() ** 2, 0 if self.dealt[kind] else LEAST_FIRST_FAULT)
        self._busy.add(victim)
        self.dealt[kind] += 1
        return kind, victim, seconds, victims[victim], rng

    def heal(self, victim):
        self._busy.remove(victim)


def torment(decks, seconds, folder):
    """One gremlin draws from each of `decks`. Returns when all is healed, with the count of each fault."""
    lock, over = threading.Lock(), threading.Event()
    end = time.monotonic() + seconds

    def draw(deck):
        """None once it is over."""
        with lock:
            if time.monotonic() > end and all(each.has_dealt_all() for each in decks):
                over.set()
            return None if over.is_set() else deck.draw()

    def note(text):
        """With the histories' clock, and with that of the owners' logs."""
        log.write(f"{time.monotonic():.3f} {datetime.now(UTC):%H:%M:%S.%f} {text}\n")

    def gremlin(deck):
        try:
            while drawn := draw(deck):
                kind, victim, duration, afflict, rng = drawn
                with afflict(rng):
                    note(f"{kind}: {victim}, for {duration:.2f} s")
                    time.sleep(duration)
                note(f"{kind}: {victim}, healed")
                with lock:
                    deck.heal(victim)
                over.wait(rng.uniform(0, deck.longest_calm))
        except BaseException:
            over.set()
            raise

    with (folder / "faults.log").open("w", buffering=1) as log, ThreadPoolExecutor(len(decks)) as pool:
        try:
            for finished in [pool.submit(gremlin, deck) for deck in decks]:
                finished.result()
        finally:
            over.set()
    return collections.Counter({f"faults: {kind}": n for deck in decks for kind, n in deck.dealt.items()})


def of_processes(nodes, fault):
    """The victims of a fault that is a method of each node, such as Owner.kill."""
    return {node.name: lambda _, node=node: fault(node) for node in nodes}


def of_links(names, fault):
    """The victims of a network's fault. A process and its link can suffer at once."""
    return {f"{name}'s link": functools.partial(fault, name) for name in names}
