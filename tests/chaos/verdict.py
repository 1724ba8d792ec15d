"""Holds what the owners have in the end against what the clients were told. Each check yields complaints."""

import itertools
import math
from dataclasses import dataclass

from chaos.ledger import OWNERS, TIMEOUT

ERRORS = {None, "Timeout", "Unavailable", "Expired", "OwnerLost", "RolledBack"}
HANG = TIMEOUT + 30  # seconds; far beyond any pause


@dataclass
class Crash:
    """A SIGKILL that fell between `alive` and `dead`. The owner's last known checkpoint began at `saved`."""

    owner: str
    saved: float
    alive: float
    dead: float

    def may_undo(self, call):
        return call.start < self.dead and call.end > self.saved


def complaints(calls, cells, crashes):
    """For one client: its calls in order, and `cells` as from Ledger.cells."""
    for call in calls:
        if call.error not in ERRORS:
            yield f"no fault explains {call}"
        if call.end is not None and call.end - call.start > HANG:
            yield f"far past its deadline: {call}"
    for owner in OWNERS:
        its_crashes = [crash for crash in crashes if crash.owner == owner]
        for kind in ("table", "set"):
            pushes = [call for call in calls if call.kind == kind]
            yield from check_cells(owner, pushes, cells[kind, owner], its_crashes)
        for _, life in itertools.groupby(calls, lambda call: call.life):
            yield from check_rollbacks(owner, list(life), its_crashes)


def check_cells(owner, pushes, lines, crashes):
    counts = lines.ravel()
    for cell in set(counts.nonzero()[0].tolist()) - {push.cell for push in pushes}:
        yield f"{owner} has {counts[cell]} in cell {cell}, which nobody pushed to"

    last_lost = {}  # by row or slice
    for push in pushes:
        count, outcome, line = counts[push.cell], push.outcomes[owner], push.cell // lines.shape[1]
        if count not in (0, 1) or (count and outcome == "not_run"):
            yield f"{owner} applied {count} times: {push}"
        elif outcome == "ran" and not count:
            causes = [crash for crash in crashes if crash.may_undo(push)]
            if causes:
                last_lost[line] = push, min(crash.alive for crash in causes)
            else:
                yield f"{owner} lost, though no crash explains it: {push}"
        elif outcome == "ran" and line in last_lost and push.end < last_lost[line][1]:
            # A row or slice goes back to one moment, and a client's pushes take effect in order.
            yield f"{owner} kept {push}, but lost the earlier {last_lost[line][0]}"


def check_rollbacks(owner, life, crashes):
    """A client that used the owner hears of its crash before another push runs there; once, and only then."""
    ran = [call for call in life if call.kind != "open" and call.outcomes[owner] == "ran"]
    told = [call for call in life if call.error == "RolledBack"]
    for crash in crashes:
        after = next((call for call in ran if call.start > crash.dead), None)
        if after is None or ran[0].end > crash.alive:
            continue
        # One error may stand for several owners, and names only one of them.
        news = [call for call in told if call.outcomes[owner] != "ran"]
        if not any(call.end > crash.alive and call.start < after.start for call in news):
            yield f"nobody was told of {crash} before {after}"

    untold = list(crashes)
    for call in (call for call in told if call.error_owner == owner):
        # Pushes that are in flight together may end in any order.
        since = max((earlier.start for earlier in ran if earlier.end < call.start), default=-math.inf)
        cause = next((crash for crash in untold if since < crash.dead and crash.alive < call.end), None)
        if cause is None:
            yield f"no untold crash explains {call}"
        else:
            untold.remove(cause)
